#pragma once

#include "absl/types/span.h"

#include "backends/eigen/machine.h"
#include "backends/eigen/tensor.h"
#include "ir/math/scalar_op.h"
#include "ir/types/dtype.h"

namespace tilejit::eigen {

// The operands broadcast to `out`, which may be one of them. It allocates only the first time that
// a Machine is asked for scratch.
void Map(Machine& machine, ir::ScalarOp op, absl::Span<const Tensor> operands, const Tensor& out);

// `tensor` as a dense temporary of type `dtype`, which it may already be.
Tensor Densify(Machine& machine, const Tensor& tensor, ir::DType dtype);

// Over the last axis, into a dense temporary.
void Reduce(Machine& machine, ir::ScalarOp op, const Tensor& in, const Tensor& out);
void Scan(Machine& machine, const Tensor& in, const Tensor& out);

}  // namespace tilejit::eigen
