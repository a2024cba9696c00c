#include "backends/ascend/compile/matmul_tiles.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "backends/ascend/compile/cube.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/costs.h"

namespace tilejit::ascend::compile {
namespace {

// A slice of so many rows or columns fills half of its L0 buffer.
constexpr int64_t kMaxSide = 256;
// A popular expert's tile then reads its weights once for so many rows, and rows that are not there
// cost nothing.
constexpr int64_t kMinGroupRows = 64;
// Shorter lines waste the bursts of a transfer, and longer ones delay a task's first matmul.
constexpr int64_t kMinDepthBytes = 256;
constexpr int64_t kMaxDepthBytes = 1024;
// Fewer would not repay the wait for a resident operand.
constexpr int64_t kMinResidentBlocks = 4;
constexpr int64_t kSumBytes = 4;

class TileChooser {
 public:
  TileChooser(Chip chip, const ir::MatmulProblem& problem, const Options& options)
      : chip_(chip),
        problem_(problem),
        options_(options),
        bytes_(std::max(ir::ByteSize(problem.left), ir::ByteSize(problem.right))),
        granule_(std::max(kFractal * (problem.has_epilogue ? kVectorCoresPerCluster : 1),
                          kBlockBytes / bytes_)),
        cols_(std::max<int64_t>(problem.cols, 1)),
        depth_(std::max<int64_t>(problem.depth / ir::BlockValues(problem.left), 1)) {}

  CubeTiling Run() {
    // One load takes many panels that have no depth, since they are the strips of an NZ matrix.
    const int64_t panel = problem_.packing.depth == 1 ? 0 : problem_.packing.rows;
    const int64_t least_rows = problem_.groups > 1 ? kMinGroupRows : granule_;
    for (int64_t rows = least_rows; rows <= kMaxSide; rows += granule_) {
      for (int64_t cols = granule_; cols <= kMaxSide; cols += granule_) {
        if (SumBytes(rows, cols) > RoomForSums() || panel % cols != 0) continue;
        if (problem_.is_plain) ConsiderResident(rows, cols);
        Consider({.rows = rows, .cols = cols, .depth = StepDepth(rows, cols), .granule = granule_});
      }
    }
    best_.depth *= ir::BlockValues(problem_.left);
    return best_;
  }

 private:
  int64_t SumBytes(int64_t rows, int64_t cols) const {
    return problem_.matmuls * rows * cols * kSumBytes;
  }
  int64_t RoomForSums() const {
    return problem_.has_epilogue ? kMaxHandedBytes : SizeOf(chip_, Space::kAcc).usable;
  }

  // The deepest step of which L1 holds two. An even count of steps keeps their slots in turn from
  // one task to the next. A step that ends within a line of L2 fetches for the next one too, which
  // then leaves HBM idle.
  int64_t StepDepth(int64_t rows, int64_t cols) const {
    // Scales take a byte for at most 16 of codes.
    const int64_t usable = SizeOf(chip_, Space::kL1).usable;
    const int64_t for_operands = ir::IsQuantized(problem_.left) ? usable / 17 * 16 : usable;
    const int64_t room = std::min(for_operands / 2 / (rows + cols), kMaxDepthBytes);
    const int64_t line = depth_ * bytes_, whole = ir::RoundUp(line, kSliceBytes);
    if (whole <= room) return whole / bytes_;
    const auto merit = [&](int64_t step) {
      return std::tuple(step % kL2LineBytes == 0, ir::CeilDiv(line, step) % 2 == 0, step);
    };
    int64_t best = kMinDepthBytes;
    for (int64_t step = best; step <= room; step += kSliceBytes) {
      if (merit(step) > merit(best)) best = step;
    }
    return best / bytes_;
  }

  double Copy(Route route, int64_t bytes) const {
    return static_cast<double>(CopyCost(chip_, route, bytes).busy);
  }

  // For a block with so many valid rows, among others that hide its latencies.
  double BlockCycles(const CubeTiling& tile, int64_t rows) const {
    const int64_t cols = std::min(tile.cols, cols_), matmuls = problem_.matmuls;
    const int64_t depth = tile.resident ? tile.resident->depth : depth_, line = depth * bytes_;
    const int64_t lines = matmuls * cols + (tile.resident ? 0 : rows);
    const double load = Copy(Route::kGlobalToL1, lines * line);
    const double fetch = Copy(Route::kL1ToLeft, ir::RoundUp(rows, kFractal) * line) +
                         Copy(Route::kL1ToRight, cols * line);
    const int64_t slice = kSliceBytes / bytes_;
    const auto multiply = static_cast<double>(
        ir::CeilDiv(depth, slice) * MatmulCost(chip_, 8 * bytes_, rows, slice, cols).busy);
    const double compute = static_cast<double>(matmuls) * std::max(fetch, multiply);
    const double drain = Copy(Route::kAccToGlobal, SumBytes(rows, cols));
    const bool drains_aside =
        2 * SumBytes(tile.rows, tile.cols) <= SizeOf(chip_, Space::kAcc).usable;
    return kGlobalLatency + std::max({load, drain, compute + (drains_aside ? 0 : drain)});
  }

