#pragma once

#include "absl/status/status.h"

#include "backends/ascend/program/program.h"

namespace tilejit::ascend::compile {

// Gives every tile that owns its bytes an address, scratch included. Two tiles share bytes only if
// their lives do not overlap, so no instruction runs in place unless it names one tile twice.
// Fails with kResourceExhausted if a buffer is too small, which calls for smaller tiles.
absl::Status PlaceTiles(Chip chip, Body& body);

}  // namespace tilejit::ascend::compile
