#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "engine/call/operands.h"
#include "engine/compile/variant_cache.h"
#include "engine/ranks/terms.h"
#include "engine/runtime.h"
#include "engine/threads/append_only_list.h"
#include "engine/threads/fork_safety.h"
#include "ir/graph/specialize.h"

namespace tilejit::engine {

// A variant that serves a call, and the values of its symbols in that call. The variant and its
// code stay in memory for as long as this does.
struct Choice {
  Variant& variant() const { return pin->variant(); }
  const ir::PrimitiveGraph& primitives() const { return *variant().primitives; }

  Slot::Pin pin;
  absl::InlinedVector<int64_t, 32> symbols;
  bool adapted = false;  // A dimension is dynamic only because it keeps changing.
  // For warming up, which learns from it why a call was invalid: the last guard that failed,
  // counted from 1, and negative if its value was.
  int broken_guard = 0;
  // If set beforehand, the choice is for the busiest of several ranks.
  const Demand* demand = nullptr;
  // If set beforehand, the choice relies on no unit axis, and so serves any strides of the pattern.
  bool any_strides = false;
};

// The dimensions that may be dynamic, from the most to the fewest.
enum class Dynamism : uint8_t { kChanging, kDeclared, kNone };

// The variants of one graph. Choosing one that is cached takes no lock and allocates nothing.
class Variants {
 public:
  // The first sizes of a dimension are compiled in, and stay so. It is dynamic at any other size.
  static constexpr int kStaticSizes = 3;

  // All three arguments must outlive this.
  Variants(const ir::Graph& graph, Runtime& runtime, Meters& meters);
  ~Variants();

  // The most dynamic variant, from `most` down, that is right for the call. Each bit of `changing`
  // is a dimension known to keep changing: it is dynamic now, and at every new size from now on.
  absl::Status Choose(const Operands& operands, Choice& choice, Dynamism most = Dynamism::kChanging,
                      uint64_t changing = 0);

  // Whether a variant has shown that the dimension counts only attention's keys.
  bool CountsKeys(int dim) const { return (key_dims_ >> dim & 1) != 0; }

 private:
  struct Signature;
  using StaticSizes = std::array<std::atomic<int64_t>, kStaticSizes>;

  bool KeepsStatic(int dim, int64_t size, bool changing);
  // Sizes below `least_dynamic` are compiled in. Also fills in the symbols of `choice`.
  Signature Sign(const Operands& operands, Dynamism dynamism, int64_t least_dynamic,
                 uint64_t changing, Choice& choice);
  void LearnKeyDims(const Signature& signature, const ir::PrimitiveGraph& primitives);
  Slot::Pin Find(const Signature& signature);
  absl::StatusOr<Slot::Pin> Add(const Signature& signature);

  const ir::Graph& graph_;
  Runtime& runtime_;
  Meters& meters_;
  // Each size plus 1, so that 0 is a free place. -1 is a place that stays unused.
  std::vector<StaticSizes> static_sizes_;
  std::array<AppendOnlyList<Slot>, 64> buckets_;
  Mutex adding_;
  std::atomic_flag warned_of_static_;
  // A bit for each dimension that is known to count only attention's keys. It has one size class,
  // so that a growing cache compiles nothing.
  std::atomic<uint64_t> key_dims_ = 0;
};

}  // namespace tilejit::engine
