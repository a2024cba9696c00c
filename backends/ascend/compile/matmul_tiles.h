#pragma once

#include <cstdint>
#include <optional>

#include "backends/ascend/compile/options.h"
#include "backends/ascend/program/vocabulary.h"
#include "ir/lower/target.h"

namespace tilejit::ascend::compile {

// All the accumulators of a task that hands them over. Each vector core keeps half, beside the
// slots and the epilogue's own tiles.
inline constexpr int64_t kMaxHandedBytes = 128 << 10;

// The boxes of one block of a matmul's result, and of one step along K.
struct CubeTiling {
  // A task owns `cols` of the result, which are several blocks. It keeps `depth` of its left
  // operand in L1 while it walks them. If the matmul is deeper, it walks them again for each such
  // part, and adds to what it has stored; there is then no epilogue.
  struct Resident {
    int64_t cols;
    int64_t depth;
  };

  int64_t rows;
  int64_t cols;
  int64_t depth;
  int64_t granule;
  std::optional<Resident> resident;
};

// Of all the tilings that fit the cube's buffers, the one with the fewest estimated cycles. The
// estimate takes its rates from the timing model.
CubeTiling ChooseMatmulTiles(Chip chip, const ir::MatmulProblem& problem, const Options& options);

// How much of K one core should sum, for a plain matmul of elements of so many bytes. It is less
// than all where most cores would be idle, and the others need longer than HBM does.
int64_t DepthForOneCore(Chip chip, int64_t rows, int64_t cols, int64_t depth, int bytes);

}  // namespace tilejit::ascend::compile
