#pragma once

#include <vector>

#include "absl/status/statusor.h"

#include "ir/formats/packing.h"
#include "ir/graph/primitives.h"

namespace tilejit::ir {

// The matmuls whose weight is a view of this input. Fails if anything else reads it.
absl::StatusOr<std::vector<NodeId>> MatmulsOnWeight(const PrimitiveGraph& graph, int input);

// Fails unless each of those matmuls reads whole panels of the input, if it is packed so.
absl::Status CheckPacking(const PrimitiveGraph& graph, int input, Packing packing);

// Checks as CheckPacking does, and then records the packing in each matmul on that input.
absl::Status MarkPacked(PrimitiveGraph& graph, int input, Packing packing);

}  // namespace tilejit::ir
