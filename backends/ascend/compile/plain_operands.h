#pragma once

#include <vector>

#include "ir/graph/primitives.h"

namespace tilejit::ascend::compile {

struct RewrittenGraph {
  ir::PrimitiveGraph graph;
  std::vector<ir::NodeId> origin;  // For each node, the one of the first graph that it stands for.
};

// The cube's loads can neither convert, decode nor stride. This adds copies, so that a matmul's
// operands have one type, the left one has unit stride along K, and the right one along K or N.
// A quantized weight is dequantized first, unless the cube multiplies it as MX.
RewrittenGraph WithPlainOperands(const ir::PrimitiveGraph& graph);

// The type in which the cube multiplies. It holds every value of both operands.
ir::DType CommonType(const ir::PrimitiveGraph& graph, const ir::Node& matmul);

}  // namespace tilejit::ascend::compile
