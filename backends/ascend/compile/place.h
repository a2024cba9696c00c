#pragma once

#include "absl/status/status.h"

#include "backends/ascend/program/program.h"

namespace tilejit::ascend::compile {

// Gives every tile that owns its bytes an address, scratch included. Two owners share bytes only if
// their lives do not overlap.
// Fails with kResourceExhausted if a buffer is too small, which calls for smaller tiles.
//
// As far as there is room, the tiles that are transferred take turns in slots that nothing else
// uses. One can then be filled or emptied while the core computes on another.
// It fails unless UB has room for `least_depth` times the slots that it needs.
//
// Popped tiles go to address 0 of UB, whose first `handover_bytes` hold nothing else.
absl::Status PlaceTiles(Chip chip, Body& body, int least_depth = 0, int64_t handover_bytes = 0);

}  // namespace tilejit::ascend::compile
