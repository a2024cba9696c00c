#pragma once

#include "ir/lower/lower.h"

namespace tilejit::ir {

// Sets each launch's `independent_of`. The launches must have their final order and slots.
void FindIndependentLaunches(Lowered& lowered);

}  // namespace tilejit::ir
