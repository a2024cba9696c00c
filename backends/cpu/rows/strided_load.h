#pragma once

#include "backends/cpu/emit/emitter.h"

namespace tilejit::cpu {

// Loads `lanes` elements that are `stride` elements apart. It may read the gaps between them, but
// nothing past the last.
llvm::Value* LoadStrided(Emitter& e, ir::DType dtype, int lanes, llvm::Value* first,
                         llvm::Value* stride);

}  // namespace tilejit::cpu
