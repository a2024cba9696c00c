#pragma once

#include <array>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::files {

// How transformers configures, names and runs the mixture-of-experts block of one model_type.
struct ModelFamily {
  // As published, and then as transformers' module has it, if that differs.
  using Names = std::array<absl::string_view, 2>;

  // The weights of the routed experts as published. With no `up`, `gate` holds both.
  struct Experts {
    absl::string_view gate = "experts.{e}.gate_proj.weight";
    absl::string_view up = "experts.{e}.up_proj.weight";
    absl::string_view down = "experts.{e}.down_proj.weight";
  };

  absl::string_view type;
  // A JSON object of every key of config.json that the block reads, each with its default.
  absl::string_view defaults;
  absl::string_view experts_alias;  // Another key for the number of experts, which wins.

  Names block = {"mlp"};  // Under model.layers.N. The other names are under the block.
  Names router = {"gate.weight"};
  Experts experts;
  absl::string_view shared;  // The module that every token goes through.
  absl::string_view shared_router;
  absl::string_view routing_bias;

  absl::string_view score = "softmax";
  bool renormalize = true;  // Unless the family reads norm_topk_prob.
  int group_top = 1;
  // The experts are [E, K, N] with gate and up interleaved, and they and the router have biases.
  bool interleaved = false;
};

// Refuses a type that it does not know, by name.
absl::StatusOr<const ModelFamily*> FindModelFamily(absl::string_view type);

}  // namespace tilejit::files
