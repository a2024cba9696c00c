#include "frontends/files/expert_layers.h"

#include <algorithm>
#include <string>
#include <vector>

#include "ir/support/status.h"

namespace tilejit::files {
namespace {

enum class LayerKind : uint8_t { kDense, kRouted, kRoutedByToken };

LayerKind RoutedIf(bool has_experts) {
  return has_experts ? LayerKind::kRouted : LayerKind::kDense;
}

LayerKind KindNamed(const std::string& type) {
  if (type == "hash_moe") return LayerKind::kRoutedByToken;
  return RoutedIf(type == "moe" || type == "sparse");
}

std::vector<LayerKind> KindsByRule(const Settings& settings, int64_t count, int64_t dense_layers) {
  const auto whole_or = [&](std::initializer_list<const char*> keys, int64_t absent) {
    const std::string key = settings.FirstOf(keys);
    return settings.Has(key) ? settings.Whole(key, std::min<int64_t>(absent, 1)) : absent;
  };
  const int64_t first =
      std::max(whole_or({"first_k_dense_replace", "num_dense_layers"}, 0), dense_layers);
  const int64_t step = whole_or({"decoder_sparse_step", "interleave_moe_layer_step"}, 1);
  const int64_t by_token = whole_or({"num_hash_layers"}, 0);
  std::vector<LayerKind> kinds;
  for (int64_t index = 0; index < count; ++index) {
    kinds.push_back(index < by_token ? LayerKind::kRoutedByToken
                                     : RoutedIf(index >= first && (index + 1) % step == 0));
  }
  for (const int64_t index : settings.Wholes("mlp_only_layers")) {
    if (index < count) kinds[index] = LayerKind::kDense;
  }
  return kinds;
}

std::vector<LayerKind> ReadLayerKinds(const Settings& settings, int64_t dense_layers) {
  std::vector<LayerKind> kinds;
  const auto add = [&](const auto& entries, auto kind) {
    std::ranges::transform(entries, std::back_inserter(kinds), kind);
  };
  // Nemotron-H has no other count of its layers.
  if (settings.Gives("layers_block_type")) {
    add(settings.Words("layers_block_type"), KindNamed);
    return kinds;
  }
  if (settings.Has("hybrid_override_pattern")) {
    add(settings.Word("hybrid_override_pattern"), [](char kind) { return RoutedIf(kind == 'E'); });
    return kinds;
  }
  const int64_t count = settings.Whole("num_hidden_layers");
  if (settings.Gives("mlp_layer_types")) {
    add(settings.Words("mlp_layer_types"), KindNamed);
  } else if (settings.Gives("moe_layer_freq")) {
    add(settings.Wholes("moe_layer_freq"), RoutedIf);
  } else if (settings.Object("moe_layers").tree().is_array()) {
    kinds.resize(count);
    for (const int64_t index : settings.Wholes("moe_layers")) {
      if (index < count) kinds[index] = LayerKind::kRouted;
    }
  } else if (!settings.Has("enable_moe_block") || settings.Flag("enable_moe_block")) {
    kinds = KindsByRule(settings, count, dense_layers);
  }
  kinds.resize(count);
  return kinds;
}

}  // namespace

absl::StatusOr<ExpertLayer> ChooseExpertLayer(const Settings& settings, int64_t dense_layers,
                                              std::optional<int64_t> wanted) {
  const std::vector<LayerKind> kinds = ReadLayerKinds(settings, dense_layers);
  const int64_t count = std::ssize(kinds);
  if (wanted && *wanted >= count) {
    return BadInput("there is no layer ", *wanted, "; choose one from 0 to ", count - 1);
  }
  for (int64_t index = wanted.value_or(0); index < count; ++index) {
    if (kinds[index] == LayerKind::kDense) continue;
    if (index == wanted.value_or(index)) {
      return ExpertLayer{index, kinds[index] == LayerKind::kRoutedByToken};
    }
    return BadInput("layer ", *wanted, " has no experts; the next that has is ", index);
  }
  return BadInput("no layer from ", wanted.value_or(0), " on has experts");
}

}  // namespace tilejit::files
