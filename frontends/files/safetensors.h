#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "engine/tensor.h"
#include "frontends/files/mapped_file.h"
#include "frontends/files/stored_tensor.h"

namespace tilejit::files {

// The tensors stay in the file's mapping. A file of another well-known format is refused by name.
absl::StatusOr<StoredTensors> ReadSafetensors(const MappedFile& file);

struct NamedTensor {
  std::string name;
  engine::Tensor tensor;  // Dense, and in host memory.
};

// Publishes the file as WriteFile does. A quantized tensor is written as its bytes, in U8.
absl::Status WriteSafetensors(const std::string& path, std::vector<NamedTensor> tensors);

}  // namespace tilejit::files
