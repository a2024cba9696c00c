#include "cache/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "cache/entry.h"

namespace tilejit::cache {
namespace {

constexpr size_t kMaxEntryBytes = size_t{256} << 20;

std::string Variable(const char* name) {
  const char* value = secure_getenv(name);
  return value ? value : "";
}

absl::Status SystemError(absl::string_view action, const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  return absl::UnavailableError(absl::StrCat("cannot ", action, " ", path, ": ", cause));
}

// Repeats `transfer`, which is read or write, until it has moved all the bytes.
template <typename Byte, typename Transfer>
bool TransferAll(Transfer transfer, int file, Byte* bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t moved = TEMP_FAILURE_RETRY(transfer(file, bytes + done, size - done));
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

bool IsTrusted(const struct stat& file) {
  return S_ISREG(file.st_mode) && (file.st_uid == geteuid() || file.st_uid == 0) &&
         (file.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<std::string> ReadTrustedFile(const std::string& path) {
  // Without O_NONBLOCK, a pipe of this name would hang us.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return std::nullopt;
  const absl::Cleanup closer = [file] { close(file); };
  struct stat about;
  if (fstat(file, &about) != 0 || !IsTrusted(about) || about.st_size > kMaxEntryBytes) {
    return std::nullopt;
  }
  std::string bytes(about.st_size, '\0');
  if (!TransferAll(read, file, bytes.data(), bytes.size())) return std::nullopt;
  return bytes;
}

absl::Status MakePrivateFolder(const std::string& folder) {
  std::filesystem::path path;
  for (const std::filesystem::path& part : std::filesystem::path(folder)) {
    path /= part;
    if (access(path.c_str(), F_OK) != 0 && mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      return SystemError("create", path);
    }
  }
  return absl::OkStatus();
}

// There is no fsync: what a crash tears fails its checksum, and is built again.
absl::Status Publish(const std::string& path, absl::string_view bytes) {
  std::string draft = path + ".draft-XXXXXX";
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return SystemError("write", path);
  absl::Status status;
  if (!TransferAll(write, file, bytes.data(), bytes.size())) status = SystemError("write", path);
  // Network file systems may report a full disk only here.
  if (close(file) != 0) status.Update(SystemError("write", path));
  if (status.ok() && rename(draft.c_str(), path.c_str()) != 0) status = SystemError("write", path);
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

}  // namespace

std::string DefaultFolder() {
  if (std::string folder = Variable("TILEJIT_CACHE_DIR"); !folder.empty()) return folder;
  // The XDG specification has a relative path ignored.
  if (const std::string base = Variable("XDG_CACHE_HOME"); absl::StartsWith(base, "/")) {
    return base + "/tilejit";
  }
  const std::string home = Variable("HOME");
  return home.empty() ? "" : home + "/.cache/tilejit";
}

DiskCache::DiskCache(const std::string& folder) {
  // The host may change its working directory later.
  std::error_code error;
  folder_ = std::filesystem::absolute(folder, error);
  if (error) folder_ = folder;
}

std::optional<std::string> DiskCache::Get(absl::string_view key) const {
  const std::optional<std::string> entry = ReadTrustedFile(PathOf(key));
  if (!entry) return std::nullopt;
  const std::optional<absl::string_view> value = DecodeEntry(key, *entry);
  if (!value) return std::nullopt;
  return std::string(*value);
}

absl::Status DiskCache::Put(absl::string_view key, absl::string_view value) const {
  const std::string entry = EncodeEntry(key, value);
  if (entry.size() > kMaxEntryBytes) {
    return absl::UnavailableError(
        absl::StrCat("an entry of ", entry.size(), " bytes is past the limit of ", kMaxEntryBytes));
  }
  // Each time, since the folder may have been removed under us.
  if (absl::Status status = MakePrivateFolder(folder_); !status.ok()) return status;
  return Publish(PathOf(key), entry);
}

std::string DiskCache::PathOf(absl::string_view key) const {
  return absl::StrCat(folder_, "/", EntryName(key));
}

}  // namespace tilejit::cache
