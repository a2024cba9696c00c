#pragma once

#include <vector>

#include "absl/status/statusor.h"

#include "backends/ascend/program/program.h"
#include "ir/tile/tile_ir.h"

namespace tilejit::ascend::compile {

// What one task of a kernel does.
struct Task {
  Core core;
  Body body;
  std::vector<VariableId> starts;  // Where it begins along each grid axis. Not defined in the body.
};

// Rewrites a verified kernel into instructions that are all on the chip's allow-list, or refuses
// it. A kernel with a product goes to the cube, and any other to a vector core.
absl::StatusOr<Task> Legalize(Chip chip, const ir::tile::Kernel& kernel);

}  // namespace tilejit::ascend::compile
