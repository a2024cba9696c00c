#pragma once

#include "engine/tensor.h"

namespace tilejit::cli {

// Both are infinite if a NaN or an infinity on one side is not matched on the other.
struct Difference {
  double max_abs = 0;
  double relative = 0;  // The L2 norm of the difference over that of the reference.
};

// The tensors are dense and of one shape.
Difference Compare(const engine::Tensor& actual, const engine::Tensor& reference);

}  // namespace tilejit::cli
