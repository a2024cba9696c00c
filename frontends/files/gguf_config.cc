#include "frontends/files/gguf_config.h"

#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/escaping.h"

#include "frontends/files/json.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

constexpr int64_t kMaxKeyNumber = int64_t{1} << 24;
constexpr int64_t kMaxGgufLayers = int64_t{1} << 16;

// The keys under one prefix, by type. Each reader fails on a missing key that has no fallback.
class GgufKeys {
 public:
  GgufKeys(const GgufMetadata& metadata, std::string prefix)
      : metadata_(metadata), prefix_(std::move(prefix)) {}

  const GgufValue* Find(absl::string_view key) const {
    const auto found = metadata_.find(absl::StrCat(prefix_, key));
    return found == metadata_.end() ? nullptr : &found->second;
  }

  // Of a list, `item` is read.
  template <typename T>
  absl::StatusOr<T> Get(absl::string_view key, absl::string_view wanted,
                        std::optional<T> fallback = {}, std::optional<int64_t> item = {}) const {
    const GgufValue* value = Find(key);
    if (!value) {
      if (fallback) return *fallback;
      return Wrong(key, "is missing");
    }
    const GgufValue::Scalar scalar = item && value->length() ? value->At(*item) : value->scalar();
    if (const T* typed = std::get_if<T>(&scalar)) return *typed;
    return Wrong(key, "must be ", wanted);
  }

  absl::StatusOr<int64_t> Count(absl::string_view key, std::optional<int64_t> fallback = {},
                                std::optional<int64_t> layer = {}) const {
    const char* wanted = layer ? "a whole number, or one for each layer" : "a whole number";
    TJ_ASSIGN_OR_RETURN(const int64_t count, Get<int64_t>(key, wanted, fallback, layer));
    if (count >= 0 && count <= kMaxKeyNumber) return count;
    return Wrong(key, "must be from 0 to ", kMaxKeyNumber);
  }

  template <typename... Parts>
  absl::Status Wrong(absl::string_view key, const Parts&... parts) const {
    return BadInput("its key '", absl::CHexEscape(prefix_), key, "' ", parts...,
                    "; convert the model again");
  }

 private:
  const GgufMetadata& metadata_;
  const std::string prefix_;
};

// A part that is left out could hold the very tensor that changes a layer's meaning.
absl::Status CheckWholeModel(const GgufKeys& file, int64_t parts, int64_t tensors) {
  TJ_ASSIGN_OR_RETURN(const int64_t declared_parts, file.Count("split.count", 0));
  if (declared_parts > 1 && declared_parts != parts) {
    return BadInput("it is one of ", declared_parts, " parts of a model; keep them all in one ",
                    "folder, under their names that end in -00001-of-0000N.gguf and so on");
  }
  TJ_ASSIGN_OR_RETURN(const int64_t declared, file.Count("split.tensors.count", tensors));
  if (declared_parts <= 1 || declared == tensors) return absl::OkStatus();
  return BadInput("its parts hold ", tensors, " tensors, but it declares ", declared,
                  "; download every part of one model again");
}

// llama.cpp knows the first files of GLM-4.7-Flash, which name no gating, by their sizes.
absl::StatusOr<bool> IsGlm47Flash(const GgufKeys& file, const GgufKeys& keys, int64_t layers) {
  const GgufValue* tokens = file.Find("tokenizer.ggml.tokens");
  TJ_ASSIGN_OR_RETURN(const int64_t words,
                      keys.Count("vocab_size", tokens ? tokens->length().value_or(0) : 0));
  TJ_ASSIGN_OR_RETURN(const int64_t drafting, keys.Count("nextn_predict_layers", 0));
  return words == 154880 && (layers - drafting == 47 || layers - drafting == 48);
}

absl::StatusOr<GgufGating> ReadGatingFunction(const GgufKeys& file, const GgufKeys& keys,
                                              const GgufConfig& config) {
  const GgufArchitecture& architecture = *config.architecture;
  if (!architecture.reads_gating) return architecture.gating;
  TJ_ASSIGN_OR_RETURN(const int64_t named, keys.Count("expert_gating_func", 0));
  if (named > static_cast<int64_t>(GgufGating::kSqrtSoftplus)) {
    return Refused("the expert_gating_func ", named, " is not read; write the graph by hand");
  }
  if (named != 0) return static_cast<GgufGating>(named);
  if (architecture.gating == GgufGating::kUnset) {
    return keys.Wrong("expert_gating_func", "is missing");
  }
  if (architecture.name != "deepseek2") return architecture.gating;
  TJ_ASSIGN_OR_RETURN(const bool is_glm, IsGlm47Flash(file, keys, config.layers));
  return is_glm ? GgufGating::kSigmoid : architecture.gating;
}

