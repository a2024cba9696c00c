#pragma once

#include <vector>

#include "ir/graph/primitives.h"

namespace tilejit::ir {

// The outputs that may take the memory of an input: those that update it. Such an output has the
// input's type, and comes from it by elementwise ops, scatters and reshapes, whatever their other
// operands are. The rule reads the graph alone, so it is the same on every target.
std::vector<Alias> PermittedAliases(const PrimitiveGraph& graph);

}  // namespace tilejit::ir
