#include "engine/compile/variants.h"

#include <algorithm>
#include <utility>

#include "engine/device/pending.h"
#include "ir/lower/attention.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

void InsertCapacity(Choice& choice) {
  const std::optional<ir::Capacity>& capacity = choice.primitives().capacity;
  if (!capacity) return;
  const int64_t most =
      std::max(choice.demand ? choice.demand->capacity : 0, OwnCapacity(*capacity, choice.symbols));
  choice.symbols.insert(choice.symbols.begin() + capacity->symbol, most);
}

void NoteBrokenGuard(Choice& choice) {
  const std::vector<ir::Guard>& guards = choice.primitives().guards;
  for (int i = 0; i < std::ssize(guards); ++i) {
    const int64_t value = guards[i].value.Evaluate(choice.symbols);
    if (!guards[i].HoldsFor(value)) choice.broken_guard = value < 0 ? -(i + 1) : i + 1;
  }
}

}  // namespace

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

Variants::Variants(const ir::Graph& graph, Runtime& runtime, Meters& meters)
    : graph_(graph), runtime_(runtime), meters_(meters), static_sizes_(graph.dim_names().size()) {}

Variants::~Variants() { runtime_.variant_cache.Forget(this); }

absl::Status Variants::Choose(const Operands& operands, Choice& choice, Dynamism most,
                              uint64_t changing) {
  // Sizes of 0 and 1 are the ones that break guards in valid calls: a sum is empty, or an axis
  // broadcasts. Compiling in only those leaves the other dimensions dynamic.
  using enum Dynamism;
  constexpr std::pair<Dynamism, int64_t> kAttempts[] = {
      {kChanging, 0}, {kChanging, 2}, {kDeclared, 0}, {kDeclared, 2}, {kNone, 0}};
  for (const auto& [dynamism, least_dynamic] : kAttempts) {
    if (dynamism < most) continue;
    // Adding a variant can show that a dimension counts keys, and so change the signature.
    for (std::optional<uint64_t> key_dims; key_dims != key_dims_.load();) {
      key_dims = key_dims_.load();
      const Signature signature = Sign(operands, dynamism, least_dynamic, changing, choice);
      choice.pin = Find(signature);
      if (choice.pin == nullptr) {
        TJ_ASSIGN_OR_RETURN(choice.pin, Add(signature));
      }
    }
    runtime_.variant_cache.MarkUsed(*choice.pin);
    if (!choice.variant().primitives) continue;
    InsertCapacity(choice);
    if (!ir::GuardsHold(choice.primitives(), choice.symbols)) {
      NoteBrokenGuard(choice);
      continue;
    }
    if (dynamism != most && !warned_of_static_.test_and_set()) {
      runtime_.log.Warn(
          "the graph needs the value of a dimension that is dynamic or keeps changing, so each "
          "such value is compiled by itself; keep that dimension to a few sizes");
    }
    return absl::OkStatus();
  }
  if (choice.variant().primitives && choice.primitives().capacity) {
    return BadInput("the ranks have too many tokens in all; split the call");
  }
  return Bug("a specialization with no dynamic dimension has a guard that fails");
}

bool Variants::KeepsStatic(int dim, int64_t size, bool changing) {
  const int64_t mark = changing ? -1 : size + 1;
  for (std::atomic<int64_t>& place : static_sizes_[dim]) {
    int64_t held = place.load();
    if (held == 0 && place.compare_exchange_strong(held, mark)) held = mark;
    if (held == mark && !changing) return true;
  }
  return false;
}

Variants::Signature Variants::Sign(const Operands& operands, Dynamism dynamism,
                                   int64_t least_dynamic, uint64_t changing, Choice& choice) {
  Signature signature;
  choice.symbols.clear();
  choice.adapted = false;
  for (int dim = 0; dim < static_sizes_.size(); ++dim) {
    const int64_t size = *operands.dims().value(dim);
    const bool declared = dynamism != Dynamism::kNone && graph_.is_dynamic(dim);
    const bool adapted = dynamism == Dynamism::kChanging && !declared &&
                         !KeepsStatic(dim, size, changing >> dim & 1);
    const bool dynamic = (declared || adapted) && size >= least_dynamic;
    const int busiest = choice.demand ? choice.demand->size_classes[dim] : 0;
    const int least_class = key_dims_ >> dim & 1 ? ir::kSizeClasses - 1 : busiest;
    signature.dims.push_back(
        {dynamic, dynamic ? std::max(ir::SizeClass(size), least_class) : size});
    if (dynamic) choice.symbols.push_back(size);
    choice.adapted |= adapted && dynamic;
  }
  for (const TensorLayout& layout : operands.layouts()) {
    const bool is_input = signature.inputs.size() < graph_.inputs().size();
    ir::Storage storage = layout.storage;
    if (choice.any_strides) storage.unit_axis = -1;
    (is_input ? signature.inputs : signature.outputs).push_back(storage);
    for (int axis = 0; axis < layout.rank; ++axis) {
      if (layout.storage.strided_axes >> axis & 1) choice.symbols.push_back(layout.strides[axis]);
    }
  }
  signature.outputs.resize(graph_.outputs().size());
  return signature;
}

void Variants::LearnKeyDims(const Signature& signature, const ir::PrimitiveGraph& primitives) {
  const std::vector<bool> of_keys = ir::SymbolsOfKeys(primitives);
  for (size_t dim = 0, symbol = 0; dim < signature.dims.size(); ++dim) {
    if (signature.dims[dim].dynamic && of_keys[symbol++]) key_dims_ |= uint64_t{1} << dim;
  }
}

Slot::Pin Variants::Find(const Signature& signature) {
  const uint64_t hash = signature.Hash();
  Slot::Pin found;
  buckets_[hash % buckets_.size()].Find([&](Slot& slot) {
    Slot::Pin pin = slot.TryPin(hash);
    if (pin && signature.Describes(slot.variant().specialization)) found = std::move(pin);
    return found != nullptr;
  });
  return found;
}

absl::StatusOr<Slot::Pin> Variants::Add(const Signature& signature) {
  const std::lock_guard lock(adding_);
  if (Slot::Pin known = Find(signature)) return known;

  auto variant = std::make_unique<Variant>();
  variant->specialization = signature.ToSpecialization();
  absl::StatusOr<ir::PrimitiveGraph> primitives = ir::Specialize(graph_, variant->specialization);
  if (primitives.ok()) {
    LearnKeyDims(signature, *primitives);
    variant->experts = meters_.ForExpertsOf(*primitives);
    variant->primitives = *std::move(primitives);
    if (runtime_.refusal.ok() && runtime_.compiler) {
      variant->code = runtime_.compiler->Find(graph_, variant->specialization);
    }
    if (runtime_.devices) {
      variant->origin = std::make_shared<Origin>(Origin{
          meters_.shared_from_this(), variant->experts, *variant->primitives, variant->code});
    }
  } else if (!signature.IsDynamic()) {
    return primitives.status();  // Only the error for actual sizes is fit to show.
  }
  const uint64_t hash = signature.Hash();
  AppendOnlyList<Slot>& bucket = buckets_[hash % buckets_.size()];
  Slot* empty = bucket.Find([](const Slot& slot) { return slot.IsEmpty(); });
  return runtime_.variant_cache.Admit(this, empty ? *empty : bucket.Add(), hash,
                                      std::move(variant));
}

}  // namespace tilejit::engine
