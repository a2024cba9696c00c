#include "backends/ascend/compile/schedule.h"

#include <algorithm>
#include <bit>
#include <string>

#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::compile {
namespace {

constexpr int kRowHalvings = 6;
constexpr int64_t kMaxRows = 1 << kRowHalvings;
// A row of 32-bit lanes then stays under the 255 blocks that an instruction can stride.
constexpr int64_t kMaxCols = 1024;
// About ten such tiles fit in UB at once.
constexpr int64_t kTileLanes = 4096;
// Fewer rows would leave the one block of a column partly empty.
constexpr int64_t kMinRows = 8;
// Fewer ids take one scalar unit less time than the further launches that would share them out.
constexpr int64_t kMinIdsToShare = 512;
constexpr int64_t kMinIdsPerPart = 32;

}  // namespace

ir::Target::Traits Scheduler::traits() const {
  return {.name = std::string(Name(chip_)),
          .fuses_epilogues = false,
          .gathers_left_operand = false,
          .needs_plain_operands = true};
}

// Rows are given up first, and columns only once there is one row. So the order of a row's sums
// does not depend on how many rows there are.
ir::RowSchedule Scheduler::Schedule(const ir::RowProblem& problem) const {
  const int64_t cols = kMaxCols >> std::max(halvings_ - kRowHalvings, 0);
  const int64_t width = std::clamp<int64_t>(problem.cols, 1, cols);
  const int64_t fitting = std::bit_floor<uint64_t>(std::min(kTileLanes / width, kMaxRows));
  const int64_t share = std::bit_ceil<uint64_t>(std::max(problem.rows / VectorCores(), kMinRows));
  return {std::max<int64_t>(std::min(fitting >> halvings_, share), 1), cols};
}

// An operand fills at most half of its L0 buffer, and so does the accumulator.
ir::ProductSchedule Scheduler::Schedule(const ir::ProductProblem& problem) const {
  using ir::tile::Layout;
  constexpr int64_t kDepthBytes = 256;
  const int bytes = std::max(ir::ByteSize(problem.left), ir::ByteSize(problem.right));
  return {.rows = problem.rows > 64 * problem.groups ? 128 : 64,
          .cols = 128,
          .depth = kDepthBytes / bytes,
          .granule = std::max(kFractal, kBlockBytes / ir::ByteSize(problem.left)),
          .left = chip_ == Chip::kA2A3 ? Layout::kZz : Layout::kNz,
          .right = Layout::kZn,
          .acc = Layout::kNz,
          .left_stage = Layout::kNz,
          .right_stage = problem.depth_contiguous ? Layout::kZn : Layout::kNz};
}

int64_t Scheduler::IdParts(int64_t ids) const {
  return ids < kMinIdsToShare ? 1 : std::min(ids / kMinIdsPerPart, VectorCores());
}

int64_t Scheduler::VectorCores() const {
  return int64_t{DefaultClusters(chip_)} * kVectorCoresPerCluster;
}

}  // namespace tilejit::ascend::compile
