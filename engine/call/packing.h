#pragma once

#include <vector>

#include "absl/status/status.h"

#include "backends/backend.h"
#include "engine/tensor.h"
#include "ir/formats/packing.h"
#include "ir/graph/graph.h"
#include "ir/graph/primitives.h"

namespace tilejit::engine {

// How the back end would have each input packed. Only a `weight` that its matmuls can read so is.
std::vector<ir::Packing> ChoosePackings(const Backend& backend, const ir::Graph& graph,
                                        const ir::PrimitiveGraph& primitives);

// Copies a host tensor to one that differs only in its packing, which either may lack. If both
// have the same data, it is rearranged in place.
absl::Status Repack(const Tensor& from, const Tensor& to);

}  // namespace tilejit::engine
