#include "backends/cpu/matmul/pairs.h"

#include "backends/cpu/matmul/fetch.h"
#include "backends/cpu/matmul/instructions.h"
#include "backends/cpu/matmul/left_rows.h"
#include "backends/cpu/matmul/microkernel.h"
#include "backends/cpu/weights/pair_decoder.h"
#include "backends/cpu/weights/staged_factors.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

class PairWriter {
 public:
  PairWriter(Emitter& e, const Scheme& scheme, int rows, const ColumnCall& call)
      : e_(e),
        scheme_(scheme),
        call_(call),
        layout_(LeftLayout::ForWords(scheme)),
        lanes_(e.isa().lanes),
        rows_(rows),
        runs_(call.runs),
        chains_(runs_ == 1 ? kChains : 1),
        trip_(std::min(scheme.group_values,
                       runs_ == 1 ? ir::kActivationGroup : ir::kLeastScaleGroup)),
        trip_bytes_(lanes_ * scheme.WeightBytes(trip_)),
        left_(RowPointers(e, call.left, rows)),
        ahead_(SharedSweep(e, trip_bytes_, e.Div(call.weights.depth, trip_), call.turn, call.turns,
                           runs_ == 1 ? kFewMargin : kWideMargin)) {
    for (int run = 0; run < runs_; ++run) {
      columns_.push_back(e.CreateAdd(call.index, e.Mul(call.length, run)));
      weights_.push_back(call.weights.rows.Row(e, FirstRowOfRun(e, call, run)));
    }
  }

  // A wide call has no registers left for its totals.
  void Write() {
    const bool keeps_totals = runs_ == 1;
    const LlvmValues zeros(keeps_totals ? rows_ : 0, e_.Zeros(DType::kF32, lanes_));
    const auto add_group = [&](Value* group, LlvmValues totals) {
      const LlvmValues sums = SumGroup(group);
      for (int run = 0; run < runs_; ++run) {
        const ScaleFactors factors = FactorsOf(run, group);
        for (int row = 0; row < rows_; ++row) {
          Value* total =
              keeps_totals ? totals[row] : e_.LoadAgain(DType::kF32, lanes_, Acc(row, run));
          total = AddScaled(sums[row * runs_ + run], factors, row, group, total);
          keeps_totals ? void(totals[row] = total) : e_.Store(total, Acc(row, run));
        }
      }
      return totals;
    };
    const LlvmValues totals =
        e_.Loop(e_.Int(0), e_.Div(call_.weights.depth, scheme_.group_values), 1, zeros, add_group);
    for (int row = 0; row < std::ssize(totals); ++row) {
      AddTo(e_, DType::kF32, Acc(row, 0), totals[row]);
    }
  }

 private:
  // With one vector of columns, a row needs several sums to hide the multiply's latency. Their
  // number never depends on the rows, and so neither do a row's bits.
  static constexpr int kChains = 4;
  // Nothing is fetched while factors are staged, so fetching needs a longer lead than elsewhere.
  // The rows of a wide call fill the first-level cache, so its weights wait in the second.
  static constexpr int64_t kFewMargin = 4 * kBytesAhead / 3, kWideMargin = 3 * kBytesAhead;

  Value* Acc(int row, int run) {
    return e_.At(e_.At(call_.acc.base, call_.acc.pitch, row), columns_[run], kWordBytes);
  }
  Value* Repeated(DType dtype, Value* word) {
    return e_.Repeat(e_.LoadAgain(dtype, 1, word), lanes_);
  }

  ScaleFactors FactorsOf(int run, Value* group) {
    const Weights& weights = call_.weights;
    if (!weights.blocks) return {};
    return LoadStagedFactors(e_, *weights.blocks, weights.staged->Row(e_, e_.Int(run)),
                             e_.Mul(group, scheme_.group_values));
  }

  Value* AddScaled(Value* sum, const ScaleFactors& factors, int row, Value* group, Value* total) {
    if (factors.zero) {
      Value* step = e_.At(left_[row], group, layout_.step_bytes);
      const Lanes negated(e_, Repeated(DType::kF32, e_.At(step, layout_.negated_sum_at)));
      sum = negated.MulAdd({e_, factors.zero}, {e_, sum});
    }
    return factors.scale ? Lanes(e_, sum).MulAdd({e_, factors.scale}, {e_, total})
                         : Lanes(e_, sum) + Lanes(e_, total);
  }

  // For each row and run.
  LlvmValues SumGroup(Value* group) {
    const int trips = scheme_.group_values / trip_, count = rows_ * runs_;
    const auto add_trip = [&](Value* within, const LlvmValues& sums) {
      Value* left_at = e_.CreateAdd(e_.Mul(group, layout_.step_bytes),
                                    e_.Mul(within, trip_ * ByteSize(scheme_.left)));
      return AddTrip(e_.CreateAdd(e_.Mul(group, trips), within), left_at, sums);
    };
    LlvmValues sums(chains_ * count, e_.Zeros(DType::kF32, lanes_));
    sums = trips == 1 ? add_trip(e_.Int(0), sums)
                      : e_.Loop(e_.Int(0), e_.Int(trips), 1, sums, add_trip);
    for (int half = chains_ / 2 * count; half >= count; half /= 2) {
      for (int i = 0; i < half; ++i) sums[i] = e_.CreateFAdd(sums[i], sums[half + i]);
    }
    return sums;
  }

  LlvmValues AddTrip(Value* trip, Value* left_at, LlvmValues sums) {
    const int pairs = PairsInWord(*scheme_.format), vector_bytes = lanes_ * kWordBytes;
    Value* ahead = ahead_(trip);
    LlvmValues words(runs_), right(runs_);
    for (int pair = 0; pair < trip_ / 2; ++pair) {
      const int at = pair / pairs * vector_bytes;
      for (int run = 0; run < runs_; ++run) {
        if (pair % pairs == 0) {
          e_.Prefetch(e_.At(e_.At(weights_[run], ahead), at), /*level=*/runs_ == 1 ? 1 : 2);
          words[run] =
              e_.LoadAgain(DType::kI32, lanes_, e_.At(e_.At(weights_[run], trip, trip_bytes_), at));
        }
        right[run] = DecodePair(e_, *scheme_.format, words[run], pair % pairs);
      }
      for (int row = 0; row < rows_; ++row) {
        Value* left = Repeated(DType::kI32, e_.At(e_.At(left_[row], left_at), pair * kWordBytes));
        for (int run = 0; run < runs_; ++run) {
          Value*& sum = sums[(pair % chains_ * rows_ + row) * runs_ + run];
          sum = MultiplyAdd(e_, scheme_, left, right[run], sum);
        }
      }
    }
    return sums;
  }

  Emitter& e_;
  const Scheme& scheme_;
  const ColumnCall& call_;
  const LeftLayout layout_;
  const int lanes_;
  const int rows_;
  const int runs_;
  const int chains_;
  const int trip_;  // The depth of one trip of the innermost loop.
  const int64_t trip_bytes_;
  const LlvmValues left_;
  const SweepPlace ahead_;
  // For each run.
  LlvmValues columns_;
  LlvmValues weights_;
};

}  // namespace

// Bytes take longer to decode than nibbles, so more rows share them.
int WidePairRows(const Scheme& scheme) { return scheme.format->code.bits() == 4 ? 10 : 11; }

void WritePairs(Emitter& e, const Scheme& scheme, int rows, const ColumnCall& call) {
  PairWriter(e, scheme, rows, call).Write();
}

}  // namespace tilejit::cpu
