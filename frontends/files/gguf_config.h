#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"

#include "frontends/files/gguf.h"
#include "frontends/files/gguf_architectures.h"
#include "frontends/files/moe_layer.h"

namespace tilejit::files {

// What the metadata of a GGUF file says of one layer.
struct GgufConfig {
  const GgufArchitecture* architecture = nullptr;
  MoeLayer layer;  // All but its tensors and their inner sizes.
  int64_t layers = 0;
  int64_t leading_dense_layers = 0;
  bool declares_shared_expert = false;
};

// Reads the keys that llama.cpp reads for the file's architecture, with the same defaults. `parts`
// and `tensors` count what was found, and must be what a split model declares.
absl::StatusOr<GgufConfig> ReadGgufConfig(const GgufMetadata& metadata, int64_t parts,
                                          int64_t tensors, std::optional<int64_t> index);

}  // namespace tilejit::files
