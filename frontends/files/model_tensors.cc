#include "frontends/files/model_tensors.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

#include "frontends/files/tensor_binder.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

// What comes before a layer's number: with a head or without, and in a multimodal model.
constexpr absl::string_view kLayerLists[] = {
    "model.layers.",
    "layers.",
    "backbone.layers.",
    "model.language_model.layers.",
    "language_model.layers.",
    "language_model.model.layers.",
    "language_model.model.blocks.",  // As transformers saves Kimi K2.5.
};
constexpr absl::string_view kAdapterRoot = "base_model.model.";

struct BlockPlace {
  std::string layer;  // "model.layers.3."
  absl::string_view block;
};

std::string LayerIn(absl::string_view list, const ModelConfig& config) {
  return absl::StrCat(list, config.layer.index, ".");
}

std::optional<BlockPlace> FindBlock(const TensorStore& store, const ModelConfig& config) {
  for (const absl::string_view list : kLayerLists) {
    for (const absl::string_view block : config.layout->block) {
      const std::string layer = LayerIn(list, config);
      if (!block.empty() && store.HasNameStartingWith(absl::StrCat(layer, block, "."))) {
        return BlockPlace{layer, block};
      }
    }
  }
  return std::nullopt;
}

// Gives each part of the block its tensors, by the names that the checkpoint uses.
class BlockBinder {
 public:
  BlockBinder(const ModelConfig& config, TensorStore* store, BlockPlace place,
              std::optional<ir::DType> forced)
      : config_(config),
        layout_(*config.layout),
        store_(store),
        place_(std::move(place)),
        dtype_(forced.value_or(config.dtype.value_or(ir::DType::kBF16))),
        tensors_(store, config.quantization, dtype_, forced) {}

  absl::StatusOr<MoeLayer> Bind() && {
    MoeLayer layer = config_.layer;
    BindRouting(layer);
    layer.routed = RoutedExperts();
    layer.shared = SharedExpert();
    if (layer.shared && !layout_.shared_router.empty()) {
      layer.shared_router = tensors_.TakeMatrix({.name = Whole(layout_.shared_router),
                                                 .shape = {1, layer.hidden},
                                                 .usually_plain = true});
    }
    if (const std::optional<int64_t> latent = config_.latent) {
      const bool has_bias = config_.dense_has_bias;
      layer.to_latent = tensors_.TakeMatrix(
          {Whole("*.fc1_latent_proj.weight"), {*latent, layer.hidden}, has_bias});
      layer.from_latent = tensors_.TakeMatrix(
          {Whole("*.fc2_latent_proj.weight"), {layer.hidden, *latent}, has_bias});
    }
    layer.output_norm = Vector(layout_.output_norm, layer.hidden);
    // With no dtype in the config, transformers goes by the weights.
    layer.dtype = dtype_;
    if (!config_.dtype && IsFloat(layer.routed.down.weight.dtype)) {
      layer.dtype = layer.routed.down.weight.dtype;
    }
    TJ_RETURN_IF_ERROR(tensors_.mismatch());
    if (store_ != nullptr) TJ_RETURN_IF_ERROR(CheckAllTaken());
    return layer;
  }

 private:
  std::string Whole(absl::string_view name) const {
    return place_.layer + absl::StrReplaceAll(name, {{"*", place_.block}});
  }
  bool Holds(absl::string_view name) const { return !name.empty() && tensors_.Holds(Whole(name)); }
  std::string Choose(const BlockLayout::Names& names) const {
    return Whole(names[!Holds(names[0]) && Holds(names[1])]);
  }

  // The first way to name an MLP's weights that the store bears out, if any.
  const BlockLayout::Mlp* Stored(absl::Span<const BlockLayout::Mlp> ways) const {
    const auto* found = std::ranges::find_if(ways, [&](const BlockLayout::Mlp& way) {
      return Holds(way.gate.empty() ? way.up : way.gate);
    });
    return found == ways.end() ? nullptr : found;
  }

  std::optional<LayerTensor> Vector(absl::string_view name, int64_t size) {
    return name.empty() ? std::nullopt : std::optional(tensors_.TakeFloat(Whole(name), {size}));
  }

  void BindRouting(MoeLayer& layer) {
    Routing& routing = layer.routing;
    layer.router = tensors_.TakeMatrix({.name = Choose(layout_.router),
                                        .shape = {layer.experts, layer.hidden},
                                        .has_bias = layout_.interleaved,
                                        .usually_plain = true});
    if (config_.has_routing_bias) {
      routing.bias = tensors_.Take(Choose(layout_.routing_bias), {layer.experts}, ir::DType::kF32);
    }
    if (config_.vocabulary) {
      const std::string table = Whole("*.gate.tid2eid");
      const std::optional<engine::TensorType> stored = tensors_.StoredType(table);
      const ir::DType ids =
          stored && stored->dtype == ir::DType::kI32 ? ir::DType::kI32 : ir::DType::kI64;
      routing.experts_of_token = tensors_.Take(table, {*config_.vocabulary, routing.k}, ids, ids);
    }
    routing.norm = Vector(layout_.router_norm, layer.hidden);
    routing.expert_scale = Vector(layout_.expert_scale, layer.experts);
  }

