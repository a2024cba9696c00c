#pragma once

#include <vector>

#include "ir/graph/primitives.h"

namespace tilejit::ir {

struct RewrittenGraph {
  PrimitiveGraph graph;
  std::vector<NodeId> origin;  // For each node, the one of the first graph that it stands for.
};

// For a matrix unit whose loads can neither convert nor stride. Copies are added so that a
// matmul's operands have one type, the left one has unit stride along K, and the right one along K
// or N. A quantized weight is left as it is, and its left operand gets the type to expand it to.
RewrittenGraph WithPlainOperands(const PrimitiveGraph& graph);

}  // namespace tilejit::ir
