#include "frontends/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"

#include "ir/status.h"

namespace tilejit::files {
namespace {

absl::Status CannotRead(const std::string& path) {
  const int error = errno;
  struct stat link;
  if (error == ENOENT && lstat(path.c_str(), &link) == 0) {
    return BadInput(path, ": this symbolic link leads nowhere; copy the file that it points to");
  }
  return BadInput(path, ": cannot read it: ", std::strerror(error));
}

absl::StatusOr<MappedFile> Map(int descriptor, size_t size, const std::string& path) {
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat(path, ": cannot map its ", size, " bytes: ", std::strerror(errno)));
  }
  return MappedFile{path,
                    {static_cast<const char*>(start), size},
                    std::shared_ptr<void>(start, [size](void* start) { munmap(start, size); })};
}

absl::StatusOr<MappedFile> ReadToEnd(int descriptor, const std::string& path) {
  auto bytes = std::make_shared<std::string>();
  char block[1 << 16];
  while (const ssize_t count = read(descriptor, block, sizeof block)) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return CannotRead(path);
    if (bytes->size() + count > kMaxPipeBytes) {
      return BadInput(path, ": at most ", kMaxPipeBytes >> 30,
                      " GiB may come through a pipe; save it as a file");
    }
    bytes->append(block, count);
  }
  return MappedFile{path, *bytes, bytes};
}

}  // namespace

absl::StatusOr<MappedFile> MapFile(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return CannotRead(path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat facts;
  if (fstat(descriptor, &facts) != 0) return CannotRead(path);
  const bool can_map = S_ISREG(facts.st_mode) && facts.st_size > 0;
  TJ_ASSIGN_OR_RETURN(MappedFile file,
                      can_map ? Map(descriptor, facts.st_size, path) : ReadToEnd(descriptor, path));
  if (absl::StartsWith(file.bytes, "version https://git-lfs.")) {
    return BadInput(path, ": this is a Git LFS pointer, not the file itself; run 'git lfs pull'");
  }
  return file;
}

}  // namespace tilejit::files
