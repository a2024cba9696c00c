#pragma once

#include "backends/eigen/machine.h"
#include "backends/eigen/tensor.h"

namespace tilejit::eigen {

// ir::primitive::Matmul, into a dense temporary. `offsets` is null unless it is grouped. The
// weights are read in place, and widened a cache-sized panel at a time.
void Matmul(Machine& machine, const Tensor& x, const Tensor& w, const Tensor* offsets,
            const Tensor& out);

}  // namespace tilejit::eigen
