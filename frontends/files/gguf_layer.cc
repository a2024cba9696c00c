#include "frontends/files/gguf_layer.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"

#include "frontends/files/gguf.h"
#include "frontends/files/gguf_config.h"
#include "frontends/files/tensor_store.h"
#include "ir/support/status.h"
#include "ir/types/dim.h"

namespace tilejit::files {
namespace {

std::string GgufLayerPrefix(int64_t index) { return absl::StrCat("blk.", index, "."); }

absl::Status CheckHasExperts(const GgufConfig& config, const TensorStore& store) {
  const int64_t wanted = config.layer.index;
  for (int64_t index = std::max(wanted, config.leading_dense_layers); index < config.layers;
       ++index) {
    const std::string prefix = GgufLayerPrefix(index);
    if (!store.Has(prefix + "ffn_gate_inp.weight") && !store.Has(prefix + "ffn_down_exps.weight")) {
      continue;
    }
    if (index == wanted) return absl::OkStatus();
    return BadInput("layer ", wanted, " has no experts; the next that has is ", index);
  }
  return BadInput("no layer from ", wanted, " on has experts; choose an earlier one");
}

// Looks up each tensor that the architecture calls for, and keeps the first mismatch.
class GgufBinder {
 public:
  GgufBinder(const GgufConfig& config, TensorStore& store, std::optional<ir::DType> forced)
      : config_(config),
        architecture_(*config.architecture),
        store_(store),
        forced_(forced),
        prefix_(GgufLayerPrefix(config.layer.index)) {}

  absl::StatusOr<MoeLayer> Bind() && {
    using Shared = GgufArchitecture::Shared;
    using RoutingBias = GgufArchitecture::RoutingBias;
    MoeLayer layer = config_.layer;
    layer.dtype = forced_.value_or(ir::DType::kF32);
    layer.router = Linear("ffn_gate_inp", {layer.experts, layer.hidden});
    if (architecture_.routing_bias == RoutingBias::kRequired ||
        (architecture_.routing_bias == RoutingBias::kOptional && Holds("exp_probs_b.bias"))) {
      layer.routing.bias = Take("exp_probs_b.bias", {layer.experts});
    }
    // The first files of Mixtral have a tensor for each expert.
    layer.routed = Mlp(Holds("ffn_down.0.weight") ? ".{e}" : "_exps", {layer.experts});
    if (architecture_.shared == Shared::kGated) {
      layer.shared_router = Linear("ffn_gate_inp_shexp", {1, layer.hidden});
    }
    if (architecture_.shared != Shared::kNone &&
        (layer.shared_router || config_.declares_shared_expert || Holds("ffn_down_shexp.weight"))) {
      layer.shared = Mlp("_shexp", {});
    }
    CheckAllTaken();
    TJ_RETURN_IF_ERROR(mismatch_);
    return layer;
  }

 private:
  bool Holds(const std::string& name) const { return store_.Has(prefix_ + name); }

  std::optional<TensorStore::Found> Find(const std::string& name, const engine::Extents& shape) {
    const std::string source = prefix_ + name;
    const auto found = store_.Find({.name = source,
                                    .dtype = ir::DType::kF32,
                                    .shape = {shape.begin(), shape.end()},
                                    .source = source});
    mismatch_.Update(found.status());
    if (found.ok() && *found) return *found;
    mismatch_.Update(BadInput("it lacks the tensor '", ExpertName(source, 0), "', which this ",
                              architecture_.name, " layer needs; convert the model again"));
    return std::nullopt;
  }

  LayerTensor Take(const std::string& name, const engine::Extents& shape) {
    LayerTensor tensor = {prefix_ + name, ir::DType::kF32, shape};
    const std::optional<TensorStore::Found> found = Find(name, shape);
    if (!found) return tensor;
    tensor.dtype = found->tensor.dtype;
    const std::string stored =
        absl::StrCat(found->origin, " is ", Describe(tensor.dtype, found->tensor.shape));
    if (found->tensor.shape != shape) {
      mismatch_.Update(BadInput(stored, ", but the metadata and the other tensors call for ",
                                engine::ToString(shape), "; convert the model again"));
    } else if (!IsFloat(tensor.dtype) && !(IsQuantized(tensor.dtype) && name.ends_with("weight"))) {
      mismatch_.Update(Refused(stored, "; use a file that has it as floats"));
    } else {
      for (int64_t e = 0; e < (found->tensor.sliced ? shape[0] : 1); ++e) {
        taken_.insert(ExpertName(tensor.source, e));
      }
    }
    return tensor;
  }

