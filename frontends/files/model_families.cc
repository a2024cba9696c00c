#include "frontends/files/model_families.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"

#include "frontends/files/json.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

constexpr BlockLayout::Mlp kFused = BlockLayout::kFusedExperts;
constexpr BlockLayout::Mlp kSeparate = BlockLayout::kSeparateExperts;
constexpr BlockLayout::Mlp kNumbered = {"*.experts.{e}.w1.weight", "*.experts.{e}.w3.weight",
                                        "*.experts.{e}.w2.weight"};
constexpr BlockLayout::Mlp kSharedExperts = {"*.shared_experts.gate_proj.weight",
                                             "*.shared_experts.up_proj.weight",
                                             "*.shared_experts.down_proj.weight"};
constexpr BlockLayout::Mlp kSharedExpert = {"*.shared_expert.gate_proj.weight",
                                            "*.shared_expert.up_proj.weight",
                                            "*.shared_expert.down_proj.weight"};
constexpr absl::string_view kScoreCorrection = "*.gate.e_score_correction_bias";

constexpr BlockLayout kDeepSeekV2Block = {.shared = {kSharedExperts}, .renormalize = false};
constexpr BlockLayout kDeepSeekV3Block = {.routing_bias = {kScoreCorrection},
                                          .shared = {kSharedExperts},
                                          .score = "sigmoid",
                                          .group_top = 2};
constexpr BlockLayout kDeepSeekV4Block = {
    .block = {"ffn", "mlp"},
    .routing_bias = {"*.gate.bias", kScoreCorrection},
    .experts = {kNumbered, kFused},
    .shared = {{{"*.shared_experts.w1.weight", "*.shared_experts.w3.weight",
                 "*.shared_experts.w2.weight"},
                kSharedExperts}},
    .always_shares_one = true,
    .gating = BlockLayout::Gating::kClamped,
    .has_short_scale_names = true};
// Gemma 4 has no module for the block, so all its parts are the layer's.
constexpr BlockLayout kGemma4Block = {
    .block = {"experts"},
    .router = {"router.proj.weight"},
    .experts = {{{"*.gate_up_proj", "", "*.down_proj"},
                 {"*.{e}.gate_proj.weight", "*.{e}.up_proj.weight", "*.{e}.down_proj.weight"}}},
    .shared = {{{"mlp.gate_proj.weight", "mlp.up_proj.weight", "mlp.down_proj.weight"}}},
    .router_norm = "router.scale",
    .expert_scale = "router.per_expert_scale",
    .routed_norms = {"pre_feedforward_layernorm_2.weight", "post_feedforward_layernorm_2.weight"},
    .shared_norms = {"pre_feedforward_layernorm.weight", "post_feedforward_layernorm_1.weight"},
    .output_norm = "post_feedforward_layernorm.weight"};
constexpr BlockLayout kGptOssBlock = {.router = {"*.router.weight"},
                                      .experts = {kFused},
                                      .gating = BlockLayout::Gating::kGptOss,
                                      .transposed = true,
                                      .interleaved = true};
constexpr BlockLayout kGraniteBlock = {
    .block = {"block_sparse_moe"},
    .router = {"*.router.layer.weight", "*.router.weight"},
    .experts = {{{"*.input_linear.weight", "", "*.output_linear.weight"}, kFused, kSeparate}},
    .shared = {{{"shared_mlp.input_linear.weight", "", "shared_mlp.output_linear.weight"}}}};
constexpr BlockLayout kLfm2Block = {.block = {"feed_forward"},
                                    .routing_bias = {"*.expert_bias"},
                                    .experts = {kNumbered, kFused},
                                    .score = "sigmoid",
                                    .renormalize_epsilon = 1e-6};
constexpr BlockLayout kLlama4Block = {.block = {"feed_forward"},
                                      .router = {"*.router.weight"},
                                      .experts = {kFused, kSeparate},
                                      .shared = {kSharedExpert},
                                      .always_shares_one = true,
                                      .score = "sigmoid",
                                      .renormalize = false,
                                      .weights_inputs = true,
                                      .transposed = true};
constexpr BlockLayout kMiniMaxM2Block = {.block = {"block_sparse_moe", "mlp"},
                                         .routing_bias = {"*.e_score_correction_bias"},
                                         .experts = {kNumbered, kFused},
                                         .score = "sigmoid"};
