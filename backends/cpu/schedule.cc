#include "backends/cpu/schedule.h"

#include <algorithm>

#include "backends/cpu/knob.h"

namespace tilejit::cpu {
namespace {

using ir::CeilDiv;
using ir::RoundUp;
using ir::tile::Layout;

// 32 KiB of f32: what a row kernel keeps between passes stays in the first-level cache.
constexpr int64_t kRowTileElements = 8192;

// The step that cuts `extent` into equal pieces of at most `limit`.
int64_t EvenStep(int64_t extent, int64_t limit, int64_t granule) {
  if (extent <= limit) return limit;
  return std::min(limit, RoundUp(CeilDiv(extent, CeilDiv(extent, limit)), granule));
}

}  // namespace

ir::RowSchedule CpuTarget::Schedule(const ir::RowProblem& problem) const {
  const int64_t cols = std::min(kRowTileElements, RoundUp(std::max<int64_t>(problem.cols, 1), 64));
  return {std::clamp<int64_t>(kRowTileElements / cols, 1, 64), cols};
}

ir::ProductSchedule CpuTarget::Schedule(const ir::ProductProblem& problem) const {
  ir::ProductSchedule schedule{.left = Layout::kRowMajor, .acc = Layout::kRowMajor};
  const int64_t group_rows = CeilDiv(problem.rows, problem.groups);
  const int64_t granule = std::max(128, BlockValues(problem.right));
  const int64_t dot_depth = EvenStep(problem.depth, Knob("DK", 2048), granule);
  const int64_t few = Knob("FEW", IsCoded(problem.right) ? 4 : 9);
  schedule.cols = EvenStep(problem.cols, Knob("N", 256), 64);
  if (problem.depth_contiguous && (options_.batch_invariant || group_rows <= Knob("DOT", problem.groups > 1 ? 1 : few))) {
    schedule.right = Layout::kColumnMajor;
    schedule.rows = 36;
    schedule.depth = dot_depth;
    return schedule;
  }
  schedule.right = Layout::kPanels;
  schedule.rows = Knob("M", (problem.groups > 1 ? std::clamp<int64_t>(group_rows * 3, 96, 528) : 528));
  const bool tall = std::min(schedule.rows, problem.most_rows) > Knob("TALL", 256);
  if (tall || !problem.depth_contiguous) schedule.cols = Knob("N", 128);
  schedule.depth = EvenStep(problem.depth, Knob("K", tall || !problem.depth_contiguous ? 512 : 2048), granule);
  if (problem.depth_contiguous && problem.groups > 1) schedule.few_rows = {few, dot_depth, Layout::kColumnMajor};
  return schedule;
}

}  // namespace tilejit::cpu
