#pragma once

#include <cstdint>

#include "engine/tensor.h"
#include "ir/types/dtype.h"

namespace tilejit::cli {

// Element `index` of a dense tensor. A long double holds any i64 exactly.
long double LoadElement(const engine::Tensor& tensor, int64_t index);

// Rounds to a float type, and truncates to any other, which must hold the result.
void StoreElement(double value, ir::DType dtype, void* to);

}  // namespace tilejit::cli
