#pragma once

#include "backends/cpu/emit/frame.h"

namespace tilejit::cpu {

// Leaves the running sums in scratch.
void WriteScan(Frame& frame, const tile::op::Scan& scan);

}  // namespace tilejit::cpu
