#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "ir/tile/tile_ir.h"

namespace tilejit::ir::tile {

// Text that parses back to the same module, so any dump is a reproducer.
std::string PrintModule(const Module& module);
std::string PrintType(const TileType& type);

// Checks the syntax and the names; Verify does the rest. Errors start with "file:line:column: ".
absl::StatusOr<Module> ParseModule(absl::string_view text, absl::string_view file = "");

}  // namespace tilejit::ir::tile
