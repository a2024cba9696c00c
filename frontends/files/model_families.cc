#include "frontends/files/model_families.h"

#include <algorithm>

#include "absl/strings/str_join.h"

#include "frontends/files/json.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

constexpr ModelFamily kModelFamilies[] = {
    {.type = "deepseek_v2",
     .defaults = R"({"num_hidden_layers": 32, "first_k_dense_replace": 0, "hidden_size": 4096,
         "moe_intermediate_size": 1407, "hidden_act": "silu", "n_routed_experts": 64,
         "num_experts_per_tok": null, "n_shared_experts": 2, "mlp_bias": false,
         "topk_method": "greedy", "n_group": null, "topk_group": null,
         "routed_scaling_factor": 1})",
     .experts_alias = "num_experts",
     .shared = "shared_experts",
     .renormalize = false},
    {.type = "deepseek_v3",
     .defaults = R"({"num_hidden_layers": 61, "first_k_dense_replace": 3, "hidden_size": 7168,
         "moe_intermediate_size": 2048, "hidden_act": "silu", "n_routed_experts": 256,
         "num_experts_per_tok": 8, "n_shared_experts": 1, "n_group": 8, "topk_group": 4,
         "norm_topk_prob": true, "routed_scaling_factor": 2.5})",
     .experts_alias = "num_local_experts",
     .shared = "shared_experts",
     .routing_bias = "gate.e_score_correction_bias",
     .score = "sigmoid",
     .group_top = 2},
    {.type = "gpt_oss",
     .defaults = R"({"num_hidden_layers": 36, "hidden_size": 2880, "intermediate_size": 2880,
         "num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_alpha": 1.702,
         "swiglu_limit": 7})",
     .experts_alias = "num_experts",
     .router = {"router.weight"},
     .experts = {"experts.gate_up_proj", "", "experts.down_proj"},
     .interleaved = true},
    {.type = "granitemoe",
     .defaults = R"({"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 11008,
         "hidden_act": "silu", "num_local_experts": 8, "num_experts_per_tok": 2})",
     .block = {"block_sparse_moe"},
     .router = {"router.layer.weight", "router.weight"},
     .experts = {"input_linear.weight", "", "output_linear.weight"}},
    {.type = "mixtral",
     .defaults = R"({"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
         "hidden_act": "silu", "num_local_experts": 8, "num_experts_per_tok": 2})",
     .experts_alias = "num_experts",
     .block = {"block_sparse_moe", "mlp"},
     .experts = {"experts.{e}.w1.weight", "experts.{e}.w3.weight", "experts.{e}.w2.weight"}},
    {.type = "olmoe",
     .defaults = R"({"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 2048,
         "hidden_act": "silu", "num_experts": 64, "num_experts_per_tok": 8,
         "norm_topk_prob": false})",
     .experts_alias = "num_local_experts"},
    {.type = "qwen2_moe",
     .defaults = R"({"num_hidden_layers": 24, "decoder_sparse_step": 1, "mlp_only_layers": [],
         "hidden_size": 2048, "moe_intermediate_size": 1408, "hidden_act": "silu",
         "num_experts": 60, "num_experts_per_tok": 4, "norm_topk_prob": false,
         "shared_expert_intermediate_size": 5632})",
     .shared = "shared_expert",
     .shared_router = "shared_expert_gate.weight"},
    {.type = "qwen3_moe",
     .defaults = R"({"num_hidden_layers": 24, "decoder_sparse_step": 1, "mlp_only_layers": [],
         "hidden_size": 2048, "moe_intermediate_size": 768, "hidden_act": "silu",
         "num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": false})",
     .experts_alias = "num_local_experts"},
};

}  // namespace

absl::StatusOr<const ModelFamily*> FindModelFamily(absl::string_view type) {
  const ModelFamily* found = std::ranges::find(kModelFamilies, type, &ModelFamily::type);
  if (found != std::end(kModelFamilies)) return found;
  const auto append = [](std::string* out, const ModelFamily& it) {
    absl::StrAppend(out, it.type);
  };
  return Refused("the model_type ", QuoteJson(type), " is not one of ",
                 absl::StrJoin(kModelFamilies, ", ", append),
                 "; write its graph by hand, starting from the nearest of those");
}

}  // namespace tilejit::files
