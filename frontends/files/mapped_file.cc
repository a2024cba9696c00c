#include "frontends/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"

#include "ir/support/status.h"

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

// A node of a list that only grows, so that a signal handler can walk it without a lock.
struct Mapping {
  std::string path;
  struct stat facts;
  std::atomic<const char*> start;  // Null once the file is unmapped.
  const Mapping* next;
};
std::atomic<const Mapping*> newest_mapping = nullptr;

absl::StatusOr<MappedFile> Map(int descriptor, const struct stat& facts, const std::string& path) {
  const size_t size = facts.st_size;
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat(path, ": cannot map its ", size, " bytes: ", std::strerror(errno)));
  }
  const char* bytes = static_cast<const char*>(start);
  auto* mapping = new Mapping{path, facts, bytes, newest_mapping};
  while (!newest_mapping.compare_exchange_weak(mapping->next, mapping)) {
  }
  const auto unmap = [mapping, size](void* start) {
    mapping->start = nullptr;
    munmap(start, size);
  };
  return MappedFile{path, {bytes, size}, std::shared_ptr<void>(start, unmap)};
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
                      can_map ? Map(descriptor, facts, path) : ReadToEnd(descriptor, path));
  if (absl::StartsWith(file.bytes, "version https://git-lfs.")) {
    return BadInput(path, ": this is a Git LFS pointer, not the file itself; run 'git lfs pull'");
  }
  return file;
}

const char* MappedPathAt(const void* address) {
  for (const Mapping* mapping = newest_mapping; mapping; mapping = mapping->next) {
    const char* start = mapping->start;
    if (start && start <= address && address < start + mapping->facts.st_size) {
      return mapping->path.c_str();
    }
  }
  return nullptr;
}

absl::Status CheckMappedFilesUnchanged() {
  for (const Mapping* mapping = newest_mapping; mapping; mapping = mapping->next) {
    const struct stat& then = mapping->facts;
    struct stat now;
    // A file that was removed, or replaced by a rename, lives on in the mapping as it was.
    if (!mapping->start || stat(mapping->path.c_str(), &now) != 0 || now.st_dev != then.st_dev ||
        now.st_ino != then.st_ino) {
      continue;
    }
    if (now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
      return Fault(mapping->path, ": it changed while it was in use; run again once nothing ",
                   "writes to it");
    }
  }
  return absl::OkStatus();
}

}  // namespace tilejit::files
