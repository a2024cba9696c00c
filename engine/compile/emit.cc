#include "engine/compile/emit.h"

#include <optional>
#include <string>

#include "engine/ranks/terms.h"
#include "ir/graph/print.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

// What a dynamic dimension is scheduled for when no size is given: a mid-sized batch.
constexpr int64_t kTypicalSize = 128;

absl::Status NoValueError(const ir::Graph& graph, int dim) {
  return BadInput("dimension '", graph.dim_names()[dim],
                  "' is compiled in, but has no value; give it one");
}

// `sizes` are those of the dynamic dimensions. Dense tensors add no symbol but a sharded graph's
// capacity, which is taken from this rank's tokens.
bool GuardsHoldAt(const ir::PrimitiveGraph& primitives, std::vector<int64_t> sizes) {
  if (primitives.capacity) sizes.push_back(OwnCapacity(*primitives.capacity, sizes));
  return ir::GuardsHold(primitives, sizes);
}

absl::StatusOr<Expanded> ExpandStatic(const ir::Graph& graph, const Dims& dims) {
  Expanded expanded;
  for (int dim = 0; dim < graph.dim_names().size(); ++dim) {
    if (!dims.value(dim)) return NoValueError(graph, dim);
    expanded.specialization.dims.push_back({.value = *dims.value(dim)});
  }
  TJ_ASSIGN_OR_RETURN(expanded.primitives, ir::Specialize(graph, expanded.specialization));
  if (GuardsHoldAt(expanded.primitives, {})) return expanded;
  return BadInput("the ranks have too many tokens in all; split the call");
}

}  // namespace

absl::StatusOr<Expanded> Expand(const ir::Graph& graph, const Dims& dims) {
  ir::Specialization specialization;
  std::vector<int64_t> symbols;
  bool all_given = true;
  for (int dim = 0; dim < graph.dim_names().size(); ++dim) {
    const bool dynamic = graph.is_dynamic(dim);
    if (!dims.value(dim)) {
      if (!dynamic) return NoValueError(graph, dim);
      all_given = false;
    }
    const int64_t size = dims.value(dim).value_or(kTypicalSize);
    specialization.dims.push_back({dynamic, dynamic ? ir::SizeClass(size) : size});
    if (dynamic) symbols.push_back(size);
  }
  absl::StatusOr<ir::PrimitiveGraph> primitives = ir::Specialize(graph, specialization);
  if (primitives.ok() && (!all_given || GuardsHoldAt(*primitives, symbols))) {
    return Expanded{std::move(specialization), *std::move(primitives)};
  }
  if (!all_given && !absl::IsFailedPrecondition(primitives.status())) return primitives.status();
  return ExpandStatic(graph, dims);
}

absl::StatusOr<std::vector<Listing>> EmitStage(const Runtime& runtime, const ir::Graph& graph,
                                               const Dims& dims, absl::string_view stage) {
  TJ_ASSIGN_OR_RETURN(const Expanded expanded, Expand(graph, dims));
  if (stage == "graph") {
    return std::vector<Listing>{{"graph.tj", ir::PrintGraph(graph, expanded.specialization.dims)}};
  }
  if (runtime.compiler) return runtime.compiler->Emit(expanded.primitives, stage);
  TJ_RETURN_IF_ERROR(runtime.refusal);
  return BadInput("target eigen compiles nothing, so it has no stage '", stage,
                  "'; choose another target");
}

}  // namespace tilejit::engine
