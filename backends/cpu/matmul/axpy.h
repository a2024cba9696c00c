#pragma once

#include "backends/cpu/emit/frame.h"
#include "backends/cpu/schedule/target.h"

// Matmuls of floats as sums of the rows of a [K, N] weight, which are read where they lie. It is
// the form for a few left rows, where copying the weight to panels would cost more than multiplying
// it.
namespace tilejit::cpu {

// The most left rows that one call takes.
inline int AxpyRows(const Isa& isa) { return isa.registers / 4; }

// `panels`, with this form for the tasks that have few enough rows, if the weight allows it.
MatmulSchedule WithAxpy(const Isa& isa, const ir::MatmulProblem& problem, MatmulSchedule panels);

struct AxpyCall {
  Rows acc;
  Rows left;  // Of f32.
  Rows weights;
  llvm::Value* depth;
  llvm::Value* width;
  int64_t width_multiple;
  int64_t most_width;
  ir::DType dtype;  // Of the weights.
};

void CallAxpy(Emitter& e, int rows, AxpyCall call);

}  // namespace tilejit::cpu
