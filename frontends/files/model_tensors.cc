#include "frontends/files/model_tensors.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"

#include "ir/support/status.h"
#include "ir/types/dim.h"

namespace tilejit::files {
namespace {

// How transformers' own modules hold the experts of every family.
constexpr ModelFamily::Experts kFusedExperts = {"experts.gate_up_proj", "", "experts.down_proj"};
constexpr int64_t kMxBlockValues = 32;

// "layers.3.mlp.", for each name of the block.
std::vector<std::string> BlockNames(const ModelConfig& config) {
  std::vector<std::string> names;
  for (absl::string_view block : config.family->block) {
    if (!block.empty())
      names.push_back(absl::StrCat("layers.", config.layer.index, ".", block, "."));
  }
  return names;
}

// A checkpoint of the bare model, with no head, lacks "model.".
std::optional<std::string> FindBlockPrefix(const TensorStore& store, const ModelConfig& config) {
  for (const char* model : {"model.", ""}) {
    for (const std::string& block : BlockNames(config)) {
      if (store.HasNameStartingWith(model + block)) return model + block;
    }
  }
  return std::nullopt;
}

// Looks up each tensor that the config calls for, and keeps the first mismatch.
class TensorBinder {
 public:
  TensorBinder(const ModelConfig& config, TensorStore& store, std::optional<ir::DType> forced)
      : config_(config),
        family_(*config.family),
        store_(store),
        forced_(forced),
        method_(forced ? Method::kNone : config.quantization.method),
        dtype_(forced.value_or(config.dtype.value_or(ir::DType::kBF16))) {
    const std::optional<std::string> prefix = FindBlockPrefix(store, config);
    prefix_ = prefix.value_or("model." + BlockNames(config)[0]);
    // An unquantized graph for a quantized checkpoint is meant for other files.
    checks_store_ = prefix && method_ == config.quantization.method;
  }

  absl::StatusOr<MoeLayer> Bind() && {
    MoeLayer layer = config_.layer;
    const auto router = family_.router[!family_.router[1].empty() && Holds(family_.router[1])];
    layer.router = Linear(router, {layer.experts, layer.hidden}, family_.interleaved, kPlain);
    if (!family_.routing_bias.empty()) {
      layer.routing.bias = Take(family_.routing_bias, {layer.experts}, ir::DType::kF32);
    }
    layer.routed = RoutedExperts();
    layer.shared = SharedExpert();
    if (layer.shared && !family_.shared_router.empty()) {
      layer.shared_router = Linear(family_.shared_router, {1, layer.hidden}, false, kPlain);
    }
    // With no dtype in the config, transformers goes by the weights.
    layer.dtype = dtype_;
    if (!config_.dtype && IsFloat(layer.routed.down.weight.dtype)) {
      layer.dtype = layer.routed.down.weight.dtype;
    }
    if (checks_store_) CheckAllTaken();
    TJ_RETURN_IF_ERROR(mismatch_);
    return layer;
  }

 private:
  using Method = Quantization::Method;
  enum Usually : uint8_t { kPlain, kQuantized };

  bool Holds(absl::string_view name) const {
    return store_.Has(ExpertName(absl::StrCat(prefix_, name), 0));
  }

  // The tensor's type in the store, where `codes` is the one quantized type that it may have.
  std::optional<ir::DType> StoredType(const std::string& name, const engine::Extents& shape,
                                      ir::DType usual, std::optional<ir::DType> codes) {
    if (!store_.Has(name) && store_.holds_checkpoint()) {
      missing_.Update(BadInput("it calls for the tensor '", name, "', which the checkpoint lacks"));
    }
    if (!store_.IsReadable(name)) return std::nullopt;
    const auto found = store_.Find(
        {.name = name, .dtype = codes.value_or(usual), .shape = {shape.begin(), shape.end()}});
    mismatch_.Update(found.status());
    if (!found.ok()) return std::nullopt;
    const auto& [tensor, origin] = **found;
    const std::string stored = absl::StrCat(origin, " is ", Describe(tensor.dtype, tensor.shape));
    if (!IsFloat(tensor.dtype) && tensor.dtype != codes) {
      mismatch_.Update(Refused(stored, ", which is neither a float nor, with its scales, of the ",
                               "declared quantization; use the config.json that came with it"));
    } else if (tensor.shape != shape) {
      mismatch_.Update(BadInput(stored, ", but its settings, or their defaults, call for ",
                                engine::ToString(shape), "; correct the sizes"));
    }
    return tensor.dtype;
  }

