#pragma once

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::files {

// The tensors of a mixture-of-experts block, and what it computes from them. Names are under
// layers.N, and "*" in one stands for the block's own name.
struct BlockLayout {
  // As published, and then as transformers' module has it, if that differs.
  using Names = std::array<absl::string_view, 2>;

  // With no `up`, `gate` holds both. With no `gate`, the MLP has none.
  struct Mlp {
    absl::string_view gate;
    absl::string_view up;
    absl::string_view down;
  };
  // How transformers' own modules hold the experts, and how quantizers save them.
  static constexpr Mlp kFusedExperts = {"*.experts.gate_up_proj", "", "*.experts.down_proj"};
  static constexpr Mlp kSeparateExperts = {"*.experts.{e}.gate_proj.weight",
                                           "*.experts.{e}.up_proj.weight",
                                           "*.experts.{e}.down_proj.weight"};

  // The weights of RMS norms before and after a part of the block.
  struct Norms {
    absl::string_view before;
    absl::string_view after;
  };
  enum class Gating : uint8_t {
    kPlain,    // activation(g) * u
    kClamped,  // The same, with both within swiglu_limit.
    kGptOss,   // See ClampedSwiglu.
  };

  Names block = {"mlp"};
  Names router = {"*.gate.weight"};
  Names routing_bias;
  std::array<Mlp, 3> experts = {kSeparateExperts, kFusedExperts};  // The first is as published.
  std::array<Mlp, 2> shared;  // The MLP that every token goes through.
  absl::string_view shared_router;
  bool always_shares_one = false;  // It has the size of an expert, whatever the config says.

  absl::string_view score = "softmax";
  bool renormalize = true;  // Unless the family reads norm_topk_prob.
  double renormalize_epsilon = 0;
  int group_top = 1;
  bool weights_inputs = false;  // The routing weights scale an expert's input, not its output.
  Gating gating = Gating::kPlain;

  bool transposed = false;  // The published experts, which are fused, are [E, K, N].
  // Gate and up are interleaved, and the experts and the router have biases.
  bool interleaved = false;
  bool has_short_scale_names = false;  // FP8's are `scale`, and hold e8m0.

  absl::string_view router_norm;   // The router's input is normalized, and times this over √hidden.
  absl::string_view expert_scale;  // One factor for each expert's routing weight.
  Norms routed_norms;
  Norms shared_norms;
  absl::string_view output_norm;
};

// How transformers configures and names the block of one model_type.
struct ModelFamily {
  absl::string_view type;
  const BlockLayout* layout;
  // JSON objects that together give every key of config.json that the block reads, each with its
  // default.
  std::array<absl::string_view, 2> defaults;
  // A JSON list of pairs: another name for a key, and that key. A later one wins.
  absl::string_view aliases = "[]";
  absl::string_view root = "model.";  // What comes before layers.N, as published.
  int64_t dense_layers = 0;           // At the start, where no key counts them.
};

// A model that keeps its language model's settings in text_config.
struct MultimodalFamily {
  absl::string_view type;
  absl::string_view text_type;  // Unless text_config gives its own.
  absl::string_view root;
};

// Refuses a type that it does not know, by name.
absl::StatusOr<const ModelFamily*> FindModelFamily(absl::string_view type);
// Gives null for any other type.
const MultimodalFamily* FindMultimodalFamily(absl::string_view type);

}  // namespace tilejit::files
