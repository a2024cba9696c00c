#pragma once

#include "absl/types/span.h"

#include "backends/eigen/machine.h"
#include "backends/eigen/tensor.h"
#include "ir/graph/primitives.h"

namespace tilejit::eigen {

// Into a dense temporary. The weights are read in place, and widened or decoded a cache-sized panel
// at a time.
void Matmul(Machine& machine, const ir::Node& node, absl::Span<const Tensor> operands,
            const Tensor& out);

}  // namespace tilejit::eigen
