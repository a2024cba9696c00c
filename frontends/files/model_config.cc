#include "frontends/files/model_config.h"

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/numbers.h"

#include "frontends/files/json.h"
#include "frontends/files/model_quantization.h"
#include "frontends/text/dtype_names.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

constexpr int64_t kMaxConfigNumber = int64_t{1} << 24;

// The families' names for the number of routed experts.
constexpr const char* kExpertCountKeys[] = {"n_routed_experts", "num_local_experts", "num_experts"};

// Each hidden_act of transformers, as graph text.
constexpr std::pair<absl::string_view, absl::string_view> kHiddenActs[] = {
    {"gelu", "gelu(g)"},
    {"gelu_10", "clamp(gelu(g), -10, 10)"},
    {"gelu_accurate", "gelu_tanh(g)"},
    {"gelu_fast", "gelu_tanh(g)"},
    {"gelu_new", "gelu_tanh(g)"},
    {"gelu_python", "gelu(g)"},
    {"gelu_python_tanh", "gelu_tanh(g)"},
    {"gelu_pytorch_tanh", "gelu_tanh(g)"},
    {"hardswish", "g * clamp(g + 3, 0, 6) / 6"},
    {"leaky_relu", "maximum(g, 0.01 * g)"},
    {"linear", "g"},
    {"mish", "g * tanh(softplus(g))"},
    {"quick_gelu", "g * sigmoid(1.702 * g)"},
    {"relu", "relu(g)"},
    {"relu2", "relu(g) * relu(g)"},
    {"relu6", "clamp(g, 0, 6)"},
    {"sigmoid", "sigmoid(g)"},
    {"silu", "silu(g)"},
    {"sqrtsoftplus", "sqrt(softplus(g))"},
    {"swish", "silu(g)"},
    {"tanh", "tanh(g)"},
};

// The members of one JSON object, by type. It keeps the first error in reading them.
class Settings {
 public:
  Settings(const nlohmann::json& object, absl::Status& status) : object_(object), status_(status) {}

  bool Has(const char* key) const { return object_.contains(key); }
  // False for a null, and for an empty list or object.
  bool Gives(const char* key) const { return !At(key).empty(); }

  int64_t Whole(const char* key, int64_t lowest = 1) const {
    const auto fits = [&](const nlohmann::json& value) { return IsWhole(value, lowest); };
    return Get<int64_t>(key, fits,
                        absl::StrCat("a whole number from ", lowest, " to ", kMaxConfigNumber))
        .value_or(1);
  }
  double Number(const char* key) const {
    const Settings tagged = Object(key);
    double number;
    if (tagged.Has(kJsonFloatTag) && absl::SimpleAtod(tagged.Word(kJsonFloatTag), &number)) {
      return number;
    }
    return Get<double>(key, &nlohmann::json::is_number, "a number").value_or(1);
  }
  // As in Python, a null is false.
  bool Flag(const char* key) const {
    return Gives(key) &&
           Get<bool>(key, &nlohmann::json::is_boolean, "true or false").value_or(false);
  }
  std::string Word(const char* key) const {
    return Get<std::string>(key, &nlohmann::json::is_string, "a string").value_or("");
  }
  std::vector<int64_t> Wholes(const char* key) const {
    const auto fits = [](const nlohmann::json& value) { return IsWhole(value, 0); };
    return List<int64_t>(key, fits, "a list of whole numbers");
  }
  std::vector<std::string> Words(const char* key) const {
    return List<std::string>(key, std::mem_fn(&nlohmann::json::is_string), "a list of strings");
  }
  Settings Object(const char* key) const { return Settings(At(key), status_); }

 private:
  static bool IsWhole(const nlohmann::json& value, int64_t lowest) {
    return value.is_number_integer() && value.get<double>() >= lowest &&
           value.get<double>() <= kMaxConfigNumber;
  }

  const nlohmann::json& At(const char* key) const {
    static const nlohmann::json null;
    return Has(key) ? object_[key] : null;
  }

