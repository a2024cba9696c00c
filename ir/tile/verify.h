#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

#include "ir/tile/tile_ir.h"

namespace tilejit::ir::tile {

// Checks every rule of tile_ir.h that needs no knowledge of a chip: definitions before uses, types,
// valid extents inside their boxes for all launch arguments, and each accumulator reader's pitch
// against its writer's. Always on. A broken rule is `Refused`, with the place, the cause and the
// remedy; `file` names the text that the module was parsed from.
absl::Status Verify(const Module& module, absl::string_view file = "");

}  // namespace tilejit::ir::tile