  // `shape` is [.., N, K].
  Projection Linear(const std::string& name, engine::Extents shape) {
    Projection projection = {.weight = Take(name + ".weight", shape)};
    shape.pop_back();
    if (architecture_.is_gpt_oss) projection.bias = Take(name + ".bias", shape);
    if (Holds(name + ".scale")) {
      projection.tensor_scale = Take(name + ".scale", {shape.size() == 2 ? shape[0] : 1});
    }
    // NVFP4's scale for quantizing the input, which this graph leaves as it is.
    taken_.insert(prefix_ + name + ".input_scale");
    if (forced_) {
      projection.weight.dtype = *forced_;
      if (projection.bias) projection.bias->dtype = *forced_;
      projection.tensor_scale.reset();
    }
    return projection;
  }

  // `experts` is the leading axis of the weights, if they have one.
  GatedMlp Mlp(const std::string& suffix, const engine::Extents& experts) {
    const auto shape = [&](int64_t n, int64_t k) {
      engine::Extents extents = experts;
      extents.insert(extents.end(), {n, k});
      return extents;
    };
    const int64_t hidden = config_.layer.hidden;
    GatedMlp mlp;
    // Architectures differ in which key gives this size, and the tensors must agree anyway.
    if (const auto down = Find("ffn_down" + suffix + ".weight", shape(hidden, 1))) {
      mlp.inner = down->tensor.shape.back();
    }
    if (Holds("ffn_gate_up" + suffix + ".weight")) {
      mlp.layout = GatedMlp::GateUp::kConcatenated;
      mlp.gate =
          Linear("ffn_gate_up" + suffix, shape(ir::SaturatingMultiply(2, mlp.inner), hidden));
    } else {
      mlp.gate = Linear("ffn_gate" + suffix, shape(mlp.inner, hidden));
      mlp.up = Linear("ffn_up" + suffix, shape(mlp.inner, hidden));
    }
    mlp.down = Linear("ffn_down" + suffix, shape(hidden, mlp.inner));
    return mlp;
  }

  // The norm comes before the block, and is no part of it.
  void CheckAllTaken() {
    for (const absl::string_view name : store_.Names()) {
      const auto starts = [&](const char* text) { return absl::StartsWith(name, prefix_ + text); };
      if (!(starts("ffn_") || starts("exp_probs_b")) || starts("ffn_norm.") ||
          taken_.contains(std::string(name))) {
        continue;
      }
      mismatch_.Update(Refused("the ", architecture_.name, " layer that we know does not use its '",
                               absl::CHexEscape(name.substr(0, 200)),
                               "'; write the graph by hand, and give this file with --in"));
    }
  }

  const GgufConfig& config_;
  const GgufArchitecture& architecture_;
  TensorStore& store_;
  const std::optional<ir::DType> forced_;
  const std::string prefix_;  // Of the layer's tensors.
  std::set<std::string> taken_;
  absl::Status mismatch_;
};

absl::StatusOr<MoeLayer> BindGgufLayer(const GgufMetadata& metadata, int64_t parts,
                                       TensorStore& store, const LayerChoice& choice) {
  TJ_ASSIGN_OR_RETURN(const GgufConfig config,
                      ReadGgufConfig(metadata, parts, store.Names().size(), choice.index));
  TJ_RETURN_IF_ERROR(CheckHasExperts(config, store));
  return GgufBinder(config, store, choice.dtype).Bind();
}

}  // namespace

bool NamesGguf(const std::string& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return false;
  if (absl::EndsWithIgnoreCase(path, ".gguf")) return true;
  if (!std::filesystem::is_regular_file(path, error)) return false;  // A pipe is read only once.
  std::string start(kGgufMagic.size() + 4, ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  // The version has zero bytes, which no text has.
  return absl::StartsWith(start, kGgufMagic) && absl::StrContains(start, '\0');
}

absl::StatusOr<MoeLayer> ReadGgufLayer(const std::string& path, const LayerChoice& choice) {
  TJ_ASSIGN_OR_RETURN(const std::vector<std::string> parts, ListGgufParts(path));
  if (std::error_code error; std::filesystem::is_other(path, error)) {
    return BadInput(path, ": a model cannot come through a pipe; save it as a file");
  }
  TJ_ASSIGN_OR_RETURN(const MappedFile first, MapFile(parts[0]));
  TJ_ASSIGN_OR_RETURN(const GgufMetadata metadata, ReadGgufMetadata(first));
  TensorStore store;
  TJ_RETURN_IF_ERROR(store.Add(path).status());
  absl::StatusOr<MoeLayer> layer = BindGgufLayer(metadata, std::ssize(parts), store, choice);
  TJ_RETURN_IF_ERROR(Prefixed(layer.status(), path, ": "));
  return layer;
}

}  // namespace tilejit::files
