#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tilejit::files {

// The same for every name of one file.
struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;
  std::string name;  // Of a file that is not there yet. The numbers are then its folder's.

  bool operator==(const FileId&) const = default;
};

// Gives nullopt, and sets errno, if there could be no such file.
std::optional<FileId> IdentifyFile(const std::string& path);

// Where WriteFile puts the bytes for a path.
struct Destination {
  FileId id;
  std::filesystem::path target;   // With symbolic links followed.
  std::optional<int> descriptor;  // If this process has it open.
  bool is_replaced = false;       // Otherwise it is written to as it is.
  bool is_stream = false;         // A pipe, a socket or a device, which keeps no contents.
  bool is_device = false;         // Such as a terminal or /dev/null.
  bool is_standard_output = false;
};

// Fails if WriteFile is sure to.
absl::StatusOr<Destination> FindDestination(const std::string& path);

// Writes `parts` beside `path` and renames the result into place, so after a failure `path` is as
// it was. A symbolic link is followed, and a device or a pipe is written to directly. So is an open
// descriptor, at its own offset: "-" for standard output, a path such as /dev/stderr or /dev/fd/3,
// or any name of the file that standard output or standard error goes to.
absl::Status WriteFile(const std::string& path, absl::Span<const absl::string_view> parts);

}  // namespace tilejit::files