  // `like` has what the matrices share: any axis of experts as its shape, the bias and the order.
  GatedMlp Mlp(const BlockLayout::Mlp& names, const BlockLayout::Norms& norms, int64_t width,
               int64_t inner, const TensorBinder::Matrix& like) {
    const auto project = [&](absl::string_view name, int64_t n, int64_t k) {
      TensorBinder::Matrix matrix = like;
      matrix.name = Whole(name);
      matrix.shape.insert(matrix.shape.end(), {n, k});
      return tensors_.TakeMatrix(matrix);
    };
    using enum GatedMlp::GateUp;
    GatedMlp mlp = {.inner = inner, .layout = names.gate.empty() ? kNoGate : kSeparate};
    if (names.up.empty()) {
      mlp.layout = layout_.interleaved ? kInterleaved : kConcatenated;
      mlp.gate = project(names.gate, 2 * inner, width);
    } else {
      if (!names.gate.empty()) mlp.gate = project(names.gate, inner, width);
      mlp.up = project(names.up, inner, width);
    }
    mlp.down = project(names.down, width, inner);
    mlp.norm_before = Vector(norms.before, width);
    mlp.norm_after = Vector(norms.after, width);
    return mlp;
  }

  // Quantizers work on linear layers, so they save each expert's by itself.
  const BlockLayout::Mlp& ExpertNames() const {
    if (const BlockLayout::Mlp* stored = Stored(layout_.experts)) return *stored;
    for (const BlockLayout::Mlp& way : layout_.experts) {
      if (absl::StrContains(way.down, "{e}") && tensors_.IsDeclaredQuantized(Whole(way.down))) {
        return way;
      }
    }
    return layout_.experts[0];
  }

  bool AreTransposed(const BlockLayout::Mlp& names) {
    if (!layout_.transposed || !names.up.empty()) return false;
    const MoeLayer& layer = config_.layer;
    const auto gate_up = tensors_.StoredType(Whole(names.gate));
    const auto down = tensors_.StoredType(Whole(names.down));
    // transformers saves Qwen3-VL's either way round. One of the two is not square.
    return !gate_up || !down ||
           gate_up->shape != engine::Extents{layer.experts, 2 * layer.routed.inner, layer.hidden} ||
           down->shape != engine::Extents{layer.experts, layer.hidden, layer.routed.inner};
  }

  GatedMlp RoutedExperts() {
    const MoeLayer& layer = config_.layer;
    const BlockLayout::Mlp& names = ExpertNames();
    return Mlp(names, layout_.routed_norms, config_.latent.value_or(layer.hidden),
               layer.routed.inner,
               {.shape = {layer.experts},
                .has_bias = layout_.interleaved,
                .transposed = AreTransposed(names)});
  }

  // transformers keeps a shared expert of size 0, and still adds its last bias.
  std::optional<GatedMlp> SharedExpert() {
    const BlockLayout::Mlp* stored = Stored(layout_.shared);
    const std::optional<int64_t> inner = config_.shared_inner;
    if (!inner || (inner == 0 && !config_.dense_has_bias && stored == nullptr)) return std::nullopt;
    return Mlp(stored ? *stored : layout_.shared[0], layout_.shared_norms, config_.layer.hidden,
               *inner, {.has_bias = config_.dense_has_bias});
  }

  // The layer's modules that hold the block, in every list, so that an adapter's tensors count.
  std::set<std::string> BlockModules() const {
    std::set<absl::string_view> modules(layout_.block.begin(), layout_.block.end());
    modules.erase("");
    for (const absl::string_view name : tensors_.taken()) {
      const absl::string_view rest = name.substr(place_.layer.size());
      modules.insert(rest.substr(0, rest.find('.')));
    }
    std::set<std::string> prefixes;
    for (const absl::string_view list : kLayerLists) {
      for (const absl::string_view module : modules) {
        prefixes.insert(absl::StrCat(LayerIn(list, config_), module, "."));
      }
    }
    return prefixes;
  }

  absl::Status CheckAllTaken() const {
    const std::set<std::string> modules = BlockModules();
    std::vector<absl::string_view> unused = store_->Names();
    std::erase_if(unused, [&](absl::string_view name) {
      const auto is_in = [&](const std::string& module) {
        return absl::StartsWith(absl::StripPrefix(name, kAdapterRoot), module);
      };
      return std::ranges::none_of(modules, is_in) || tensors_.taken().contains(std::string(name));
    });
    const absl::Status& missing = tensors_.missing();
    if (!unused.empty()) {
      return BadInput(
          "the layer that it describes does not use the checkpoint's '", unused[0], "'",
          unused.size() > 1 ? absl::StrCat(" and ", unused.size() - 1, " more") : "",
          missing.ok() ? "" : ", and ", missing.message(),
          "; use the config.json that came with these weights, merge any adapter, or write the ",
          "graph by hand");
    }
    if (missing.ok()) return missing;
    return BadInput(missing.message(), "; check that no shard is missing, and that this ",
                    "config.json came with these weights");
  }

  const ModelConfig& config_;
  const BlockLayout& layout_;
  const TensorStore* store_;  // Null if its tensors are not this layer's.
  const BlockPlace place_;
  const ir::DType dtype_;
  TensorBinder tensors_;
};

}  // namespace

bool HoldsLayer(const TensorStore& store, const ModelConfig& config) {
  return FindBlock(store, config).has_value();
}

absl::StatusOr<MoeLayer> BindLayerTensors(const ModelConfig& config, TensorStore& store,
                                          std::optional<ir::DType> forced) {
  const std::optional<BlockPlace> found = FindBlock(store, config);
  const BlockPlace published = {LayerIn(absl::StrCat(config.root, "layers."), config),
                                config.layout->block[0]};
  TensorStore* checked = found && !config.is_for_other_files ? &store : nullptr;
  return BlockBinder(config, checked, found.value_or(published), forced).Bind();
}

}  // namespace tilejit::files
