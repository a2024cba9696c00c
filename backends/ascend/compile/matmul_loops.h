#pragma once

#include "backends/ascend/compile/options.h"
#include "backends/ascend/program/vocabulary.h"
#include "ir/lower/matmul_kernel.h"

namespace tilejit::ascend::compile {

// Chooses a matmul's tiling and layouts for the cube, and writes its loop nest.
void EmitMatmulLoops(Chip chip, const Options& options, ir::MatmulKernel& kernel);

}  // namespace tilejit::ascend::compile
