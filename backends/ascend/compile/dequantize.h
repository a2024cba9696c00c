#pragma once

#include "backends/ascend/compile/scope.h"
#include "backends/ascend/compile/vec.h"

namespace tilejit::ascend::compile {

// The f32 lanes of a vec tile that is loaded as a weight format.
Vec LoadDequantized(Scope& scope, const ir::tile::op::Load& load);

}  // namespace tilejit::ascend::compile
