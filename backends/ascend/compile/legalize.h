#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"

#include "backends/ascend/compile/options.h"
#include "backends/ascend/program/program.h"
#include "ir/tile/tile_ir.h"

namespace tilejit::ascend::compile {

// What one kind of core does for one task of a kernel.
struct Task {
  Core core;
  Body body;
  std::vector<VariableId> starts;  // Where it begins along each grid axis. Not defined in the body.
};

// Rewrites a verified kernel into instructions that are all on the chip's allow-list, or refuses
// it. A kernel with a matmul goes to the cube, and any other to a vector core. If it moves an
// accumulator to the vector unit, there is a second task, for the vector cores: see epilogue.h.
// That works on strips of at most `strip_lanes`, or of one row.
absl::StatusOr<std::vector<Task>> Legalize(Chip chip, const ir::tile::Kernel& kernel,
                                           const Options& options, int64_t strip_lanes);

}  // namespace tilejit::ascend::compile
