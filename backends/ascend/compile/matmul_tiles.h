#pragma once

#include <cstdint>

#include "backends/ascend/compile/options.h"
#include "backends/ascend/program/vocabulary.h"
#include "ir/lower/target.h"

namespace tilejit::ascend::compile {

// All the accumulators of a task that hands them over. Each vector core keeps half, beside the
// slots and the epilogue's own tiles.
inline constexpr int64_t kMaxHandedBytes = 128 << 10;

// Of all the tilings that fit the cube's buffers, the one with the fewest estimated cycles. The
// estimate takes its rates from the timing model. The layouts are left unset.
ir::MatmulSchedule ChooseMatmulTiles(Chip chip, const ir::MatmulProblem& problem,
                                     const Options& options);

// How much of K one core should sum, for a plain matmul of elements of so many bytes. It is less
// than all where most cores would be idle, and the others need longer than HBM does.
int64_t DepthForOneCore(Chip chip, int64_t rows, int64_t cols, int64_t depth, int bytes);

}  // namespace tilejit::ascend::compile