constexpr BlockLayout kMiniMaxM3Block = {
    .block = {"block_sparse_moe", "mlp"},
    .routing_bias = {"*.e_score_correction_bias", kScoreCorrection},
    .experts = {kNumbered, kFused},
    .shared = {{kSharedExperts,
                {"*.shared_experts.gate_up_proj.weight", "", "*.shared_experts.down_proj.weight"}}},
    .score = "sigmoid",
    .gating = BlockLayout::Gating::kGptOss};
constexpr BlockLayout kMixtralBlock = {.block = {"block_sparse_moe", "mlp"},
                                       .experts = {kNumbered, kFused}};
constexpr BlockLayout kNemotronBlock = {
    .block = {"mixer"},
    .routing_bias = {kScoreCorrection},
    .experts = {{{"", kSeparate.up, kSeparate.down}, {"", "*.experts.up_proj", kFused.down}}},
    .shared = {{{"", kSharedExperts.up, kSharedExperts.down}}},
    .score = "sigmoid",
    .group_top = 2};
constexpr BlockLayout kPlainBlock;
constexpr BlockLayout kQwen2Block = {.shared = {kSharedExpert},
                                     .shared_router = "*.shared_expert_gate.weight"};
constexpr BlockLayout kQwen35Block = {.experts = {kFused, kSeparate},
                                      .shared = {kSharedExpert},
                                      .shared_router = "*.shared_expert_gate.weight"};
constexpr BlockLayout kQwen3VlBlock = {.experts = {kFused, kSeparate}, .transposed = true};

constexpr absl::string_view kDeepSeekV3Keys = R"({"num_hidden_layers": 61,
    "first_k_dense_replace": 3, "hidden_size": 7168, "moe_intermediate_size": 2048,
    "hidden_act": "silu", "n_routed_experts": 256, "num_experts_per_tok": 8, "n_shared_experts": 1,
    "n_group": 8, "topk_group": 4, "norm_topk_prob": true, "routed_scaling_factor": 2.5})";
constexpr absl::string_view kGlm45Keys = R"({"num_hidden_layers": 46, "first_k_dense_replace": 1,
    "hidden_size": 4096, "moe_intermediate_size": 1408, "n_routed_experts": 128, "n_group": 1,
    "topk_group": 1, "routed_scaling_factor": 1})";
constexpr absl::string_view kGraniteKeys = R"({"num_hidden_layers": 32, "hidden_size": 4096,
    "intermediate_size": 11008, "hidden_act": "silu", "num_local_experts": 8,
    "num_experts_per_tok": 2})";
constexpr absl::string_view kQwenKeys = R"({"num_hidden_layers": 24, "decoder_sparse_step": 1,
    "mlp_only_layers": [], "hidden_size": 2048, "hidden_act": "silu"})";

constexpr absl::string_view kLocalIsRouted = R"([["num_local_experts", "n_routed_experts"]])";
constexpr absl::string_view kAnyIsRouted =
    R"([["num_experts", "n_routed_experts"], ["num_local_experts", "n_routed_experts"]])";
constexpr absl::string_view kExpertsAreLocal = R"([["num_experts", "num_local_experts"]])";
constexpr absl::string_view kLocalAreAll = R"([["num_local_experts", "num_experts"]])";

