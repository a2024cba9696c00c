#pragma once

#include "backends/cpu/matmul/scheme.h"
#include "backends/cpu/weights/weights.h"

// Copies weights into panels (see panels.h). What lies past the last column is unspecified, and
// what lies past the last depth is zero.
namespace tilejit::cpu {

// From the rows of a [N, K] weight, or from a packed one of a quantized type.
void PackRows(Emitter& e, const Scheme& scheme, Weights weights, int64_t depth_multiple,
              Rows panels);

// From the whole of a tile that is stored in any other way.
void PackTile(Frame& frame, const Scheme& scheme, tile::Value right, Rows panels);

}  // namespace tilejit::cpu
