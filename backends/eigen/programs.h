#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/eigen/kernels.h"

// Functions that have no loop of their own run their programs, one step at a time over a short run.
namespace tilejit::eigen {

// The scratch bytes that RunFunction needs for each element of the run.
int64_t ScratchPerElement(ir::ScalarOp function);

// As Kernels::map. Returns false if memory ran out.
bool RunFunction(const Kernels& kernels, ir::ScalarOp function, const void* const* in, void* out,
                 int64_t count, std::byte* scratch);

}  // namespace tilejit::eigen
