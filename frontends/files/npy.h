#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "frontends/files/mapped_file.h"
#include "frontends/files/stored_tensor.h"

namespace tilejit::files {

inline constexpr absl::string_view kNpyMagic = "\x93NUMPY";
inline constexpr int kMaxNpyHeaderBytes = 1 << 20;

// Reads a file that starts with kNpyMagic. Data in Fortran order or big-endian is converted; any
// other stays in the file's mapping.
absl::StatusOr<StoredTensor> ReadNpy(const MappedFile& file);

}  // namespace tilejit::files
