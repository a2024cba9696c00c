#pragma once

#include "backends/cpu/emit/frame.h"

// Matmuls of floats as sums of the rows of a [K, N] weight, which are read where they lie. It is
// the form for a few left rows, where copying the weight to panels would cost more than multiplying
// it.
namespace tilejit::cpu {

// The most left rows that one call takes.
inline int AxpyRows(const Isa& isa) { return isa.registers / 4; }

struct AxpyCall {
  Rows acc;
  Rows left;  // Of f32.
  Rows weights;
  llvm::Value* depth;
  llvm::Value* width;
  int64_t width_multiple;  // Whole vectors.
  ir::DType dtype;         // Of the weights.
};

void CallAxpy(Emitter& e, int rows, AxpyCall call);

}  // namespace tilejit::cpu