// clang-format off
constexpr ModelFamily kModelFamilies[] = {
    {"deepseek_v2", &kDeepSeekV2Block,
     {R"({"num_hidden_layers": 32, "first_k_dense_replace": 0, "hidden_size": 4096,
          "moe_intermediate_size": 1407, "hidden_act": "silu", "n_routed_experts": 64,
          "num_experts_per_tok": null, "n_shared_experts": 2, "mlp_bias": false,
          "topk_method": "greedy", "n_group": null, "topk_group": null,
          "routed_scaling_factor": 1})"},
     R"([["num_experts", "n_routed_experts"]])"},
    {"deepseek_v3", &kDeepSeekV3Block, {kDeepSeekV3Keys}, kLocalIsRouted},
    {"deepseek_v32", &kDeepSeekV3Block, {kDeepSeekV3Keys, R"({"mlp_layer_types": null})"},
     kAnyIsRouted},
    {"deepseek_v4", &kDeepSeekV4Block,
     {R"({"num_hidden_layers": 43, "num_hash_layers": 3, "mlp_layer_types": null,
          "vocab_size": 129280, "hidden_size": 4096, "moe_intermediate_size": 2048,
          "hidden_act": "silu", "swiglu_limit": 10, "n_routed_experts": 256,
          "num_experts_per_tok": 6, "mlp_bias": false, "scoring_func": "sqrtsoftplus",
          "routed_scaling_factor": 1.5})"},
     R"([["num_local_experts", "n_routed_experts"],
         ["intermediate_size", "moe_intermediate_size"]])", /*root=*/""},
    {"gemma4_text", &kGemma4Block,
     {R"({"num_hidden_layers": 30, "enable_moe_block": false, "hidden_size": 2304,
          "intermediate_size": 9216, "use_double_wide_mlp": false, "num_kv_shared_layers": 0,
          "moe_intermediate_size": null, "hidden_activation": "gelu_pytorch_tanh",
          "num_experts": null, "top_k_experts": null, "rms_norm_eps": 1e-6})"}},
    {"glm4_moe", &kDeepSeekV3Block, {kDeepSeekV3Keys, kGlm45Keys}, kLocalIsRouted},
    {"glm4_moe_lite", &kDeepSeekV3Block,
     {R"({"num_hidden_layers": 47, "mlp_layer_types": null, "hidden_size": 2048,
          "moe_intermediate_size": 1536, "hidden_act": "silu", "n_routed_experts": 64,
          "num_experts_per_tok": 4, "n_shared_experts": 1, "n_group": 1, "topk_group": 1,
          "norm_topk_prob": true, "routed_scaling_factor": 1.8})"},
     kLocalIsRouted, "model.", /*dense_layers=*/1},
    {"glm4v_moe_text", &kDeepSeekV3Block, {kDeepSeekV3Keys, kGlm45Keys}, kLocalIsRouted},
    {"glm_moe_dsa", &kDeepSeekV3Block,
     {kDeepSeekV3Keys, R"({"num_hidden_layers": 78, "mlp_layer_types": null, "hidden_size": 6144,
                           "n_group": 1, "topk_group": 1})"},
     kAnyIsRouted},
    {"gpt_oss", &kGptOssBlock,
     {R"({"num_hidden_layers": 36, "hidden_size": 2880, "intermediate_size": 2880,
          "num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_alpha": 1.702,
          "swiglu_limit": 7})"},
     kExpertsAreLocal},
    {"granitemoe", &kGraniteBlock, {kGraniteKeys}},
    {"granitemoehybrid", &kGraniteBlock, {kGraniteKeys, R"({"shared_intermediate_size": 1024})"}},
    {"granitemoeshared", &kGraniteBlock, {kGraniteKeys, R"({"shared_intermediate_size": 0})"}},
    {"kimi_k2", &kDeepSeekV3Block, {kDeepSeekV3Keys}, kLocalIsRouted},
    {"lfm2_moe", &kLfm2Block,
     {R"({"num_hidden_layers": 32, "num_dense_layers": 2, "hidden_size": 2048,
          "moe_intermediate_size": 1792, "num_experts": 32, "num_experts_per_tok": 4,
          "use_expert_bias": true, "norm_topk_prob": true, "routed_scaling_factor": 1})"}},
    {"llama4_text", &kLlama4Block,
     {R"({"num_hidden_layers": 48, "interleave_moe_layer_step": 1, "moe_layers": null,
          "hidden_size": 5120, "intermediate_size": 8192, "hidden_act": "silu",
          "num_local_experts": 16, "num_experts_per_tok": 1})"}},
    {"mimo_v2_flash", &kDeepSeekV3Block,
     {R"({"num_hidden_layers": 48, "mlp_layer_types": null, "hidden_size": 4096,
          "moe_intermediate_size": 2048, "hidden_act": "silu", "n_routed_experts": 256,
          "num_experts_per_tok": 8, "n_group": 1, "topk_group": 1, "norm_topk_prob": true,
          "routed_scaling_factor": 1})"},
     kLocalIsRouted, "model.", /*dense_layers=*/1},
    {"minimax_m2", &kMiniMaxM2Block,
     {R"({"num_hidden_layers": 62, "hidden_size": 3072, "intermediate_size": 1536,
          "hidden_act": "silu", "num_local_experts": 256, "num_experts_per_tok": 8})"},
     kExpertsAreLocal},
    {"minimax_m3_vl_text", &kMiniMaxM3Block,
     {R"({"num_hidden_layers": 60, "mlp_layer_types": null, "moe_layer_freq": null,
          "hidden_size": 6144, "intermediate_size": 3072, "shared_intermediate_size": 3072,
          "num_local_experts": 128, "num_experts_per_tok": 4, "routed_scaling_factor": 2,
          "swiglu_alpha": 1.702, "swiglu_limit": 7})"},
     kExpertsAreLocal},
    {"mixtral", &kMixtralBlock,
     {R"({"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
          "hidden_act": "silu", "num_local_experts": 8, "num_experts_per_tok": 2})"},
     kExpertsAreLocal},
    {"nemotron_h", &kNemotronBlock,
     {R"({"layers_block_type": null, "hybrid_override_pattern": "ME*-", "hidden_size": 4096,
          "moe_latent_size": null, "moe_intermediate_size": 7688, "mlp_hidden_act": "relu2",
          "moe_shared_expert_intermediate_size": 7688, "mlp_bias": false, "n_routed_experts": 8,
          "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1, "norm_topk_prob": true,
          "routed_scaling_factor": 1})"},
     R"([["num_local_experts", "n_routed_experts"], ["layer_types", "layers_block_type"]])",
     "backbone."},
    {"olmoe", &kPlainBlock,
     {R"({"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 2048,
          "hidden_act": "silu", "num_experts": 64, "num_experts_per_tok": 8,
          "norm_topk_prob": false})"},
     kLocalAreAll},
    {"qwen2_moe", &kQwen2Block,
     {kQwenKeys, R"({"moe_intermediate_size": 1408, "num_experts": 60, "num_experts_per_tok": 4,
                     "norm_topk_prob": false, "shared_expert_intermediate_size": 5632})"}},
    {"qwen3_5_moe_text", &kQwen35Block,
     {R"({"num_hidden_layers": 40, "hidden_size": 2048, "moe_intermediate_size": 512,
          "hidden_act": "silu", "num_experts": 256, "num_experts_per_tok": 8,
          "shared_expert_intermediate_size": 512})"}},
    {"qwen3_moe", &kPlainBlock,
     {kQwenKeys, R"({"moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8,
                     "norm_topk_prob": false})"},
     kLocalAreAll},
    {"qwen3_next", &kQwen2Block,
     {kQwenKeys, R"({"num_hidden_layers": 48, "moe_intermediate_size": 512, "num_experts": 512,
                     "num_experts_per_tok": 10, "norm_topk_prob": true,
                     "shared_expert_intermediate_size": 512})"}},
    {"qwen3_vl_moe_text", &kQwen3VlBlock,
     {kQwenKeys, R"({"moe_intermediate_size": 1408, "num_experts": 60, "num_experts_per_tok": 4})"},
     kLocalAreAll},
};
// clang-format on

