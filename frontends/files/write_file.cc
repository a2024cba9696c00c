#include "frontends/files/write_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>

#include "absl/cleanup/cleanup.h"

#include "ir/status.h"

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
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) rest.remove_prefix(count);
    }
  }
  return true;
}

// Unlike fs::canonical, this also follows a link to a file that is not there yet.
fs::path FollowLinks(fs::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMaxLinks && fs::is_symlink(path, error); ++links) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

absl::Status WriteInPlace(const std::string& path, absl::Span<const absl::string_view> parts) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) return CannotWrite(path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  return WriteAll(descriptor, parts) ? absl::OkStatus() : CannotWrite(path);
}

}  // namespace

absl::Status WriteFile(const std::string& path, absl::Span<const absl::string_view> parts) {
  struct stat old;
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return WriteInPlace(path, parts);

  const fs::path target = FollowLinks(path);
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