  template <typename T, typename Fits>
  std::optional<T> Get(const char* key, Fits fits, absl::string_view wanted) const {
    if (std::invoke(fits, At(key))) return At(key).get<T>();
    status_.Update(At(key).is_null() ? BadInput("it does not give '", key, "'; set it to ", wanted)
                                     : BadInput("'", key, "' must be ", wanted));
    return std::nullopt;
  }

  template <typename T, typename Fits>
  std::vector<T> List(const char* key, Fits fits, absl::string_view wanted) const {
    if (!Gives(key)) return {};
    const auto all_fit = [&](const nlohmann::json& list) {
      return list.is_array() && std::all_of(list.begin(), list.end(), fits);
    };
    return Get<std::vector<T>>(key, all_fit, wanted).value_or(std::vector<T>());
  }

  const nlohmann::json& object_;
  absl::Status& status_;
};

// The keys that the family reads and no others, each with the file's value or else its default.
nlohmann::json FamilySettings(const ModelFamily& family, const nlohmann::json& file) {
  auto settings = nlohmann::json::parse(family.defaults.begin(), family.defaults.end());
  for (auto& [key, value] : settings.items()) {
    if (file.contains(key)) value = file[key];
  }
  const std::string alias(family.experts_alias);
  if (alias.empty() || !file.contains(alias)) return settings;
  for (const char* key : kExpertCountKeys) settings.erase(key);
  settings[alias] = file[alias];
  return settings;
}

absl::StatusOr<int64_t> ChooseLayer(const Settings& settings, std::optional<int64_t> wanted) {
  const int64_t count = settings.Whole("num_hidden_layers");
  const int64_t first =
      settings.Has("first_k_dense_replace") ? settings.Whole("first_k_dense_replace", 0) : 0;
  const int64_t step =
      settings.Has("decoder_sparse_step") ? settings.Whole("decoder_sparse_step") : 1;
  std::vector<int64_t> dense = settings.Wholes("mlp_only_layers");
  std::ranges::sort(dense);
  if (wanted && *wanted >= count) {
    return BadInput("there is no layer ", *wanted, "; choose one from 0 to ", count - 1);
  }
  for (int64_t index = wanted.value_or(0); index < count; ++index) {
    if (index < first || (index + 1) % step != 0 || std::ranges::binary_search(dense, index)) {
      continue;
    }
    if (index == wanted.value_or(index)) return index;
    return BadInput("layer ", *wanted, " has no experts; the next that has is ", index);
  }
  return BadInput("no layer from ", wanted.value_or(0), " on has experts");
}

