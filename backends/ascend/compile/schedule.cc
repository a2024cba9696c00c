#include "backends/ascend/compile/schedule.h"

#include <algorithm>
#include <bit>

#include "backends/ascend/compile/matmul_loops.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::compile {
namespace {

constexpr int64_t kMaxRows = 64;
// A row of 32-bit lanes then stays under the 255 blocks that an instruction can stride.
constexpr int64_t kMaxCols = 1024;
constexpr int64_t kMinCols = 16;
constexpr int64_t kMaxLanes = 16384;
// A dynamic size may be a few times its typical value, or a fraction of it. So many tasks for each
// core stay balanced either way.
constexpr int64_t kTasksPerCore = 4;
// Up to so many rows, or lanes, cost little more than one. a5's instructions are slower to start.
constexpr int64_t kCheapRows = 4;
constexpr int64_t kCheapLanes[kCount<Chip>] = {512, 2048};
// Fewer ids take one scalar unit less time than the further stages that would share them out.
constexpr int64_t kMinIdsToShare = 512;
constexpr int64_t kMinIdsPerPart = 32;

}  // namespace

ir::Target::Abilities Scheduler::abilities() const {
  return {.fuse_epilogues = options_.mixed,
          .store_accumulators = true,
          .clear_accumulators = false,
          .gather_left_operands = false,
          .gather_in_epilogues = false,
          .run_small_tasks = false,
          .topk_round_budget = 1 << 17};
}

ir::RowSchedule Scheduler::Schedule(const ir::RowProblem& problem) const {
  const int64_t width = std::clamp<int64_t>(problem.cols, 1, kMaxCols);
  const int64_t share = std::max<int64_t>(ir::CeilDiv(problem.rows, VectorCores()), 1);
  const int64_t cheap = std::max(kCheapRows, kCheapLanes[static_cast<int>(chip_)] / width);
  const int64_t wanted = std::max(std::min(share, cheap), share / kTasksPerCore);
  const int64_t fitting = std::min(kMaxLanes / width, kMaxRows);
  const int64_t rows = std::bit_floor<uint64_t>(std::min(wanted + wanted / 2, fitting));
  return row_schedules_.try_emplace(problem.kernel, ir::RowSchedule{rows, kMaxCols, true})
      .first->second;
}

bool Scheduler::HasSpareRows(int kernel) const {
  const auto schedule = row_schedules_.find(kernel);
  return schedule != row_schedules_.end() && schedule->second.rows > 1;
}

// Rows are given up first, and columns only once there is one row. So the order of a row's sums
// does not depend on how many rows there are.
bool Scheduler::Shrink(int kernel) {
  const auto schedule = row_schedules_.find(kernel);
  if (schedule == row_schedules_.end() || schedule->second.cols == kMinCols) return false;
  (HasSpareRows(kernel) ? schedule->second.rows : schedule->second.cols) /= 2;
  return true;
}

void Scheduler::EmitMatmul(ir::MatmulKernel& kernel) const {
  EmitMatmulLoops(chip_, options_, kernel);
}

// A task takes one panel or a part of one, since the loads of two into one tile could not overlap.
ir::Packing Scheduler::PackingFor(ir::DType left, ir::DType right) const {
  constexpr uint16_t kPanel = 128;
  if (left != right || ir::IsQuantized(right) || !Allows(chip_, Op::kMatmul, TypeOf(right)))
    return {};
  return {kPanel, static_cast<uint16_t>(kBlockBytes / ir::ByteSize(right))};
}

// FRACTAL_NZ of [N, K] is one panel of all the rows, and that of [K, N] is panels of one block.
bool Scheduler::Reads(ir::Packing packing, ir::DType left, ir::DType right) const {
  const int64_t block = PackingFor(left, right).depth;
  return block != 0 && (packing.depth == 1 ? packing.rows == block
                                           : packing.depth == block && packing.rows % 32 == 0);
}

int64_t Scheduler::IdParts(int64_t ids) const {
  return ids < kMinIdsToShare ? 1 : std::min(ids / kMinIdsPerPart, VectorCores());
}

int64_t Scheduler::VectorCores() const {
  return int64_t{DefaultClusters(chip_)} * kVectorCoresPerCluster;
}

}  // namespace tilejit::ascend::compile
