#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "engine/append_only_list.h"
#include "engine/executable.h"
#include "engine/operands.h"
#include "engine/options.h"
#include "ir/graph/specialize.h"

namespace tilejit::engine {

// A graph under one specialization.
struct Variant {
  Variant(ir::Specialization specialization, std::optional<ir::PrimitiveGraph> primitives)
      : specialization(std::move(specialization)), primitives(std::move(primitives)) {}

  const ir::Specialization specialization;
  // Absent if the graph cannot be expanded with these dimensions dynamic.
  const std::optional<ir::PrimitiveGraph> primitives;

  // The target's answer, code or a refusal. It is written once, under `asking`, before `answered`.
  std::mutex asking;
  std::atomic<bool> answered = false;
  std::shared_ptr<const Executable> executable;
  std::string refusal;
};

// A variant that serves a call, and the values of its symbols in that call.
struct Choice {
  const ir::PrimitiveGraph& primitives() const { return *variant->primitives; }

  Variant* variant = nullptr;
  absl::InlinedVector<int64_t, 32> symbols;
  bool adapted = false;  // A dimension is dynamic only because it keeps changing.
};

// The dimensions that may be dynamic, from the most to the fewest.
enum class Dynamism : uint8_t { kChanging, kDeclared, kNone };

// The variants of one graph. Choosing one that exists takes no lock and allocates nothing.
class Variants {
 public:
  // The first sizes of a dimension are compiled in, and stay so. It is dynamic at any other size.
  static constexpr int kStaticSizes = 3;

  // It refers to both.
  Variants(const ir::Graph& graph, const LogCallback& log);

  // The most dynamic variant, from `most` down, that is right for the call.
  absl::StatusOr<Choice> Choose(const Operands& operands, Dynamism most = Dynamism::kChanging);

 private:
  struct Signature;
  using StaticSizes = std::array<std::atomic<int64_t>, kStaticSizes>;

  bool KeepsStatic(int dim, int64_t size);
  // Also fills in the symbols of `choice`.
  Signature Sign(const Operands& operands, Dynamism dynamism, Choice& choice);
  absl::StatusOr<Variant*> FindOrAdd(const Signature& signature);

  const ir::Graph& graph_;
  const LogCallback& log_;
  std::vector<StaticSizes> static_sizes_;  // Each size plus 1, so that 0 is a free place.
  std::array<AppendOnlyList<Variant>, 64> buckets_;
  std::mutex adding_;
  std::atomic_flag warned_of_static_;
};

}  // namespace tilejit::engine
