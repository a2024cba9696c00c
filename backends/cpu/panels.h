#pragma once

#include "backends/cpu/frame.h"
#include "backends/cpu/microkernels.h"

namespace tilejit::cpu {

// Packs a right operand into scratch, as the panel microkernel reads it: one "row" of the result
// for each strip of Isa::panel_width() columns, holding [words of depth][columns].
Rows PackPanels(Frame& frame, tile::Value right, WordFormat format);

}  // namespace tilejit::cpu
