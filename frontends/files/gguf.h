#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "frontends/files/mapped_file.h"
#include "frontends/files/stored_tensor.h"

namespace tilejit::files {

inline constexpr absl::string_view kGgufMagic = "GGUF";
// Metadata and the list of tensors. A vocabulary takes some tens of megabytes at most.
inline constexpr size_t kMaxGgufHeaderBytes = size_t{256} << 20;

// The tensors stay in the file's mapping. Shapes are row-major: GGUF lists the sizes in reverse.
absl::StatusOr<StoredTensors> ReadGguf(const MappedFile& file);

// One value of the metadata, whose bytes stay in the file's mapping.
struct GgufValue {
  // It holds nothing for a list. A whole number past the range of int64 is negative.
  using Scalar = std::variant<std::monostate, int64_t, double, bool, std::string>;

  Scalar scalar() const;
  std::optional<int64_t> length() const;  // Of a list.
  // An item of a list of numbers, or nothing if there is no such item.
  Scalar At(int64_t index) const;

  uint64_t type;
  absl::string_view bytes;
};
using GgufMetadata = std::map<std::string, GgufValue>;

absl::StatusOr<GgufMetadata> ReadGgufMetadata(const MappedFile& file);

// For a name such as model-00002-of-00003.gguf, the paths of all the parts. Else the path alone.
absl::StatusOr<std::vector<std::string>> ListGgufParts(const std::string& path);

}  // namespace tilejit::files
