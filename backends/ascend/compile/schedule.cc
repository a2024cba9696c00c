#include "backends/ascend/compile/schedule.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/ascend/compile/matmul_loops.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::compile {
namespace {

using Work = ir::RowProblem::Work;

// Kernels other than maps and reductions have code or tables that grow with their tiles.
constexpr int64_t kUsualRows = 64;
constexpr int64_t kUsualCols = 1024;
// An instruction of a2a3 repeats at most 255 times, and the scratch of a row_expand has 256 rows.
constexpr int64_t kMaxRows[kCount<Chip>] = {128, 256};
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
// The fixed costs of a task's instructions take as long as loading so many lanes.
constexpr double kOverheadLanes[] = {1024, 4096};  // By Work.

// The narrowest tile that covers `width` in as few pieces as one of `limit` does.
int64_t EvenPiece(int64_t width, int64_t limit) {
  constexpr int64_t kGranule = 128;
  return ir::RoundUp(ir::CeilDiv(width, ir::CeilDiv(width, limit)), kGranule);
}

// The power of two that is nearest.
int64_t Rounded(int64_t count) {
  return std::bit_floor<uint64_t>(std::max<int64_t>(count + count / 2, 1));
}

}  // namespace

ir::Target::Abilities Scheduler::abilities() const {
  return {.fuse_epilogues = options_.mixed,
          .store_accumulators = true,
          .clear_accumulators = false,
          .gather_left_operands = false,
          .gather_in_epilogues = false,
          .run_small_tasks = false,
          .topk_round_budget = 1 << 17,
          .walk_ids = false};
}

// Nothing hides a core's first load, and each further task has its fixed costs. The sum is least at
// the geometric mean.
int64_t Scheduler::WantedLanes(const ir::RowProblem& problem) const {
  const double share = static_cast<double>(problem.rows) * static_cast<double>(problem.cols) /
                       static_cast<double>(VectorCores());
  const double best = std::sqrt(share * kOverheadLanes[static_cast<int>(problem.work)]);
  return Rounded(static_cast<int64_t>(std::min({share, best, double{kMaxLanes}})));
}

ir::RowSchedule Scheduler::FirstSchedule(const ir::RowProblem& problem) const {
  const int chip = static_cast<int>(chip_);
  const int64_t width = std::clamp<int64_t>(problem.cols, 1, kMaxSymbol);
  if (problem.work == Work::kOther) {
    const int64_t cols = std::min(width, kUsualCols);
    const int64_t share = std::max<int64_t>(ir::CeilDiv(problem.rows, VectorCores()), 1);
    const int64_t cheap = std::max(kCheapRows, kCheapLanes[chip] / cols);
    const int64_t wanted = std::max(std::min(share, cheap), share / kTasksPerCore);
    const int64_t fitting = std::bit_floor<uint64_t>(std::min(kMaxLanes / cols, kUsualRows));
    return {std::min(Rounded(wanted), fitting), kUsualCols, /*strikes_out=*/true};
  }
  const int64_t lanes = WantedLanes(problem);
  // A row that one tile holds is loaded and computed once.
  const int64_t widest = problem.work == Work::kReductions ? kMaxLanes : kUsualCols;
  const int64_t cols = width <= kUsualCols ? kUsualCols : EvenPiece(width, widest);
  const int64_t rows = std::min(Rounded(lanes / std::min(width, cols)), kMaxRows[chip]);
  if (problem.work == Work::kReductions || rows <= problem.rows) return {rows, cols};
  return {1, EvenPiece(width, lanes)};
}

ir::RowSchedule Scheduler::Schedule(const ir::RowProblem& problem) const {
  return row_tiles_.try_emplace(problem.kernel, RowTiles{FirstSchedule(problem), problem.work})
      .first->second.schedule;
}

bool Scheduler::ShrinksFreely(int kernel) const {
  const auto tiles = row_tiles_.find(kernel);
  if (tiles == row_tiles_.end()) return false;
  const auto& [schedule, work] = tiles->second;
  return schedule.rows > 1 || (work == Work::kElementwise && schedule.cols > kUsualCols);
}

// Rows are given up first, and columns only once there is one row. So the order of a row's sums
// does not depend on how many rows there are.
bool Scheduler::Shrink(int kernel) {
  const auto tiles = row_tiles_.find(kernel);
  if (tiles == row_tiles_.end()) return false;
  auto& [schedule, work] = tiles->second;
  if (schedule.rows > 1) {
    const bool gently = work == Work::kReductions && schedule.rows % 3 != 0 && schedule.rows > 2;
    schedule.rows = gently ? schedule.rows / 4 * 3 : std::bit_ceil<uint64_t>(schedule.rows) / 2;
  } else if (schedule.cols > kUsualCols) {
    schedule.cols = EvenPiece(schedule.cols, schedule.cols - 1);
  } else if (schedule.cols > kMinCols) {
    schedule.cols = std::bit_ceil<uint64_t>(schedule.cols) / 2;
  } else {
    return false;
  }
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
