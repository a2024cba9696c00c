#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "frontends/files/layer_choice.h"
#include "frontends/files/model_families.h"
#include "frontends/files/model_quantization.h"
#include "frontends/files/moe_layer.h"
#include "ir/types/dtype.h"

namespace tilejit::files {

// What the config.json of a transformers checkpoint says of one layer.
struct ModelConfig {
  const BlockLayout* layout = nullptr;
  absl::string_view root;  // What comes before layers.N, as published.
  MoeLayer layer;          // All but its type and its tensors.
  std::optional<int64_t> shared_inner;
  std::optional<int64_t> latent;      // The routed experts work on rows of this width.
  std::optional<int64_t> vocabulary;  // Of a layer that routes by token.
  bool has_routing_bias = false;
  bool dense_has_bias = false;  // The shared expert's projections, and those to the latent width.
  std::optional<ir::DType> dtype;
  Quantization quantization;
  // The checkpoint is quantized, and LayerChoice::dtype has replaced that.
  bool is_for_other_files = false;
};

// Takes the text that ReadJsonFile gives, and the folder that it came from. It reads the keys that
// transformers' module reads, with the same defaults, and refuses a model or a quantization that it
// does not know, by name.
absl::StatusOr<ModelConfig> ReadModelConfig(absl::string_view json,
                                            const std::optional<std::string>& folder,
                                            const LayerChoice& choice);

}  // namespace tilejit::files
