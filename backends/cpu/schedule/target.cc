#include "backends/cpu/schedule/target.h"

#include <algorithm>

#include "backends/cpu/matmul/left_rows.h"
#include "backends/cpu/matmul/panels.h"
#include "ir/lower/matmul_kernel.h"

namespace tilejit::cpu {
namespace {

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

}  // namespace

ir::RowSchedule CpuTarget::Schedule(const ir::RowProblem& problem) const {
  // What a row kernel keeps between passes stays in the first-level cache: 32 KiB of f32 if that
  // saves cutting a row, and else half.
  const int64_t cols = std::min<int64_t>(8192, ir::RoundUp(std::max<int64_t>(problem.cols, 1), 64));
  return {std::clamp<int64_t>(4096 / cols, 1, 64), cols};
}

void CpuTarget::EmitMatmul(ir::MatmulKernel& kernel) const {
  const ir::MatmulProblem problem = kernel.Problem();
  const MatmulSchedule schedule = choose_(problem);
  if (problem.quantizes_left && !demands_.one_launch) {
    const Scheme scheme = Scheme::For(isa_, problem.left, problem.right, /*quantizes_left=*/true);
    kernel.ShareQuantizing(schedule.cols,
                           LeftLayout::ForWords(scheme).RowBytes(ir::kActivationGroup));
  }
  kernel.ForEachTask({schedule.rows, schedule.cols},
                     [&](const ir::tile::Piece& cols) { EmitTask(schedule, cols, kernel); });
}

ir::AttentionSchedule CpuTarget::ScheduleAttention(const ir::AttentionProblem& problem) const {
  // The scores and the panels of a block stay in the second-level cache. More rows would share the
  // packing better, but would also multiply more keys that a causal mask hides from most of them.
  const int64_t rows = problem.heads >= 4 ? 256 : 128;
  constexpr int64_t kKeys = 256, kMostUnpackedRows = 16, kPlentyOfTasks = 64, kMostParts = 32;
  const int64_t queries =
      std::clamp<int64_t>(rows / problem.heads, 1, problem.queries == 1 ? 1 : 2 * problem.queries);
  if (demands_.batch_invariant)
    return {queries, kKeys, /*parts=*/1, /*packs=*/true, /*aligns_blocks=*/true};
  const int64_t tasks = problem.matrices * ir::CeilDiv(problem.queries, queries);
  // Each part has sums as large as the result, so only a few queries have many parts.
  const int64_t most_parts = std::max<int64_t>(std::min(kMostParts, 256 / problem.queries), 1);
  return {queries, kKeys, std::clamp<int64_t>(kPlentyOfTasks / tasks, 1, most_parts),
          /*packs=*/problem.heads * problem.queries > kMostUnpackedRows};
}

ir::Packing CpuTarget::PackingFor(ir::DType left, ir::DType right) const {
  return PanelPacking(isa_, Scheme::For(isa_, left, right, /*quantizes_left=*/false));
}

}  // namespace tilejit::cpu
