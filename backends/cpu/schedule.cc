#include "backends/cpu/schedule.h"

#include <algorithm>

namespace tilejit::cpu {

ir::RowSchedule CpuTarget::Schedule(const ir::RowProblem& problem) const {
  // 32 KiB of f32: what a row kernel keeps between passes stays in the first-level cache.
  constexpr int64_t kTileElements = 8192;
  const int64_t cols = std::min(kTileElements, ir::RoundUp(std::max<int64_t>(problem.cols, 1), 64));
  return {std::clamp<int64_t>(kTileElements / 2 / cols, 1, 64), cols};
}

}  // namespace tilejit::cpu
