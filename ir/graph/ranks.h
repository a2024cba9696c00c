#pragma once

#include <vector>

#include "ir/graph/graph.h"
#include "ir/graph/primitives.h"
#include "ir/plan/exchange.h"

// What a graph asks of the ranks that run it.
namespace tilejit::ir {

// The `map` of one dispatch.
struct ExpertMap {
  int input;
  Dim experts;  // Over the graph's named dimensions.
};

std::vector<ExpertMap> ExpertMaps(const Graph& graph);
// Whether a call of it is one that all ranks make together.
bool SpansRanks(const Graph& graph);

// `node` is a primitive::Exchange. Its buffers are its operands, and then itself.
Exchange DescribeExchange(const PrimitiveGraph& graph, const Node& node);

}  // namespace tilejit::ir
