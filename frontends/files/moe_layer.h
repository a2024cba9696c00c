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
  // The rows and the columns that share a scale. It is empty if each row has one.
  std::vector<int64_t> scale_block;
  std::optional<LayerTensor> zeros;
  std::optional<LayerTensor> tensor_scale;  // One for the whole weight, or for each expert's.
  bool tensor_scale_divides = false;
  std::optional<LayerTensor> order;  // Column j of the weight meets column order[j] of the input.
  bool int8_activations = false;
  std::optional<LayerTensor> bias;
};

// down(activation(gate(x)) * up(x)), for one expert or for all of them.
struct GatedMlp {
  // Where the two are one weight, that is `gate`, and `up` is unused.
  enum class GateUp : uint8_t { kSeparate, kConcatenated, kInterleaved, kNoGate };

  int64_t inner = 0;
  GateUp layout = GateUp::kSeparate;
  Projection gate;
  Projection up;
  Projection down;
  // The weights of RMS norms. For experts, the second comes after they are combined.
  std::optional<LayerTensor> norm_before;
  std::optional<LayerTensor> norm_after;
};

// The arguments of the op `route`, and what some families do besides.
struct Routing {
  int64_t k = 0;
  std::string score = "softmax";
  std::optional<LayerTensor> bias;
  bool renormalize = true;
  double epsilon = 0;  // Added to the sum that renormalizes.
  int64_t expert_groups = 1;
  int64_t top_groups = 1;
  int64_t group_top = 1;
  double scale = 1;
  bool weights_inputs = false;  // The weights scale an expert's input, not its output.
  std::optional<LayerTensor>
      norm;  // The router's input is normalized, and times this over √hidden.
  std::optional<LayerTensor> expert_scale;      // One more factor for each expert's weight.
  std::optional<LayerTensor> experts_of_token;  // It chooses, by the input `token_ids`.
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
  // Around the routed experts, if they work on narrower rows.
  std::optional<Projection> to_latent;
  std::optional<Projection> from_latent;
  std::optional<LayerTensor> output_norm;
  double norm_epsilon = 0;
};

// gpt-oss's MoeLayer::gating.
std::string ClampedSwiglu(double limit, double alpha);

// Graph text with the input `x` and the output `y`, whose weights come `from` the checkpoint.
std::string PrintLayerGraph(const MoeLayer& layer);

}  // namespace tilejit::files
