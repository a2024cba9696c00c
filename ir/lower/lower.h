#pragma once

#include "absl/status/statusor.h"

#include "ir/graph/primitives.h"
#include "ir/lower/target.h"
#include "ir/plan/plan.h"
#include "ir/tile/tile_ir.h"

namespace tilejit::ir {

struct Lowered {
  Plan plan;
  tile::Module module;  // Kernel i is launch i. Verified.
};

// Fuses the graph into kernels, schedules each, and writes it as tile IR.
absl::StatusOr<Lowered> Lower(const PrimitiveGraph& graph, const Target& target);

// Refuses a weight that is packed in an order that the target does not read.
absl::Status CheckPackings(const PrimitiveGraph& graph, const Target& target);

}  // namespace tilejit::ir
