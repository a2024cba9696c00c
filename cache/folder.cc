#include "cache/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace tilejit::cache {
namespace {

constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
// A prune removes drafts without knowing whether their writers live.
constexpr int kWriteAttempts = 3;

absl::Status SystemError(absl::string_view action, const std::string& path, int error = errno) {
  const bool absent = error == ENOENT || error == ENOTDIR;
  return absl::Status(
      absent && action == "open" ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
      absl::StrCat("cannot ", action, " ", path, ": ", std::generic_category().message(error)));
}

// Repeats `transfer`, which is read or write, until it has moved all the bytes.
template <typename Byte, typename Transfer>
bool TransferAll(Transfer transfer, int file, Byte* bytes, size_t size) {
  errno = EIO;
  for (size_t done = 0; done < size;) {
    const ssize_t moved = TEMP_FAILURE_RETRY(transfer(file, bytes + done, size - done));
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

// With an access control list, the group's bits are the most that the list grants to anybody.
bool OnlyWeCanWrite(int file) {
  struct stat about;
  return fstat(file, &about) == 0 && (about.st_uid == geteuid() || about.st_uid == 0) &&
         (about.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

absl::Status MakePrivateFolders(const std::string& folder) {
  std::filesystem::path path;
  for (const std::filesystem::path& part : std::filesystem::path(folder)) {
    path /= part;
    if (access(path.c_str(), F_OK) != 0 && mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      return SystemError("create", path);
    }
  }
  return absl::OkStatus();
}

std::chrono::system_clock::time_point TimeOf(timespec time) {
  return std::chrono::system_clock::from_time_t(time.tv_sec) +
         std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

Folder::Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

absl::StatusOr<Folder> Folder::Open(const std::string& path, IfMissing if_missing) {
  const bool create = if_missing == IfMissing::kCreate;
  if (create) {
    if (absl::Status made = MakePrivateFolders(path); !made.ok()) return made;
  }
  Descriptor outer(open(path.c_str(), kFolderFlags));
  if (outer.number() < 0) return SystemError("open", path);
  if (OnlyWeCanWrite(outer.number())) return Folder(path, std::move(outer));

  const std::string name = absl::StrCat("user-", geteuid());
  const std::string inner_path = absl::StrCat(path, "/", name);
  if (create && mkdirat(outer.number(), name.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    return SystemError("create", inner_path);
  }
  Descriptor inner(openat(outer.number(), name.c_str(), kFolderFlags | O_NOFOLLOW));
  if (inner.number() >= 0 && OnlyWeCanWrite(inner.number())) {
    return Folder(inner_path, std::move(inner));
  }
  const bool absent = inner.number() < 0 && errno == ENOENT;
  return absl::Status(absent ? absl::StatusCode::kNotFound : absl::StatusCode::kPermissionDenied,
                      absl::StrCat("another user could write to ", absent ? path : inner_path,
                                   ", so no code is loaded from it"));
}

absl::StatusOr<std::vector<File>> Folder::List() const {
  Descriptor copy(openat(descriptor_.number(), ".", kFolderFlags));
  DIR* const stream = copy.number() < 0 ? nullptr : fdopendir(copy.number());
  if (stream == nullptr) return SystemError("list", path_);
  copy.Release();
  const absl::Cleanup closer = [stream] { closedir(stream); };

  std::vector<File> files;
  while (const dirent* item = readdir(stream)) {
    struct stat about;
    if ((IsEntryName(item->d_name) || IsDraftName(item->d_name)) &&
        fstatat(descriptor_.number(), item->d_name, &about, AT_SYMLINK_NOFOLLOW) == 0) {
      files.push_back({item->d_name, about.st_size, TimeOf(about.st_mtim)});
    }
  }
  std::ranges::sort(files, {}, &File::last_used);
  return files;
}

Entry Folder::Read(const std::string& name) const {
  // Without O_NONBLOCK, a pipe of this name would hang us.
  const Descriptor file(
      openat(descriptor_.number(), name.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.number() < 0) return {errno == ENOENT ? Health::kMissing : Health::kUnreadable};
  if (!OnlyWeCanWrite(file.number())) return {Health::kUntrusted};
  struct stat about;
  if (fstat(file.number(), &about) != 0) return {Health::kUnreadable};
  if (!S_ISREG(about.st_mode) || about.st_size > kMaxEntryBytes) return {Health::kDamaged};
  std::string bytes(about.st_size, '\0');
  if (!TransferAll(read, file.number(), bytes.data(), bytes.size())) return {Health::kUnreadable};
  return DecodeEntry(name, bytes);
}

absl::Status Folder::Write(const std::string& name, absl::string_view bytes) const {
  int error = ENOENT;
  // Writing past this limit would raise SIGXFSZ, which ends the host.
  if (rlimit limit; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes.size() > limit.rlim_cur) {
    error = EFBIG;
  }
  for (int attempt = 0; attempt < kWriteAttempts && error == ENOENT; ++attempt) {
    error = WriteThroughDraft(name, bytes);
  }
  return error == 0 ? absl::OkStatus() : SystemError("write", path_ + "/" + name, error);
}

// There is no fsync: what a crash tears fails its checksum, and is built again.
int Folder::WriteThroughDraft(const std::string& name, absl::string_view bytes) const {
  const int folder = descriptor_.number();
  const std::string draft = NewDraftName(name);
  const int file =
      openat(folder, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return errno;
  int error = TransferAll(write, file, bytes.data(), bytes.size()) ? 0 : errno;
  // Network file systems may report a full disk only here.
  if (close(file) != 0 && error == 0) error = errno;
  if (error == 0 && renameat(folder, draft.c_str(), folder, name.c_str()) != 0) error = errno;
  if (error != 0) unlinkat(folder, draft.c_str(), 0);
  return error;
}

// Access times are often not kept, so a use sets the time of the last change.
void Folder::MarkUsed(const std::string& name) const {
  utimensat(descriptor_.number(), name.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
}

absl::Status Folder::Remove(const std::string& name) const {
  if (unlinkat(descriptor_.number(), name.c_str(), 0) == 0 || errno == ENOENT) {
    return absl::OkStatus();
  }
  return SystemError("remove", path_ + "/" + name);
}

}  // namespace tilejit::cache
