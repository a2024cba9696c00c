#include "frontends/files/write_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"

#include "ir/support/status.h"

namespace tilejit::files {
namespace {

namespace fs = std::filesystem;

absl::Status CannotWrite(const std::string& path) {
  const int error = errno;
  const std::string message = absl::StrCat(
      path,
      ": cannot write it: ", error == ENOENT ? "its folder is missing" : std::strerror(error));
  const bool no_room = error == ENOSPC || error == EDQUOT || error == EFBIG;
  return no_room ? absl::ResourceExhaustedError(message) : BadInput(message);
}

bool WriteAll(int descriptor, absl::Span<const absl::string_view> parts) {
  for (absl::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t count = write(descriptor, rest.data(), rest.size());
      if (count < 0 && errno != EINTR && errno != EAGAIN) return false;
      // An inherited descriptor may be non-blocking.
      if (pollfd room = {descriptor, POLLOUT}; count < 0) poll(&room, 1, /*timeout=*/-1);
      if (count > 0) rest.remove_prefix(count);
    }
  }
  return true;
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// Whether the path names a descriptor of some process, as /dev/fd/3 does.
bool IsDescriptorLink(const fs::path& path) {
  std::error_code error;
  const fs::path folder = fs::canonical(FolderOf(path), error);
  return folder.filename() == "fd" && folder.string().starts_with("/proc/");
}

// Unlike fs::canonical, this also follows a link to a file that is not there yet, and it stops at a
// descriptor.
fs::path FollowLinks(fs::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMaxLinks && fs::is_symlink(path, error) && !IsDescriptorLink(path);
       ++links) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

std::optional<int> OwnDescriptor(const fs::path& link) {
  std::error_code error;
  int number;
  const bool is_own = fs::equivalent(FolderOf(link), "/proc/self/fd", error) ||
                      fs::equivalent(FolderOf(link), "/proc/thread-self/fd", error);
  if (is_own && absl::SimpleAtoi(link.filename().string(), &number)) return number;
  return std::nullopt;
}

bool IsOpenAs(const struct stat& file, int descriptor) {
  struct stat open;
  return fstat(descriptor, &open) == 0 && open.st_dev == file.st_dev && open.st_ino == file.st_ino;
}

absl::Status Append(const std::string& path, absl::Span<const absl::string_view> parts) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (descriptor < 0) return CannotWrite(path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  return WriteAll(descriptor, parts) ? absl::OkStatus() : CannotWrite(path);
}

}  // namespace

std::optional<FileId> IdentifyFile(const std::string& path) {
  struct stat facts;
  if (stat(path.c_str(), &facts) == 0) return FileId{facts.st_dev, facts.st_ino};
  if (errno != ENOENT) return std::nullopt;
  const fs::path target = FollowLinks(path);
  if (stat(FolderOf(target).c_str(), &facts) != 0) return std::nullopt;
  return FileId{facts.st_dev, facts.st_ino, target.filename()};
}

absl::StatusOr<Destination> FindDestination(const std::string& path) {
  Destination destination = {.target = FollowLinks(path)};
  destination.descriptor = path == "-" ? STDOUT_FILENO : OwnDescriptor(destination.target);
  struct stat facts;
  if (const std::optional<int> descriptor = destination.descriptor) {
    const int flags = fcntl(*descriptor, F_GETFL);
    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY || fstat(*descriptor, &facts) != 0) {
      return BadInput(path, ": descriptor ", *descriptor, " is not open for writing");
    }
  } else if (stat(path.c_str(), &facts) != 0) {
    const std::optional<FileId> id = IdentifyFile(path);
    if (!id) return CannotWrite(path);
    destination.id = *id;
    destination.is_replaced = true;
    return destination;
  } else if (S_ISDIR(facts.st_mode)) {
    return BadInput(path, ": this is a folder; name a file in it");
  } else if (IsOpenAs(facts, STDOUT_FILENO)) {
    destination.descriptor = STDOUT_FILENO;
  } else if (IsOpenAs(facts, STDERR_FILENO)) {
    destination.descriptor = STDERR_FILENO;
  } else if (access(path.c_str(), W_OK) != 0) {
    return CannotWrite(path);  // A rename would replace a write-protected file.
  }
  destination.id = {facts.st_dev, facts.st_ino};
  destination.is_device = S_ISCHR(facts.st_mode);
  destination.is_stream = !S_ISREG(facts.st_mode);
  destination.is_replaced =
      S_ISREG(facts.st_mode) && !destination.descriptor && !IsDescriptorLink(destination.target);
  destination.is_standard_output =
      destination.descriptor != STDERR_FILENO && IsOpenAs(facts, STDOUT_FILENO);
  return destination;
}

absl::Status WriteFile(const std::string& path, absl::Span<const absl::string_view> parts) {
  TJ_ASSIGN_OR_RETURN(const Destination destination, FindDestination(path));
  if (destination.descriptor) {
    std::fflush(stdout);
    return WriteAll(*destination.descriptor, parts) ? absl::OkStatus() : CannotWrite(path);
  }
  if (!destination.is_replaced) return Append(path, parts);

  const fs::path& target = destination.target;
  struct stat old;
  const bool exists = stat(target.c_str(), &old) == 0;
  const fs::path draft = target.parent_path() / absl::StrCat(".tilejit-", std::random_device()());
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return CannotWrite(path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  if (exists) fchmod(descriptor, old.st_mode & 0777);  // Some file systems keep no modes.
  if (WriteAll(descriptor, parts) && fsync(descriptor) == 0 &&
      rename(draft.c_str(), target.c_str()) == 0) {
    return absl::OkStatus();
  }
  const absl::Status failure = CannotWrite(path);
  unlink(draft.c_str());
  return failure;
}

}  // namespace tilejit::files
