#include "engine/variants.h"

#include <algorithm>
#include <utility>

#include "ir/status.h"

namespace tilejit::engine {

// An ir::Specialization that lives on the stack.
struct Variants::Signature {
  bool IsDynamic() const { return std::ranges::any_of(dims, &ir::DimBinding::dynamic); }

  bool Describes(const ir::Specialization& other) const {
    return std::ranges::equal(dims, other.dims) && std::ranges::equal(inputs, other.inputs) &&
           std::ranges::equal(outputs, other.outputs);
  }

  // Variants that differ only in storage are few, and share a bucket.
  uint64_t Hash() const {
    uint64_t hash = 0;
    for (const ir::DimBinding& dim : dims) hash = (hash ^ dim.value) * 0x9E3779B97F4A7C15;
    return hash >> 32;
  }

  ir::Specialization ToSpecialization() const {
    return {.dims = {dims.begin(), dims.end()},
            .inputs = {inputs.begin(), inputs.end()},
            .outputs = {outputs.begin(), outputs.end()}};
  }

  absl::InlinedVector<ir::DimBinding, 16> dims;
  absl::InlinedVector<ir::Storage, kInlineTensors> inputs;
  absl::InlinedVector<ir::Storage, kInlineTensors> outputs;
};

Variants::Variants(const ir::Graph& graph, const LogCallback& log)
    : graph_(graph), log_(log), static_sizes_(graph.dim_names().size()) {}

absl::StatusOr<Choice> Variants::Choose(const Operands& operands, Dynamism most) {
  for (Dynamism dynamism : {Dynamism::kChanging, Dynamism::kDeclared, Dynamism::kNone}) {
    if (dynamism < most) continue;
    Choice choice;
    TJ_ASSIGN_OR_RETURN(choice.variant, FindOrAdd(Sign(operands, dynamism, choice)));
    if (!choice.variant->primitives || !ir::GuardsHold(choice.primitives(), choice.symbols)) {
      continue;
    }
    if (dynamism != most && !warned_of_static_.test_and_set()) {
      log_(LogLevel::kWarning,
           "the graph needs the value of a dimension that is dynamic or keeps changing, so each "
           "such value is compiled by itself; keep that dimension to a few sizes");
    }
    return choice;
  }
  return Bug("a specialization with no dynamic dimension has a guard that fails");
}

bool Variants::KeepsStatic(int dim, int64_t size) {
  for (std::atomic<int64_t>& place : static_sizes_[dim]) {
    int64_t held = place.load();
    if (held == 0 && place.compare_exchange_strong(held, size + 1)) return true;
    if (held == size + 1) return true;
  }
  return false;
}

Variants::Signature Variants::Sign(const Operands& operands, Dynamism dynamism, Choice& choice) {
  Signature signature;
  for (int dim = 0; dim < static_sizes_.size(); ++dim) {
    const int64_t size = *operands.dims().value(dim);
    const bool declared = dynamism != Dynamism::kNone && graph_.is_dynamic(dim);
    const bool adapted = dynamism == Dynamism::kChanging && !declared && !KeepsStatic(dim, size);
    const bool dynamic = declared || adapted;
    signature.dims.push_back({.dynamic = dynamic, .value = dynamic ? ir::SizeClass(size) : size});
    if (dynamic) choice.symbols.push_back(size);
    choice.adapted |= adapted;
  }
  for (const Layout& layout : operands.layouts()) {
    const bool is_input = signature.inputs.size() < graph_.inputs().size();
    (is_input ? signature.inputs : signature.outputs).push_back(layout.storage);
    for (int axis = 0; axis < layout.rank; ++axis) {
      if (layout.storage.strided_axes >> axis & 1) choice.symbols.push_back(layout.strides[axis]);
    }
  }
  signature.outputs.resize(graph_.outputs().size());
  return signature;
}

absl::StatusOr<Variant*> Variants::FindOrAdd(const Signature& signature) {
  AppendOnlyList<Variant>& bucket = buckets_[signature.Hash() % buckets_.size()];
  const auto matches = [&](const Variant& variant) {
    return signature.Describes(variant.specialization);
  };
  if (Variant* known = bucket.Find(matches)) return known;

  const std::lock_guard lock(adding_);
  if (Variant* known = bucket.Find(matches)) return known;
  ir::Specialization specialization = signature.ToSpecialization();
  absl::StatusOr<ir::PrimitiveGraph> primitives = ir::Specialize(graph_, specialization);
  if (primitives.ok()) return &bucket.Add(std::move(specialization), *std::move(primitives));
  // Only the error for actual sizes is fit to show.
  if (!signature.IsDynamic()) return primitives.status();
  return &bucket.Add(std::move(specialization), std::nullopt);
}

}  // namespace tilejit::engine