absl::StatusOr<Routing> ReadRouting(const Settings& settings, const ModelFamily& family) {
  Routing routing = {.k = settings.Whole("num_experts_per_tok"),
                     .score = std::string(family.score),
                     .renormalize = family.renormalize,
                     .group_top = family.group_top};
  if (settings.Has("norm_topk_prob")) routing.renormalize = settings.Flag("norm_topk_prob");
  if (settings.Has("routed_scaling_factor")) {
    routing.scale = settings.Number("routed_scaling_factor");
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

absl::StatusOr<std::string> ReadGating(const Settings& settings) {
  if (settings.Has("swiglu_limit")) {
    return ClampedSwiglu(settings.Number("swiglu_limit"), settings.Number("swiglu_alpha"));
  }
  const std::string name = settings.Word("hidden_act");
  for (const auto& [known, text] : kHiddenActs) {
    if (name == known) return absl::StrCat(text, " * u");
  }
  return Refused("the hidden_act ", QuoteJson(name), " has no op of its own; write the graph for ",
                 "silu, and edit it");
}

void ReadSizes(const Settings& settings, ModelConfig& config) {
  MoeLayer& layer = config.layer;
  layer.hidden = settings.Whole("hidden_size");
  layer.routed.inner = settings.Whole(
      settings.Has("moe_intermediate_size") ? "moe_intermediate_size" : "intermediate_size");
  for (const char* key : kExpertCountKeys) {
    if (settings.Has(key)) layer.experts = settings.Whole(key);
  }
  if (settings.Gives("n_shared_experts")) {
    config.shared_inner = layer.routed.inner * settings.Whole("n_shared_experts", 0);
  } else if (settings.Has("shared_expert_intermediate_size")) {
    config.shared_inner = settings.Whole("shared_expert_intermediate_size", 0);
  }
  config.shared_has_bias = settings.Flag("mlp_bias");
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

absl::StatusOr<Quantization> ReadQuantization(const Settings& file, const ModelFamily& family) {
  // These are the keys of older compressed-tensors, of MLX and of msmodelslim.
  for (const char* key : {"compression_config", "quantization", "quantize"}) {
    if (file.Gives(key)) return RefuseQuantization(absl::StrCat("the quantization in '", key, "'"));
  }
  if (!file.Gives("quantization_config")) return Quantization();
  const Settings settings = file.Object("quantization_config");
  const char* key = settings.Gives("quant_algo") && !settings.Gives("quant_method")
                        ? "quant_algo"
                        : "quant_method";
  const std::string method = settings.Gives(key) ? settings.Word(key) : "";
  Quantization quantization = {.block = settings.Wholes("weight_block_size")};
  if (method == "mxfp4" && family.interleaved) {
    quantization.method = Quantization::Method::kMxfp4;
  } else if (method == "fp8" && !family.interleaved && quantization.block.size() == 2 &&
             std::ranges::min(quantization.block) > 0) {
    quantization.method = Quantization::Method::kBlockFp8;
  } else {
    return RefuseQuantization(absl::StrCat("the ", key, " ", QuoteJson(method)));
  }
  quantization.unquantized = settings.Words(
      settings.Gives("modules_to_not_convert") ? "modules_to_not_convert" : "ignored_layers");
  return quantization;
}

// A setting of the wrong type is left in `mistyped`.
absl::StatusOr<ModelConfig> ReadConfigTree(const nlohmann::json& tree, const LayerChoice& choice,
                                           absl::Status& mistyped) {
  const Settings file(tree, mistyped);
  ModelConfig config;
  MoeLayer& layer = config.layer;
  layer.model_type = file.Word("model_type");
  TJ_ASSIGN_OR_RETURN(config.family, FindModelFamily(layer.model_type));
  if (file.Gives("per_layer_config")) {
    return Refused("'per_layer_config' is not read; put one layer's settings in a config.json of ",
                   "their own");
  }
  const nlohmann::json family_tree = FamilySettings(*config.family, tree);
  const Settings settings(family_tree, mistyped);
  ReadSizes(settings, config);
  TJ_ASSIGN_OR_RETURN(layer.routing, ReadRouting(settings, *config.family));
  TJ_ASSIGN_OR_RETURN(layer.gating, ReadGating(settings));
  TJ_ASSIGN_OR_RETURN(layer.index, ChooseLayer(settings, choice.index));
  const absl::StatusOr<Quantization> quantization = ReadQuantization(file, *config.family);
  if (choice.dtype) {
    config.quantization = quantization.value_or(Quantization{Quantization::Method::kOther});
    return config;
  }
  TJ_RETURN_IF_ERROR(quantization.status());
  config.quantization = *quantization;
  TJ_ASSIGN_OR_RETURN(config.dtype, ReadModelDType(file));
  return config;
}

}  // namespace

absl::StatusOr<ModelConfig> ReadModelConfig(absl::string_view json, const LayerChoice& choice) {
  // The walk names the place of an error, and bounds the depth of the tree.
  TJ_RETURN_IF_ERROR(
      WalkJsonObject(json, [](auto, const JsonScalar&) { return absl::OkStatus(); }));
  absl::Status mistyped;
  absl::StatusOr<ModelConfig> config =
      ReadConfigTree(nlohmann::json::parse(json.begin(), json.end()), choice, mistyped);
  TJ_RETURN_IF_ERROR(mistyped);
  return config;
}

}  // namespace tilejit::files
