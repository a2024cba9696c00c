#pragma once

#include <vector>

#include "ir/graph/graph.h"
#include "ir/graph/primitives.h"

namespace tilejit::cli {

// Uniform from `low` up to, but not including, `high`. Integer types round down.
struct Distribution {
  double low;
  double high;
};

// For each input, values that suit what the graph does with it: ids are in range, and matrices and
// their scales keep activations near 1. `primitives` is `graph` with every size static.
std::vector<Distribution> ChooseDistributions(const ir::Graph& graph,
                                              const ir::PrimitiveGraph& primitives);

}  // namespace tilejit::cli