  // Nothing hides the load of a resident operand, since there is no room for another.
  double TaskCycles(const CubeTiling& tile, int64_t rows) const {
    const double block = BlockCycles(tile, rows);
    if (!tile.resident) return block;
    const auto [cols, depth] = *tile.resident;
    const int64_t parts = depth_ / depth, blocks = cols / tile.cols;
    const double part = Copy(Route::kGlobalToL1, rows * depth * bytes_) + block * blocks;
    return part * parts;
  }

  // For `rows` in each group that has any.
  double Cycles(const CubeTiling& tile, int64_t groups, int64_t rows) const {
    const int64_t row_tiles = ir::CeilDiv(rows, tile.rows);
    const double tasks =
        static_cast<double>(groups * row_tiles) *
        static_cast<double>(ir::CeilDiv(cols_, tile.resident ? tile.resident->cols : tile.cols));
    const double task = TaskCycles(tile, groups > 1 ? rows / row_tiles : std::min(rows, tile.rows));
    const double weights = static_cast<double>(groups * problem_.matmuls * bytes_) *
                           static_cast<double>(cols_) * static_cast<double>(depth_);
    const double cores = std::ceil(tasks / DefaultClusters(chip_)) * task;
    // Where the two limits are close, each delays the other.
    const double both = std::hypot(cores, weights / RatesOf(chip_).hbm);
    // Half a block shows at the ends, unless HBM is the limit and other cores keep it busy.
    return both + BlockCycles(tile, std::min(rows, tile.rows)) / 2 * cores / both;
  }

  // Experts get uneven shares, of a token count that is only typical.
  double Cycles(const CubeTiling& tile) const {
    const int64_t all = std::max<int64_t>(problem_.rows, 1);
    if (problem_.groups == 1) {
      const bool exact = problem_.most_rows == all;
      return Cycles(tile, 1, all) + (exact ? 0 : Cycles(tile, 1, ir::CeilDiv(all, 2)));
    }
    const int64_t groups = std::min(problem_.groups, all);
    double sum = 0;
    for (const int64_t sixteenths : {7, 9, 15, 17}) {
      sum += Cycles(tile, groups, ir::CeilDiv(all / groups * sixteenths, 16));
    }
    return sum;
  }

  // With the deepest part of the left operand that leaves room for two steps of the right.
  void ConsiderResident(int64_t rows, int64_t cols) {
    const int64_t step = kMinDepthBytes / bytes_, blocks = ir::CeilDiv(cols_, cols);
    const int64_t room = SizeOf(chip_, Space::kL1).usable - 2 * cols * kMinDepthBytes;
    int64_t depth = std::min({depth_, room / rows / bytes_, kMaxExtent}) / step * step;
    while (depth > 0 && depth_ % depth != 0) depth -= step;
    const bool may_split = !problem_.has_epilogue && problem_.matmuls == 1 &&
                           (options_.splits_sums || !ir::IsFloat(problem_.left));
    if (depth == 0 || (depth < depth_ && !may_split)) return;
    for (const int64_t spans : {1, 2, 3, 4, 6, 8, 12}) {
      if (blocks < kMinResidentBlocks * spans) break;
      Consider({.rows = rows,
                .cols = cols,
                .depth = step,
                .granule = granule_,
                .resident = {{ir::CeilDiv(blocks, spans) * cols, depth}}});
    }
  }

  void Consider(const CubeTiling& tile) {
    const double cycles = Cycles(tile);
    if (cycles >= least_) return;
    least_ = cycles;
    best_ = tile;
  }

  Chip chip_;
  const ir::MatmulProblem& problem_;
  const Options& options_;
  int bytes_;
  int64_t granule_;
  int64_t cols_;
  int64_t depth_;  // In blocks of a quantized type, like every depth until the end.
  CubeTiling best_{};
  double least_ = std::numeric_limits<double>::infinity();
};

}  // namespace

CubeTiling ChooseMatmulTiles(Chip chip, const ir::MatmulProblem& problem, const Options& options) {
  return TileChooser(chip, problem, options).Run();
}

int64_t DepthForOneCore(Chip chip, int64_t rows, int64_t cols, int64_t depth, int bytes) {
  // Each part is code of its own.
  constexpr int64_t kMaxParts = 8;
  const int64_t cores = DefaultClusters(chip);
  const auto tiles = [&](int64_t size) {
    return std::clamp<int64_t>(ir::CeilDiv(size, kFractal), 1, cores);
  };
  const int64_t parts = std::min(cores / (tiles(rows) * tiles(cols)), kMaxParts);
  if (parts < 2 || depth > kMaxSymbol) return depth;
  const int64_t step = ir::RoundUp(ir::CeilDiv(depth, parts), kL2LineBytes / bytes);
  const auto cycles = [&](int64_t own, int64_t granule) {
    const int64_t lines = std::min(rows, kFractal) + std::min(cols, granule);
    return std::max(
        static_cast<double>(CopyCost(chip, Route::kGlobalToL1, lines * own * bytes).busy),
        static_cast<double>((rows + cols) * depth * bytes) / RatesOf(chip).hbm);
  };
  // Uncut, it nearly always has an epilogue, which gives a fractal to each vector core.
  const double uncut = cycles(depth, kFractal * kVectorCoresPerCluster);
  // The sum costs a meeting of the cores, and about as much again.
  return cycles(step, kFractal) + 2 * kSyncAllCycles < uncut ? step : depth;
}

}  // namespace tilejit::ascend::compile
