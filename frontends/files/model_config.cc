#include "frontends/files/model_config.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_replace.h"

#include "frontends/files/expert_layers.h"
#include "frontends/files/json.h"
#include "frontends/text/dtype_names.h"
#include "ir/support/print_float.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

// Each hidden_act of transformers, as graph text with "$" for its operand.
using HiddenAct = std::pair<absl::string_view, absl::string_view>;
constexpr HiddenAct kHiddenActs[] = {
    {"gelu", "gelu($)"},
    {"gelu_10", "clamp(gelu($), -10, 10)"},
    {"gelu_accurate", "gelu_tanh($)"},
    {"gelu_fast", "gelu_tanh($)"},
    {"gelu_new", "gelu_tanh($)"},
    {"gelu_python", "gelu($)"},
    {"gelu_python_tanh", "gelu_tanh($)"},
    {"gelu_pytorch_tanh", "gelu_tanh($)"},
    {"hardswish", "$ * clamp($ + 3, 0, 6) / 6"},
    {"leaky_relu", "maximum($, 0.01 * $)"},
    {"linear", "$"},
    {"mish", "$ * tanh(softplus($))"},
    {"quick_gelu", "$ * sigmoid(1.702 * $)"},
    {"relu", "relu($)"},
    {"relu2", "relu($) * relu($)"},
    {"relu6", "clamp($, 0, 6)"},
    {"sigmoid", "sigmoid($)"},
    {"silu", "silu($)"},
    {"sqrtsoftplus", "sqrt(softplus($))"},
    {"swish", "silu($)"},
    {"tanh", "tanh($)"},
};

nlohmann::json ParseTable(absl::string_view json) {
  return nlohmann::json::parse(json.begin(), json.end());
}

// The keys that the family reads and no others, each with the file's value or else its default.
nlohmann::json FamilySettings(const ModelFamily& family, const nlohmann::json& file) {
  nlohmann::json settings = ParseTable(family.defaults[0]);
  if (!family.defaults[1].empty()) settings.update(ParseTable(family.defaults[1]));
  for (auto& [key, value] : settings.items()) {
    if (file.contains(key)) value = file[key];
  }
  for (const std::pair<std::string, std::string> alias : ParseTable(family.aliases)) {
    if (file.contains(alias.first)) settings[alias.second] = file[alias.first];
  }
  return settings;
}