  LayerTensor Take(absl::string_view name, const engine::Extents& shape, ir::DType usual,
                   std::optional<ir::DType> codes = std::nullopt) {
    LayerTensor tensor = {absl::StrCat(prefix_, name), usual, shape};
    const bool by_expert = ExpertName(name, 0) != name;
    const engine::Extents part(shape.begin() + by_expert, shape.end());
    const int64_t parts = !checks_store_ ? 0 : by_expert ? shape[0] : 1;
    for (int64_t e = 0; e < parts && mismatch_.ok() && e < kMaxStoredTensors; ++e) {
      const std::string stored = ExpertName(tensor.source, e);
      if (store_.Has(stored)) taken_.insert(stored);
      tensor.dtype = StoredType(stored, part, usual, codes).value_or(tensor.dtype);
    }
    return tensor;
  }

  // Likewise, for a float that `forced_` applies to.
  LayerTensor TakeFloat(absl::string_view name, const engine::Extents& shape) {
    LayerTensor tensor = Take(name, shape, dtype_);
    tensor.dtype = forced_.value_or(tensor.dtype);
    return tensor;
  }

  LayerTensor Bias(absl::string_view weight, engine::Extents shape) {
    shape.pop_back();
    const bool is_module = absl::ConsumeSuffix(&weight, ".weight");
    return TakeFloat(absl::StrCat(weight, is_module ? ".bias" : "_bias"), shape);
  }

  // With no tensor to go by, the config's list of exceptions decides.
  bool IsQuantized(absl::string_view weight, absl::string_view mark, Usually usually) const {
    if (checks_store_ && Holds(absl::StrCat(weight, mark))) return true;
    if (checks_store_ && Holds(weight)) return false;
    const std::string dotted = ExpertName(absl::StrCat(".", prefix_, weight, "."), 0);
    return usually == kQuantized &&
           std::ranges::none_of(config_.quantization.unquantized, [&](const std::string& module) {
             return fnmatch(absl::StrCat("*.", module, ".*").c_str(), dotted.c_str(), 0) == 0;
           });
  }

  // `shape` is [.., N, K].
  Projection Linear(absl::string_view name, engine::Extents shape, bool has_bias, Usually usually) {
    Projection projection;
    if (has_bias) projection.bias = Bias(name, shape);
    if (method_ != Method::kBlockFp8 || !IsQuantized(name, "_scale_inv", usually)) {
      projection.weight = TakeFloat(name, shape);
      return projection;
    }
    projection.weight = Take(name, shape, ir::DType::kE4M3, ir::DType::kE4M3);
    if (IsFloat(projection.weight.dtype)) {
      mismatch_.Update(
          BadInput("'", projection.weight.source, "' has FP8 scales, but is stored as ",
                   Name(projection.weight.dtype), "; remove them if they were applied"));
    }
    projection.scale_block = config_.quantization.block;
    shape.end()[-2] = ir::CeilDiv(shape.end()[-2], projection.scale_block[0]);
    shape.end()[-1] = ir::CeilDiv(shape.end()[-1], projection.scale_block[1]);
    projection.scale =
        Take(absl::StrCat(name, "_scale_inv"), shape, ir::DType::kF32, ir::DType::kE8M0);
    return projection;
  }

  // gpt-oss's MXFP4 matrices are [N, K], and its float ones [K, N].
  Projection InterleavedLinear(absl::string_view name, engine::Extents shape) {
    Projection projection = {.bias = Bias(name, shape)};
    if (forced_ || !IsQuantized(name, "_blocks", method_ == Method::kMxfp4 ? kQuantized : kPlain)) {
      std::swap(shape[1], shape[2]);
      projection.weight = TakeFloat(name, shape);
      projection.transposed = true;
      return projection;
    }
    using enum ir::DType;
    projection.weight = Take(absl::StrCat(name, "_blocks"), shape, kE2M1, kE2M1);
    projection.scale_block = {1, kMxBlockValues};
    shape[2] /= kMxBlockValues;
    projection.scale = Take(absl::StrCat(name, "_scales"), shape, kE8M0, kE8M0);
    return projection;
  }

