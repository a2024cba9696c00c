#pragma once

#include "backends/cpu/weights/weights.h"

// Separate scales and zero points lie row by row, but a microkernel with a row in each lane needs
// them side by side. So those of a vector's rows are first transposed to scratch, as f32.
namespace tilejit::cpu {

// The scratch for one vector of rows of up to `depth` values.
int64_t StagedBytes(const Isa& isa, const Weights::Blocks& blocks, int64_t depth);

// Writes the factors of a vector's lanes of rows, from row `first` on.
void StageFactors(Emitter& e, Weights weights, llvm::Value* first, llvm::Value* to);

// Reads those of the value at `depth`.
ScaleFactors LoadStagedFactors(Emitter& e, const Weights::Blocks& blocks, llvm::Value* staged,
                               llvm::Value* depth);

}  // namespace tilejit::cpu