absl::Status CheckSameInEveryLayer(const Settings& file, const Settings& settings) {
  const Settings layers = file.Object("per_layer_config");
  for (const std::string& layer : layers.Keys()) {
    for (const std::string& key : layers.Object(layer).Keys()) {
      if (!settings.Has(key) && !key.ends_with("_experts")) continue;
      return Refused("'per_layer_config' changes ", QuoteJson(key.substr(0, 100)), "; put one ",
                     "layer's settings in a config.json of their own");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Routing> ReadRouting(const Settings& settings, const BlockLayout& layout) {
  Routing routing = {
      .k = settings.Whole(settings.FirstOf({"num_experts_per_tok", "top_k_experts"})),
      .score = std::string(layout.score),
      .renormalize = layout.renormalize,
      .epsilon = layout.renormalize_epsilon,
      .group_top = layout.group_top,
      .weights_inputs = layout.weights_inputs};
  if (settings.Has("norm_topk_prob")) routing.renormalize = settings.Flag("norm_topk_prob");
  if (settings.Gives("routed_scaling_factor")) {
    routing.scale = settings.Number("routed_scaling_factor");
  }
  if (settings.Has("scoring_func")) {
    const std::string score = settings.Word("scoring_func");
    if (score != "sigmoid" && score != "sqrtsoftplus") {
      return BadInput("'scoring_func' must be one of sigmoid, sqrtsoftplus");
    }
    routing.score = score == "sigmoid" ? score : "sqrt_softplus";
  }
  if (settings.Has("topk_method")) {
    const std::string method = settings.Word("topk_method");
    if (method == "greedy") return routing;
    if (method != "group_limited_greedy") {
      return BadInput("'topk_method' must be one of greedy, group_limited_greedy");
    }
  }
  if (settings.Has("n_group")) {
    routing.expert_groups = settings.Whole("n_group");
    routing.top_groups = settings.Whole("topk_group");
  }
  return routing;
}

absl::StatusOr<std::string> ReadGating(const Settings& settings, const BlockLayout& layout) {
  if (layout.gating == BlockLayout::Gating::kGptOss) {
    return ClampedSwiglu(settings.Number("swiglu_limit"), settings.Number("swiglu_alpha"));
  }
  const std::string key = settings.FirstOf({"hidden_act", "hidden_activation", "mlp_hidden_act"});
  const std::string name = settings.Has(key) ? settings.Word(key) : "silu";
  const auto* found = std::ranges::find(kHiddenActs, name, &HiddenAct::first);
  if (found == std::end(kHiddenActs)) {
    return Refused("the ", key, " ", QuoteJson(name), " has no op of its own; write the graph ",
                   "for silu, and edit it");
  }
  const auto of = [&](absl::string_view operand) {
    return absl::StrReplaceAll(found->second, {{"$", operand}});
  };
  if (layout.experts[0].gate.empty()) return of("u");
  if (layout.gating == BlockLayout::Gating::kPlain) return of("g") + " * u";
  const std::string limit = ir::PrintFloat(settings.Number("swiglu_limit"));
  return absl::StrCat(of("minimum(g, " + limit + ")"), " * clamp(u, -", limit, ", ", limit, ")");
}

std::optional<int64_t> ReadSharedSize(const Settings& settings, const ModelConfig& config) {
  const MoeLayer& layer = config.layer;
  if (settings.Has("n_shared_experts")) {
    const bool has_any = settings.Gives("n_shared_experts");
    return has_any ? layer.routed.inner * settings.Whole("n_shared_experts", 0) : 0;
  }
  const std::string key =
      settings.FirstOf({"shared_expert_intermediate_size", "shared_intermediate_size",
                        "moe_shared_expert_intermediate_size"});
  if (settings.Has(key)) return settings.Whole(key, 0);
  if (settings.Has("use_double_wide_mlp")) {
    const bool shares_cache = layer.index >= settings.Whole("num_hidden_layers") -
                                                 settings.Whole("num_kv_shared_layers", 0);
    const bool is_double = shares_cache && settings.Flag("use_double_wide_mlp");
    return settings.Whole("intermediate_size") * (is_double ? 2 : 1);
  }
  if (config.layout->always_shares_one) return layer.routed.inner;
  return std::nullopt;
}

void ReadSizes(const Settings& settings, ModelConfig& config) {
  MoeLayer& layer = config.layer;
  layer.hidden = settings.Whole("hidden_size");
  layer.routed.inner =
      settings.Whole(settings.FirstOf({"moe_intermediate_size", "intermediate_size"}));
  layer.experts =
      settings.Whole(settings.FirstOf({"n_routed_experts", "num_local_experts", "num_experts"}));
  if (settings.Has("rms_norm_eps")) layer.norm_epsilon = settings.Number("rms_norm_eps");
  if (settings.Gives("moe_latent_size")) config.latent = settings.Whole("moe_latent_size");
  config.shared_inner = ReadSharedSize(settings, config);
  config.dense_has_bias = settings.Flag("mlp_bias");
  config.has_routing_bias = !config.layout->routing_bias[0].empty() && !config.vocabulary &&
                            (!settings.Has("use_expert_bias") || settings.Flag("use_expert_bias"));
}

absl::StatusOr<std::optional<ir::DType>> ReadModelDType(const Settings& file) {
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (!file.Gives(key)) continue;
    const std::string name = file.Word(key);
    const std::optional<ir::DType> dtype = text::FindDType(name);
    if (dtype && IsFloat(*dtype)) return dtype;
    return Refused("the dtype ", QuoteJson(name), " is not f32, f16 or bf16; choose with --dtype");
  }
  return std::nullopt;
}

// `text` has the language model's settings, and is `file` unless the model is multimodal.
absl::Status ReadStorage(const Settings& file, const Settings& text,
                         const std::optional<std::string>& folder, const LayerChoice& choice,
                         ModelConfig& config) {
  const bool is_inside = text.Gives("quantization_config") && !file.Gives("quantization_config");
  absl::StatusOr<Quantization> quantization =
      Quantization::Read(is_inside ? text : file, *config.layout, folder);
  if (choice.dtype) {
    config.is_for_other_files = !quantization.ok() || quantization->is_declared();
    return absl::OkStatus();
  }
  TJ_ASSIGN_OR_RETURN(config.quantization, std::move(quantization));
  TJ_ASSIGN_OR_RETURN(config.dtype, ReadModelDType(file));
  if (!config.dtype) {
    TJ_ASSIGN_OR_RETURN(config.dtype, ReadModelDType(text));
  }
  return absl::OkStatus();
}

// A setting of the wrong type is left in `mistyped`.
absl::StatusOr<ModelConfig> ReadConfigTree(const nlohmann::json& tree,
                                           const std::optional<std::string>& folder,
                                           const LayerChoice& choice, absl::Status& mistyped) {
  const Settings file(tree, mistyped);
  ModelConfig config;
  MoeLayer& layer = config.layer;
  layer.model_type = file.Word("model_type");
  const MultimodalFamily* outer = FindMultimodalFamily(layer.model_type);
  if (outer != nullptr && !file.Gives("text_config")) {
    return BadInput("it does not give 'text_config'; use the config.json of the whole model");
  }
  const Settings text = outer ? file.Object("text_config") : file;
  TJ_ASSIGN_OR_RETURN(
      const ModelFamily* family,
      FindModelFamily(outer ? text.WordOr("model_type", outer->text_type) : layer.model_type));
  config.layout = family->layout;
  config.root = outer ? outer->root : family->root;
  const nlohmann::json family_tree = FamilySettings(*family, text.tree());
  const Settings settings(family_tree, mistyped);
  TJ_RETURN_IF_ERROR(CheckSameInEveryLayer(text, settings));
  TJ_ASSIGN_OR_RETURN(const ExpertLayer chosen,
                      ChooseExpertLayer(settings, family->dense_layers, choice.index));
  layer.index = chosen.index;
  if (chosen.routes_by_token) config.vocabulary = settings.Whole("vocab_size");
  ReadSizes(settings, config);
  TJ_ASSIGN_OR_RETURN(layer.routing, ReadRouting(settings, *config.layout));
  TJ_ASSIGN_OR_RETURN(layer.gating, ReadGating(settings, *config.layout));
  TJ_RETURN_IF_ERROR(ReadStorage(file, text, folder, choice, config));
  return config;
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(absl::string_view json,
                                            const std::optional<std::string>& folder,
                                            const LayerChoice& choice) {
  TJ_ASSIGN_OR_RETURN(const nlohmann::json tree, ParseJsonObject(json));
  absl::Status mistyped;
  absl::StatusOr<ModelConfig> config = ReadConfigTree(tree, folder, choice, mistyped);
  TJ_RETURN_IF_ERROR(mistyped);
  return config;
}

}  // namespace tilejit::files
