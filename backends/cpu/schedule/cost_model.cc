#include "backends/cpu/schedule/cost_model.h"

#include <algorithm>

#include "backends/cpu/matmul/axpy.h"
#include "backends/cpu/matmul/columns.h"
#include "backends/cpu/matmul/dots.h"
#include "backends/cpu/matmul/left_rows.h"
#include "backends/cpu/matmul/panels.h"

namespace tilejit::cpu {
namespace {

using ir::CeilDiv;
using ir::MatmulProblem;
using ir::tile::Layout;

// The smallest that current server cores have. Code is made for a level, not for one model.
constexpr int64_t kFirstLevelBytes = 32 << 10;
constexpr int64_t kSecondLevelBytes = 512 << 10;
// Memory is slow to deliver shorter pieces of a row.
constexpr int64_t kShortestRunBytes = 2048;

// In cycles. Fitted to the row counts at which the two forms tie on Zen 3 and Zen 5 cores.
constexpr double kPackVector = 6;        // Load, transpose and store a vector of a panel.
constexpr double kDecodeVector = 1.5;    // Decode a vector of a quantized weight.
constexpr double kLoadLeftVector = 0.3;  // What a whole vector costs more than a repeated word.
constexpr double kSumLanes = 8;          // Add up the lanes of one result.

constexpr int64_t kColumnDepth = 8192;
constexpr int64_t kDotBoxRows = 48;
constexpr int64_t kPanelBoxRows = 528;

Scheme SchemeOf(const Isa& isa, const MatmulProblem& problem) {
  return Scheme::For(isa, problem.left, problem.right, problem.quantizes_left,
                     {.packed = bool(problem.packing)});
}

// The step that cuts `extent` into equal pieces of about `limit` at most.
int64_t EvenStep(int64_t extent, int64_t limit, int64_t granule) {
  limit = std::max(granule, limit / granule * granule);
  return extent <= limit ? limit : ir::RoundUp(CeilDiv(extent, CeilDiv(extent, limit)), granule);
}

int64_t DepthStep(const MatmulProblem& problem, int64_t limit) {
  return EvenStep(problem.depth, limit, /*granule=*/256);
}

// Wide tiles share the gathering of the left rows and read longer runs. They are as wide as still
// leaves many threads a fair share of tasks each.
int64_t ColumnStep(const MatmulProblem& problem) {
  constexpr int64_t kPlentyOfTasks = 256;
  const int64_t all_cols =
      std::min(problem.groups, problem.rows) * std::min<int64_t>(problem.cols, 1 << 20);
  return EvenStep(problem.cols, std::clamp<int64_t>(all_cols / kPlentyOfTasks, 256, 1024), 64);
}

// The left rows stay in the first-level cache, unless that would cut the weights' rows too short.
int64_t DotDepth(const Isa& isa, const MatmulProblem& problem, int64_t rows) {
  const Scheme scheme = SchemeOf(isa, problem);
  // A word of the left rows meets a whole vector of columns, so they may as well be in any cache.
  if (HasColumnForm(scheme, bool(problem.packing))) return DepthStep(problem, kColumnDepth);
  const LeftLayout layout = LeftLayout::ForVectors(isa, scheme);
  // With the widest vectors, the weights that stream past would push out more than half.
  const int64_t room = kFirstLevelBytes / (isa.lanes == 16 ? 2 : 1);
  const int64_t fitting = room / (rows * layout.step_bytes) * layout.step_depth;
  const int64_t shortest = kShortestRunBytes * BlockValues(problem.right) / ByteSize(problem.right);
  return DepthStep(problem, std::min<int64_t>(std::max(fitting, shortest), 4096));
}

// Both forms multiply as often, and read each weight once. These are the cycles for each weight
// that they spend besides.
double DotCycles(const Isa& isa, const MatmulProblem& problem, int64_t rows) {
  const Scheme scheme = SchemeOf(isa, problem);
  const LeftLayout layout = LeftLayout::ForVectors(isa, scheme);
  const int64_t strips = CeilDiv(rows, DotRows(isa, scheme));
  const double decode = scheme.format ? kDecodeVector / (isa.lanes * scheme.depth_per_word()) : 0;
  const double left_vectors =
      1.0 * layout.step_bytes / layout.step_depth / (isa.lanes * kWordBytes);
  const double row =
      kLoadLeftVector * left_vectors / DotCols(isa, scheme, CeilDiv(rows, strips)) +
      kSumLanes / std::clamp<int64_t>(problem.depth, 1, DotDepth(isa, problem, rows));
  return strips * decode + rows * row;
}

double PanelCycles(const Isa& isa, const MatmulProblem& problem) {
  const Scheme scheme = SchemeOf(isa, problem);
  return (kPackVector + (scheme.format ? kDecodeVector : 0)) /
         (isa.lanes * scheme.depth_per_word());
}

int64_t MostDotRows(const Isa& isa, const MatmulProblem& problem) {
  const Scheme scheme = SchemeOf(isa, problem);
  if (HasColumnForm(scheme, bool(problem.packing))) return MostColumnRows(isa, scheme);
  int64_t rows = 1;
  while (rows < kDotBoxRows && DotCycles(isa, problem, rows + 1) <= PanelCycles(isa, problem))
    ++rows;
  return rows;
}

}  // namespace

int64_t TypicalRows(const MatmulProblem& problem) {
  return std::clamp<int64_t>(CeilDiv(problem.rows, std::max<int64_t>(problem.groups, 1)), 1,
                             kPanelBoxRows);
}

MatmulSchedule DotSchedule(const Isa& isa, const MatmulProblem& problem) {
  return {.rows = kDotBoxRows,
          .cols = ColumnStep(problem),
          .depth = DotDepth(isa, problem, TypicalRows(problem)),
          .right = Layout::kColumnMajor};
}

MatmulSchedule PanelSchedule(const Isa& isa, const MatmulProblem& problem) {
  const Scheme scheme = SchemeOf(isa, problem);
  // A tall tile is narrow, so it packs each weight less often but prepares each left row more
  // often.
  const bool tall = IsTall(TypicalRows(problem)) && !problem.packing && !problem.quantizes_left;
  // A task packs all its weights, so an expert that is more popular than most is still one task.
  const int64_t rows =
      tall ? kPanelBoxRows : std::clamp<int64_t>(8 * TypicalRows(problem), 96, kTallRows);
  const bool all_at_once = IsTall(std::min(rows, problem.most_rows)) || !problem.depth_contiguous;
  const int64_t cols = all_at_once ? EvenStep(problem.cols, 128, 64) : ColumnStep(problem);
  // The panels take half of the second-level cache; or one does, with its source and the next.
  const int64_t panels = all_at_once ? 2 * cols / isa.panel_width() : 4;
  const int64_t depth = kSecondLevelBytes / panels * 256 / PanelBytes(isa, scheme, 256);
  return {.rows = rows,
          .cols = cols,
          .depth = DepthStep(
              problem, std::min<int64_t>(all_at_once ? depth / scheme.splits() : depth, 4096)),
          .right = Layout::kPanels};
}

MatmulSchedule MixedSchedule(const Isa& isa, const MatmulProblem& problem, int64_t few) {
  MatmulSchedule schedule = PanelSchedule(isa, problem);
  schedule.few_rows = {few, DotDepth(isa, problem, std::min(few, TypicalRows(problem))),
                       Layout::kColumnMajor};
  return schedule;
}

MatmulSchedule ModelledSchedule(const Isa& isa, const MatmulProblem& problem,
                                bool batch_invariant) {
  const bool has_dots =
      problem.depth_contiguous && (!problem.packing || SchemeOf(isa, problem).format);
  if (batch_invariant) {
    MatmulProblem any_batch = problem;
    any_batch.groups = 1;
    any_batch.rows = problem.depth_contiguous ? 8 : kPanelBoxRows;
    return has_dots ? DotSchedule(isa, any_batch) : PanelSchedule(isa, any_batch);
  }
  if (!has_dots) return WithAxpy(isa, problem, PanelSchedule(isa, problem));
  // A size class reaches from a quarter of its typical size to twice that, and routing spreads
  // the rows further. A form that no task is likely to need is not compiled.
  const int64_t few = MostDotRows(isa, problem);
  const int64_t rows = TypicalRows(problem);
  if (rows == 1 || (problem.groups == 1 && 2 * rows <= few)) return DotSchedule(isa, problem);
  if (problem.groups == 1 && rows > 4 * few) return PanelSchedule(isa, problem);
  return MixedSchedule(isa, problem, few);
}

}  // namespace tilejit::cpu