  GatedMlp RoutedExperts() {
    const ModelFamily::Experts& names = Holds(kFusedExperts.down) ? kFusedExperts : family_.experts;
    const auto project = [&](absl::string_view name, int64_t n, int64_t k) {
      const engine::Extents shape = {config_.layer.experts, n, k};
      return family_.interleaved ? InterleavedLinear(name, shape)
                                 : Linear(name, shape, /*has_bias=*/false, kQuantized);
    };
    GatedMlp mlp = config_.layer.routed;
    const int64_t hidden = config_.layer.hidden;
    if (names.up.empty()) {
      using enum GatedMlp::GateUp;
      mlp.layout = family_.interleaved ? kInterleaved : kConcatenated;
      mlp.gate = project(names.gate, 2 * mlp.inner, hidden);
    } else {
      mlp.gate = project(names.gate, mlp.inner, hidden);
      mlp.up = project(names.up, mlp.inner, hidden);
    }
    mlp.down = project(names.down, hidden, mlp.inner);
    return mlp;
  }

  // transformers keeps a shared expert of size 0, and still adds its last bias.
  std::optional<GatedMlp> SharedExpert() {
    const auto weight = [&](const char* name) { return absl::StrCat(family_.shared, name); };
    const int64_t inner = config_.shared_inner;
    const int64_t hidden = config_.layer.hidden;
    const bool has_bias = config_.shared_has_bias;
    if (inner == 0 && !has_bias && !Holds(weight(".down_proj.weight"))) return std::nullopt;
    return GatedMlp{
        .inner = inner,
        .gate = Linear(weight(".gate_proj.weight"), {inner, hidden}, has_bias, kQuantized),
        .up = Linear(weight(".up_proj.weight"), {inner, hidden}, has_bias, kQuantized),
        .down = Linear(weight(".down_proj.weight"), {hidden, inner}, has_bias, kQuantized)};
  }

  // Any prefix counts, so that an adapter's tensors do too.
  void CheckAllTaken() {
    const std::vector<std::string> blocks = BlockNames(config_);
    std::vector<absl::string_view> unused = store_.Names();
    std::erase_if(unused, [&](absl::string_view name) {
      const auto is_in = [&](const std::string& block) {
        return absl::StartsWith(name, block) || absl::StrContains(name, "." + block);
      };
      return std::ranges::none_of(blocks, is_in) || taken_.contains(std::string(name));
    });
    if (!unused.empty()) {
      mismatch_.Update(BadInput(
          "the layer that it describes does not use the checkpoint's '", unused[0], "'",
          unused.size() > 1 ? absl::StrCat(" and ", unused.size() - 1, " more") : "",
          missing_.ok() ? "" : ", and ", missing_.message(),
          "; use the config.json that came with these weights, merge any adapter, or write the ",
          "graph by hand"));
    } else if (!missing_.ok()) {
      mismatch_.Update(BadInput(missing_.message(), "; check that no shard is missing, and that ",
                                "this config.json came with these weights"));
    }
  }

  const ModelConfig& config_;
  const ModelFamily& family_;
  TensorStore& store_;
  const std::optional<ir::DType> forced_;
  const Method method_;
  const ir::DType dtype_;
  std::string prefix_;  // Of the block's tensors.
  bool checks_store_;
  std::set<std::string> taken_;
  absl::Status mismatch_;
  absl::Status missing_;  // Reported last: a tensor under another name explains it better.
};

}  // namespace

bool HoldsLayer(const TensorStore& store, const ModelConfig& config) {
  return FindBlockPrefix(store, config).has_value();
}

absl::StatusOr<MoeLayer> BindLayerTensors(const ModelConfig& config, TensorStore& store,
                                          std::optional<ir::DType> forced) {
  return TensorBinder(config, store, forced).Bind();
}

}  // namespace tilejit::files
