#pragma once

#include "backends/cpu/emit/frame.h"

namespace tilejit::cpu {

// Leaves the positions in scratch.
void WriteArgsort(Frame& frame, const tile::op::Argsort& sort);

}  // namespace tilejit::cpu
