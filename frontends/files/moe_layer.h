#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/tensor.h"
#include "ir/types/dtype.h"

// What a mixture-of-experts layer computes, and from which tensors. Nothing here depends on the
// kind of file that described the layer.
namespace tilejit::files {

struct LayerTensor {
  std::string source;  // The name in the checkpoint, with "{e}" if each expert has its own.
  ir::DType dtype;
  engine::Extents shape;
};

// A matmul with a weight, and an optional bias.
struct Projection {
  LayerTensor weight;
  bool transposed = false;  // The weight is [.., K, N], not [.., N, K].
  std::optional<LayerTensor> scale;
  std::vector<int64_t> scale_block;  // The rows and the columns that share a scale.
  // In place of `scale`: one for the whole weight, or for each expert's.
  std::optional<LayerTensor> tensor_scale;
  std::optional<LayerTensor> bias;
};

// down(activation(gate(x)) * up(x)), for one expert or for all of them.
struct GatedMlp {
  // Unless the two are separate, `gate` holds the rows of both and `up` is unused.
  enum class GateUp : uint8_t { kSeparate, kConcatenated, kInterleaved };

  int64_t inner = 0;
  GateUp layout = GateUp::kSeparate;
  Projection gate;
  Projection up;
  Projection down;
};

// The arguments of the op `route`.
struct Routing {
  int64_t k = 0;
  std::string score = "softmax";
  std::optional<LayerTensor> bias;
  bool renormalize = true;
  int64_t expert_groups = 1;
  int64_t top_groups = 1;
  int64_t group_top = 1;
  double scale = 1;
};

struct MoeLayer {
  std::string model_type;
  int64_t index = 0;
  ir::DType dtype = ir::DType::kBF16;  // Of the input and the output.
  int64_t hidden = 0;
  int64_t experts = 0;

  Projection router;
  Routing routing;
  // Graph text for the input of `down`, from the gate's result `g` and the up projection's `u`.
  std::string gating;
  GatedMlp routed;
  std::optional<GatedMlp> shared;           // The expert that every token goes through.
  std::optional<Projection> shared_router;  // Its sigmoid weights the shared expert.
};

// gpt-oss's MoeLayer::gating.
std::string ClampedSwiglu(double limit, double alpha);

// Graph text with the input `x` and the output `y`, whose weights come `from` the checkpoint.
std::string PrintLayerGraph(const MoeLayer& layer);

}  // namespace tilejit::files