absl::StatusOr<Routing> ReadGgufRouting(const GgufKeys& keys, const GgufArchitecture& architecture,
                                        GgufGating gating, int64_t layer) {
  using enum GgufArchitecture::Renormalize;
  // llama.cpp ranks a group by its best two experts in every model.
  Routing routing = {.renormalize = architecture.renormalize == kAlways, .group_top = 2};
  TJ_ASSIGN_OR_RETURN(routing.k, keys.Count("expert_used_count", {}, layer));
  TJ_ASSIGN_OR_RETURN(routing.expert_groups, keys.Count("expert_group_count", 1));
  if (routing.expert_groups > 1) {
    TJ_ASSIGN_OR_RETURN(routing.top_groups, keys.Count("expert_group_used_count"));
  }
  if (architecture.renormalize == kByKey) {
    TJ_ASSIGN_OR_RETURN(routing.renormalize,
                        keys.Get<bool>("expert_weights_norm", "true or false", false));
  }
  if (architecture.reads_scale) {
    TJ_ASSIGN_OR_RETURN(routing.scale, keys.Get<double>("expert_weights_scale", "a float", 1));
    if (!std::isfinite(routing.scale)) return keys.Wrong("expert_weights_scale", "must be finite");
    if (routing.scale == 0) routing.scale = 1;  // To llama.cpp, 0 means no scale.
  }
  if (gating == GgufGating::kSigmoid) routing.score = "sigmoid";
  if (gating == GgufGating::kSqrtSoftplus) routing.score = "sqrt_softplus";
  if (gating != GgufGating::kSoftmaxOfChosen) return routing;
  routing.renormalize = true;
  // This gating adds a bias, and sums a group, on the logits. `route` does both on the scores.
  if (routing.expert_groups > 1 ||
      architecture.routing_bias != GgufArchitecture::RoutingBias::kNone) {
    return Refused("a softmax over the chosen experts is not read where groups or a bias may ",
                   "choose them; write the graph by hand");
  }
  return routing;
}

absl::StatusOr<int64_t> CheckedLayerIndex(const GgufKeys& keys, int64_t layers,
                                          std::optional<int64_t> layer) {
  if (layers < 1 || layers > kMaxGgufLayers) {
    return keys.Wrong("block_count", "must be from 1 to ", kMaxGgufLayers);
  }
  if (layer && *layer < layers) return *layer;
  return BadInput(layer ? absl::StrCat("there is no layer ", *layer)
                        : "the layers of a GGUF file may differ in type",
                  "; choose one from 0 to ", layers - 1, " with --layer");
}

}  // namespace

absl::StatusOr<GgufConfig> ReadGgufConfig(const GgufMetadata& metadata, int64_t parts,
                                          int64_t tensors, std::optional<int64_t> index) {
  const GgufKeys file(metadata, "");
  TJ_RETURN_IF_ERROR(CheckWholeModel(file, parts, tensors));
  if (!file.Find("general.architecture")) {
    return BadInput("it names no general.architecture, so it describes no model; write a graph, ",
                    "and give this file with --in");
  }
  GgufConfig config;
  MoeLayer& layer = config.layer;
  TJ_ASSIGN_OR_RETURN(layer.model_type, file.Get<std::string>("general.architecture", "a string"));
  const GgufKeys keys(metadata, layer.model_type + ".");
  TJ_ASSIGN_OR_RETURN(layer.experts, keys.Count("expert_count", 0));
  if (layer.experts == 0) {
    return BadInput("this ", QuoteJson(layer.model_type), " file declares no experts; give a ",
                    "mixture-of-experts model, or write a graph and give this file with --in");
  }
  TJ_ASSIGN_OR_RETURN(config.architecture, FindGgufArchitecture(layer.model_type));
  if (file.Find("prism.hadamard.version")) {
    return Refused("a Hadamard rotation is folded into its weights (prism.hadamard); use a file ",
                   "without one");
  }
  TJ_ASSIGN_OR_RETURN(config.layers, keys.Count("block_count"));
  TJ_ASSIGN_OR_RETURN(layer.index, CheckedLayerIndex(keys, config.layers, index));
  TJ_ASSIGN_OR_RETURN(config.leading_dense_layers, keys.Count("leading_dense_block_count", 0));
  TJ_ASSIGN_OR_RETURN(layer.hidden, keys.Count("embedding_length"));
  TJ_ASSIGN_OR_RETURN(const GgufGating gating, ReadGatingFunction(file, keys, config));
  TJ_ASSIGN_OR_RETURN(layer.routing,
                      ReadGgufRouting(keys, *config.architecture, gating, layer.index));
  layer.gating = config.architecture->is_gpt_oss ? ClampedSwiglu(7, 1.702) : "silu(g) * u";
  for (const char* key : {"expert_shared_count", "expert_shared_feed_forward_length"}) {
    TJ_ASSIGN_OR_RETURN(const int64_t count, keys.Count(key, 0, layer.index));
    config.declares_shared_expert |= count > 0;
  }
  return config;
}

}  // namespace tilejit::files
