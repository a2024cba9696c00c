#pragma once

#include <string>

#include "backends/cpu/emit/frame.h"
#include "backends/cpu/emit/lanes.h"

// What the microkernels share. A microkernel is the inner loop of a matmul, in a function of
// its own with nothing else in it, so that its sums stay in registers.
namespace tilejit::cpu {

// The least of the weights that is being fetched at a time, which hides the latency of memory.
inline constexpr int kBytesAhead = 6144;

// Calls the function `name` with the values of `arguments`. If the module does not have it yet,
// `write` writes it, while the arguments are its parameters.
void CallOutlined(Emitter& e, const std::string& name, const std::vector<llvm::Value**>& arguments,
                  absl::FunctionRef<void(Emitter&)> write);

LlvmValues RowPointers(Emitter& e, Rows rows, int count);

// Adds the vector to what is at `pointer`; or stores it, if that holds nothing yet.
void AddTo(Emitter& e, ir::DType dtype, llvm::Value* pointer, llvm::Value* vector,
           bool overwrites = false);
}  // namespace tilejit::cpu
