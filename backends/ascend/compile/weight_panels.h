#pragma once

#include <optional>

#include "backends/ascend/program/vocabulary.h"
#include "ir/graph/expr.h"

namespace tilejit::ascend::compile {

// The cube cannot read a weight that is quantized, of another type than x, or computed, so the
// vector cores first expand it to global memory. A large one would not stay in L2 until it is read.
//
// Returns the same result as several matmuls side by side, each with a panel of the weight's rows;
// or nothing if the weight is best expanded whole. `matmul` need not be in the builder's graph, but
// its operands are.
std::optional<ir::NodeId> MultiplyInPanels(Chip chip, ir::PrimitiveBuilder& out,
                                           const ir::Node& matmul);

}  // namespace tilejit::ascend::compile
