#pragma once

#include "backends/cpu/emit/lanes.h"

// f32 functions as branch-free vector code. Generated code links to nothing, not even libm. Each is
// good to a few units in the last place over all of f32, subnormals and infinities included.
namespace tilejit::cpu {

Lanes Exp(Lanes x);
Lanes Log(Lanes x);
Lanes Tanh(Lanes x);
Lanes Erf(Lanes x);
Lanes Round(Lanes x);

}  // namespace tilejit::cpu
