#include "backends/cpu/schedule.h"

#include <algorithm>

namespace tilejit::cpu {
namespace {

using ir::CeilDiv;
using ir::RoundUp;
using ir::tile::Layout;

// 32 KiB of f32: what a row kernel keeps between passes stays in the first-level cache.
constexpr int64_t kRowTileElements = 8192;

// Up to here, repacking the weights costs more than the faster microkernel saves.
constexpr int64_t kMostRowsForDot = 16;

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
  if (problem.depth_contiguous && (options_.batch_invariant || group_rows <= kMostRowsForDot)) {
    // Stream the weights from where they lie, whole rows at a time.
    schedule.right = Layout::kColumnMajor;
    schedule.rows = 12 * isa_.dot_rows;
    schedule.cols = 128;
    schedule.depth = EvenStep(problem.depth, 2048, 64);
    return schedule;
  }
  // A packed block of 256 KiB takes half of a small second-level cache. Each row block packs it
  // anew, so those are tall; an expert's is, only as far as a busy one needs.
  schedule.right = Layout::kPanels;
  schedule.rows =
      (problem.groups > 1 ? std::clamp<int64_t>(group_rows / 2, 16, 88) : 88) * isa_.panel_rows;
  schedule.cols = 128;
  schedule.depth = EvenStep(problem.depth, 512, 64);
  return schedule;
}

}  // namespace tilejit::cpu
