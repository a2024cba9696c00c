#include "backends/cpu/schedule/target.h"

#include <algorithm>

#include "backends/cpu/matmul/left_rows.h"
#include "backends/cpu/matmul/panels.h"
#include "backends/cpu/rows/transposed_tiles.h"
#include "backends/cpu/schedule/cost_model.h"
#include "ir/lower/matmul_kernel.h"

namespace tilejit::cpu {
namespace {

// Each task packs its own panels, which costs too much if fewer rows share them.
constexpr int64_t kLeastPanelRows = 64;

// The clamps change nothing. They tell code generation which row counts each branch can meet.
void EmitTask(const MatmulSchedule& schedule, const ir::tile::Piece& cols,
              ir::MatmulKernel& kernel) {
  const ir::tile::Piece rows = kernel.rows();
  const auto many_rows = [&] { kernel.EmitBlock(cols, schedule.depth, schedule.right); };
  if (!schedule.few_rows) return many_rows();
  const int64_t few = schedule.few_rows->rows;
  const auto few_rows = [&] {
    kernel.EmitBlock(cols, schedule.few_rows->depth, schedule.few_rows->right);
  };
  if (rows.size.constant().value_or(rows.box) <= few) return few_rows();
  if (rows.size.constant()) return many_rows();
  ir::tile::KernelBuilder& out = kernel.out();
  out.If(out.Less(rows.size, few + 1), [&] {
    kernel.set_rows(
        {rows.start, few == 1 ? 1 : out.Arith(ir::ScalarOp::kMin, {rows.size, few}), few});
    few_rows();
  });
  out.If(out.Less(few, rows.size), [&] {
    kernel.set_rows({rows.start, out.Arith(ir::ScalarOp::kMax, {rows.size, few + 1}), rows.box});
    many_rows();
  });
}

// The smallest tasks that many workers may cut a matmul into. They are whole panels, or vectors of
// results, and have enough multiplies to be worth handing out.
ir::MatmulTiles TilesOf(const Isa& isa, const ir::MatmulProblem& problem,
                        const MatmulSchedule& schedule) {
  constexpr double kLeastTaskMultiplies = 1 << 15, kLeastSharedMultiplies = 1 << 18;
  ir::MatmulTiles tiles{schedule.rows, schedule.cols};
  const double column = 1.0 * problem.depth * problem.matmuls;
  if (column * problem.cols * problem.rows < kLeastSharedMultiplies) return tiles;

  const bool has_panels = schedule.right == ir::tile::Layout::kPanels;
  tiles.least_cols =
      std::max<int>(has_panels ? isa.panel_width() : isa.lanes, problem.packing.rows);
  const int64_t rows = std::min(TypicalRows(problem), schedule.rows);
  while (column * tiles.least_cols * rows < kLeastTaskMultiplies) tiles.least_cols *= 2;
  // Where a task's row count chooses its form, fewer rows could change their bits.
  if (has_panels && !schedule.few_rows) tiles.least_rows = kLeastPanelRows;
  return tiles;
}

}  // namespace

ir::RowSchedule CpuTarget::Schedule(const ir::RowProblem& problem) const {
  // What a row kernel keeps between passes stays in the first-level cache: 32 KiB of f32 if that
  // saves cutting a row, and else half.
  const int64_t cols = std::min<int64_t>(8192, ir::RoundUp(std::max<int64_t>(problem.cols, 1), 64));
  return ForForm(problem, {std::clamp<int64_t>(4096 / cols, 1, 64), cols});
}

void CpuTarget::EmitMatmul(ir::MatmulKernel& kernel) const {
  const ir::MatmulProblem problem = kernel.Problem();
  const MatmulSchedule schedule = choose_(problem);
  const ir::MatmulTiles tiles = TilesOf(isa_, problem, schedule);
  if (problem.quantizes_left && !demands_.one_launch) {
    const Scheme scheme = Scheme::For(isa_, problem.left, problem.right, /*quantizes_left=*/true);
    // Experts make many tasks, so theirs are seldom halved.
    const bool narrows = tiles.least_cols > 0 && problem.groups == 1;
    kernel.ShareQuantizing(narrows ? std::min(tiles.least_cols, tiles.cols) : tiles.cols,
                           LeftLayout::ForWords(scheme).RowBytes(ir::kActivationGroup));
  }
  kernel.ForEachTask(tiles, [&](const ir::tile::Piece& cols) { EmitTask(schedule, cols, kernel); });
}

ir::AttentionSchedule CpuTarget::ScheduleAttention(const ir::AttentionProblem& problem) const {
  // The scores and the panels of a block stay in the second-level cache. More rows would share the
  // packing better, but would also multiply more keys that a causal mask hides from most of them.
  const int64_t rows = problem.heads >= 4 ? 256 : 128;
  constexpr int64_t kKeys = 256, kMostUnpackedRows = 16, kPlentyOfTasks = 64, kMostParts = 32;
  const int64_t queries =
      std::clamp<int64_t>(rows / problem.heads, 1, problem.queries == 1 ? 1 : 2 * problem.queries);
  const int64_t least_queries = ir::CeilDiv(kLeastPanelRows, problem.heads);
  if (demands_.batch_invariant)
    return {queries, kKeys, /*parts=*/1, /*packs=*/true, /*aligns_blocks=*/true, least_queries};
  const int64_t tasks = problem.matrices * ir::CeilDiv(problem.queries, queries);
  // Each part has sums as large as the result, so only a few queries have many parts.
  const int64_t most_parts = std::max<int64_t>(std::min(kMostParts, 256 / problem.queries), 1);
  return {queries,
          kKeys,
          std::clamp<int64_t>(kPlentyOfTasks / tasks, 1, most_parts),
          /*packs=*/problem.heads * problem.queries > kMostUnpackedRows,
          /*aligns_blocks=*/false,
          least_queries};
}

ir::Packing CpuTarget::PackingFor(ir::DType left, ir::DType right) const {
  return PanelPacking(isa_,
                      Scheme::For(isa_, left, right, /*quantizes_left=*/false, {.packed = true}));
}

}  // namespace tilejit::cpu