constexpr MultimodalFamily kMultimodalFamilies[] = {
    {"gemma4", "gemma4_text", "model.language_model."},
    {"glm4v_moe", "glm4v_moe_text", "model.language_model."},
    {"kimi_k25", "deepseek_v3", "language_model.model."},
    {"llama4", "llama4_text", "language_model.model."},
    {"minimax_m3_vl", "minimax_m3_vl_text", "language_model.model."},
    {"qwen3_5_moe", "qwen3_5_moe_text", "model.language_model."},
    {"qwen3_vl_moe", "qwen3_vl_moe_text", "model.language_model."},
};

}  // namespace

absl::StatusOr<const ModelFamily*> FindModelFamily(absl::string_view type) {
  const ModelFamily* found = std::ranges::find(kModelFamilies, type, &ModelFamily::type);
  if (found != std::end(kModelFamilies)) return found;
  std::set<absl::string_view> known;
  for (const ModelFamily& family : kModelFamilies) known.insert(family.type);
  for (const MultimodalFamily& family : kMultimodalFamilies) known.insert(family.type);
  return Refused("the model_type ", QuoteJson(type), " is not one of ", absl::StrJoin(known, ", "),
                 "; write its graph by hand, starting from the nearest of those");
}

const MultimodalFamily* FindMultimodalFamily(absl::string_view type) {
  const auto* found = std::ranges::find(kMultimodalFamilies, type, &MultimodalFamily::type);
  return found == std::end(kMultimodalFamilies) ? nullptr : found;
}

}  // namespace tilejit::files
