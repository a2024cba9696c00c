#pragma once

#include <memory>

#include "engine/function.h"

namespace tilejit::engine {

class JitFunction;

// See Function::MakePhasedCall.
std::unique_ptr<PhasedCall> MakePhases(JitFunction& function);

}  // namespace tilejit::engine
