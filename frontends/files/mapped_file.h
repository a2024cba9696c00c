#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::files {

// A pipe cannot be mapped, so it is read into memory, up to this much.
inline constexpr size_t kMaxPipeBytes = size_t{1} << 30;

// A file's bytes, read-only. They stay valid while a copy of `owner` lives.
struct MappedFile {
  std::string path;
  absl::string_view bytes;
  std::shared_ptr<const void> owner;
};

// Fails on a Git LFS pointer too: no reader wants one.
absl::StatusOr<MappedFile> MapFile(const std::string& path);

// The path of the file that is mapped at this address, or null. A signal handler may call this.
const char* MappedPathAt(const void* address);

// Fails if a file that is still mapped has been written to since, so that its bytes may be a mix.
absl::Status CheckMappedFilesUnchanged();

}  // namespace tilejit::files
