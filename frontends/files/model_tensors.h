#pragma once

#include <optional>

#include "absl/status/statusor.h"

#include "frontends/files/model_config.h"
#include "frontends/files/moe_layer.h"
#include "frontends/files/tensor_store.h"

namespace tilejit::files {

// Whether the store names any tensor of the layer's block.
bool HoldsLayer(const TensorStore& store, const ModelConfig& config);

// Completes the layer with its tensors. Their names and types are the store's, and where it cannot
// tell, those that the config implies. `forced` replaces the types and any quantization. Fails if
// the store's tensors of the block are not the ones that the config describes.
absl::StatusOr<MoeLayer> BindLayerTensors(const ModelConfig& config, TensorStore& store,
                                          std::optional<ir::DType> forced);

}  // namespace tilejit::files
