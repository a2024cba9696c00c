#pragma once

#include "backends/ascend/program/program.h"

namespace tilejit::ascend::compile {

// Removes every statement that global memory does not depend on. The body has no flags yet.
void EliminateDeadCode(Body& body);

}  // namespace tilejit::ascend::compile
