#pragma once

#include "absl/status/statusor.h"

#include "backends/ascend/sim/core_state.h"

// What the instructions do. Each runs after CoreState::Begin, and takes from its operands only
// what the vendor's library takes: a valid shape or a type that the library ignores is ignored.
namespace tilejit::ascend::sim {

absl::Status RunLoad(CoreState& core, const Instruction& instruction);
absl::Status RunStore(CoreState& core, const Instruction& instruction);
absl::Status RunCopy(CoreState& core, const Instruction& instruction);
absl::Status RunMatmul(CoreState& core, const Instruction& instruction);
absl::Status RunVector(CoreState& core, const Instruction& instruction);

// Puts an instruction on the core's timeline, whether or not its values were computed.
absl::Status Charge(CoreState& core, const Instruction& instruction);

// What an extract or a move of the cube's buffers copies.
Shape CopiedShape(const CoreState& core, const Instruction& instruction);
// What a vector instruction works through.
Shape DrivingShape(const CoreState& core, const Instruction& instruction);

// An accumulator's grid as the instruction `reader` sees it, whatever pitch it was written at.
Grid AccumulatorGrid(Chip chip, Op reader, const LiveTile& tile);

}  // namespace tilejit::ascend::sim
