#include "backends/cpu/matmul/columns.h"

#include <deque>

#include "absl/strings/str_cat.h"

#include "backends/cpu/matmul/fetch.h"
#include "backends/cpu/matmul/group_sums.h"
#include "backends/cpu/matmul/microkernel.h"
#include "backends/cpu/matmul/pairs.h"
#include "backends/cpu/weights/column_decoder.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

bool HasSmallUnits(const Scheme& scheme) {
  return scheme.format->unit_values() <= 2 * ir::kActivationGroup;
}

bool HasCodebook(const Scheme& scheme) { return scheme.format->code.parts[0].codebook != nullptr; }

// Units that share their scales are scaled once, if the sums are wide enough to hold them all.
int UnitsSummedTogether(const Scheme& scheme, int parts) {
  const bool are_wide = scheme.quantizes_left && scheme.multiply->accumulates;
  return are_wide && parts == 1 ? scheme.x_block / ir::kActivationGroup : 1;
}

class ColumnWriter {
 public:
  ColumnWriter(Emitter& e, const Scheme& scheme, int rows, const ColumnCall& call)
      : e_(e),
        scheme_(scheme),
        format_(*scheme.format),
        call_(call),
        lanes_(e.isa().lanes),
        together_(UnitsSummedTogether(scheme, call.parts)),
        layout_(LeftLayout::ForWords(scheme, call.parts)),
        left_(RowPointers(e, call.left, rows)) {}

  void Write() {
    if (call_.parts == 1) return WriteColumns();
    const int count = RunRowsPerCall(e_.isa());
    if (count == 1) return WriteRuns(call_.index);
    e_.Loop(call_.index, e_.Min(e_.Add(call_.index, count), call_.length), 1,
            [&](Value* index) { WriteRuns(index); });
  }

 private:
  // Emits the address of a line to fetch. A trip's lines are counted from 0.
  using LineAt = absl::FunctionRef<Value*(int line)>;

  void WriteColumns() {
    const int runs = call_.runs;
    std::deque<WeightRows> weights;
    std::vector<SweepPlace> ahead;
    Value* units = e_.Div(call_.weights.depth, format_.unit_values());
    for (int run = 0; run < runs; ++run) {
      weights.emplace_back(e_, call_.weights, FirstRowOfRun(e_, call_, run), lanes_, run);
      ahead.push_back(Ahead(RowOfRun(call_.index, run), units));
    }
    const int lines = ir::CeilDiv(lanes_ * format_.unit_bytes(), kCacheLine);
    LlvmValues totals(left_.size() * runs, e_.Zeros(DType::kF32, lanes_));
    const auto add_unit = [&](Value* unit, const LlvmValues& so_far) {
      std::deque<ColumnDecoder> owned;
      std::vector<ColumnDecoder*> decoders;
      LlvmValues starts;
      for (int run = 0; run < runs; ++run) {
        decoders.push_back(&owned.emplace_back(e_, format_, weights[run], unit));
        starts.push_back(ahead[run](unit));
      }
      const auto line_at = [&](int line) {
        return e_.At(starts[line % runs], line / runs * kCacheLine);
      };
      return AddUnits(decoders, unit, runs * lines, line_at, so_far);
    };
    totals = e_.Loop(e_.Int(0), units, together_, totals, [&](Value* first, LlvmValues so_far) {
      for (int i = 0; i < together_; ++i) so_far = add_unit(e_.Add(first, i), so_far);
      return so_far;
    });
    const LlvmValues acc = RowPointers(e_, call_.acc, left_.size());
    for (int i = 0; i < std::ssize(totals); ++i) {
      AddTo(e_, DType::kF32, e_.At(acc[i / runs], RowOfRun(call_.index, i % runs), kWordBytes),
            totals[i], call_.overwrites);
    }
  }

  Value* RowOfRun(Value* index, int run) { return e_.CreateAdd(index, e_.Mul(call_.length, run)); }

  void WriteRuns(Value* index) {
    const int parts = call_.parts;
    LlvmValues rows;
    for (int run = 0; run < kColumnRuns; ++run) rows.push_back(RowOfRun(index, run));
    const WeightRows weights(e_, call_.weights, rows, parts, format_);
    Value* units = e_.Div(call_.weights.depth, format_.unit_values());
    const int lines = ir::CeilDiv(parts * format_.unit_bytes(), kCacheLine);
    LlvmValues totals(left_.size(), e_.Zeros(DType::kF32, lanes_));
    totals = e_.Loop(e_.Int(0), units, parts, totals, [&](Value* unit, const LlvmValues& so_far) {
      Value* first = e_.Min(unit, e_.Add(units, -parts));
      ColumnDecoder decoder(e_, format_, weights, first);
      Value* ahead = e_.CreateAdd(call_.ahead, e_.Mul(first, format_.unit_bytes()));
      const auto line_at = [&](int line) {
        return e_.At(e_.At(weights.starts()[line / lines * parts], ahead),
                     line % lines * kCacheLine);
      };
      return AddUnits({&decoder}, unit, kColumnRuns * lines, line_at, so_far);
    });
    for (const auto [acc, total] : llvm::zip(RowPointers(e_, call_.acc, left_.size()), totals)) {
      Lanes sums(e_, total);
      for (int half = parts / 2; half > 0; half /= 2) {
        sums = sums +
               Lanes(e_, e_.Shuffle(sums, sums, lanes_, [half](int lane) { return lane ^ half; }));
      }
      for (int run = 0; run < kColumnRuns; ++run) {
        AddTo(e_, DType::kF32, e_.At(acc, rows[run], kWordBytes), e_.Part(sums, run * parts, 1),
              call_.overwrites);
      }
    }
  }

  // Where to fetch from while a unit is multiplied. Memory delivers most when it is read in order,
  // so rows that are read side by side are fetched one after another, a call ahead.
  SweepPlace Ahead(Value* first, Value* units) {
    const Rows rows = call_.weights.rows.From(e_, first);
    if (!call_.weights.packed) {
      const SweepPlace sweep =
          Sweep(e_, rows.From(e_, e_.Int(lanes_)), lanes_, e_.Mul(units, format_.unit_bytes()),
                e_.CreateMul(units, call_.turns));
      return [this, sweep, earlier = e_.CreateMul(units, call_.turn)](Value* unit) {
        return sweep(e_.CreateAdd(earlier, unit));
      };
    }
    const int64_t step = lanes_ * format_.unit_bytes();
    // A unit's words are read in any order, so the margin counts from its end. The loads of several
    // left rows keep the processor from fetching ahead by itself, so those need more.
    const int64_t margin = step + (left_.size() == 1 || call_.runs > 1 ? 2 : 4) * kBytesAhead / 3;
    const SweepPlace offset = SharedSweep(e_, step, units, call_.turn, call_.turns, margin);
    return [this, rows, offset](Value* unit) { return e_.At(rows.base, offset(unit)); };
  }

  // Fetches `lines` meanwhile, spread over the groups.
  LlvmValues AddUnits(llvm::ArrayRef<ColumnDecoder*> decoders, Value* unit, int lines,
                      LineAt line_at, LlvmValues totals) {
    const int values = format_.unit_values(), group = GroupValues(format_, call_.weights);
    Value* left_at = e_.Mul(unit, layout_.RowBytes(values));
    for (int first = 0, line = 0; first < values; first += group) {
      for (; line * values < lines * (first + group); ++line)
        e_.Prefetch(line_at(line), /*level=*/1);
      LlvmValues left;
      for (Value* row : left_)
        left.push_back(e_.At(e_.At(row, left_at), layout_.RowBytes(first) * call_.parts));
      scheme_.quantizes_left ? AddCodes(decoders, first, left, totals)
                             : AddFloats(*decoders[0], first, left, totals);
    }
    return totals;
  }

  void AddCodes(llvm::ArrayRef<ColumnDecoder*> decoders, int first, const LlvmValues& left,
                LlvmValues& totals) {
    const int vectors = std::ssize(decoders);
    if (!sums_) {
      sums_.emplace(e_, scheme_, left, vectors, call_.parts, together_);
      if (totals.size() <= 2) sums_->UseTwoChains();
    }
    ForEachWordOfGroup(e_, scheme_, decoders, first,
                       [&](int word, const LlvmValues& right) { sums_->Add(word, right); });
    if (sums_->NextGroup()) return;
    LlvmValues scales, offsets;
    for (ColumnDecoder* decoder : decoders) {
      const ScaleFactors factors = decoder->Factors(first);
      scales.push_back(factors.ScaleOrOne(e_, lanes_));
      offsets.push_back(factors.Offset(e_));
    }
    for (int i = 0; i < std::ssize(totals); ++i) {
      const int v = i % vectors;
      totals[i] = sums_->AddScaled(
          i / vectors, v, [&] { return scales[v]; }, [&] { return offsets[v]; }, totals[i]);
    }
    sums_.reset();
  }

  // A group is summed by itself, so that the long chain of additions has one link for each.
  void AddFloats(ColumnDecoder& decoder, int first, const LlvmValues& left, LlvmValues& totals) {
    LlvmValues sums(totals.size());
    decoder.ForEachValue(first, [&](int value, Value* weights) {
      for (const auto [row, sum] : llvm::zip(left, sums)) {
        Value* single = e_.LoadAgain(DType::kF32, 1, e_.At(row, (value - first) * kWordBytes));
        const Lanes x(e_, e_.Repeat(single, lanes_));
        sum = sum ? x.MulAdd({e_, weights}, {e_, sum}) : x * Lanes(e_, weights);
      }
    });
    for (const auto [total, sum] : llvm::zip(totals, sums)) total = e_.CreateFAdd(total, sum);
  }

  Emitter& e_;
  const Scheme& scheme_;
  const ir::WeightFormat& format_;
  const ColumnCall& call_;
  const int lanes_;
  const int together_;
  const LeftLayout layout_;
  const LlvmValues left_;
  std::optional<GroupSums> sums_;  // That are not yet in the totals.
};

}  // namespace

// Such a block's multiplies leave half of the vector units idle. Large units would be unrolled
// into more code than the front end can deliver.
bool DecodesForFree(const Isa& isa, const Scheme& scheme, bool packed) {
  return scheme.decodes_pairs || (packed && KeepsTotals(isa, scheme) &&
                                  scheme.multiply->accumulates && HasSmallUnits(scheme));
}

// A row takes two registers. Each row count is a microkernel with a whole unit unrolled in it, so
// large units get fewer, to bound the time that they take to compile.
int ColumnRows(const Isa& isa, const Scheme& scheme) {
  if (scheme.decodes_pairs) return kFewPairRows;
  if (HasSmallUnits(scheme)) return isa.registers / 4;
  if (!scheme.quantizes_left) return 2;
  return KeepsTotals(isa, scheme) && !HasCodebook(scheme) ? kRowsWithTotals : 4;
}

int WideColumnRows(const Scheme& scheme) {
  return scheme.decodes_pairs ? WidePairRows(scheme) : kRowsWithTotals;
}

// Each strip of rows decodes the weights again. Two short strips still beat storing a panel, unless
// decoding is dear: it looks up a codebook, or a large unit leaves it too few registers.
int MostColumnRows(const Isa& isa, const Scheme& scheme) {
  if (scheme.decodes_pairs) return kFewPairRows;
  const bool is_dear = HasCodebook(scheme) || (!HasSmallUnits(scheme) && isa.registers <= 16);
  return std::min(2 * ColumnRows(isa, scheme), is_dear ? 4 : 8);
}

int ColumnParts(const Isa& isa, const Scheme& scheme, bool packed, int64_t depth) {
  const int parts = isa.lanes / kColumnRuns;
  const bool small = scheme.format->unit_values() == ir::kActivationGroup;
  return small && !packed && depth >= parts * ir::kActivationGroup ? parts : 1;
}

Value* FirstRowOfRun(Emitter& e, const ColumnCall& call, int run) {
  if (run == 0) return call.index;
  return e.Min(e.CreateAdd(call.index, e.Mul(call.length, run)),
               e.RoundDown(e.Add(call.weights.count, -1), e.isa().lanes));
}

void CallColumns(Emitter& e, const Scheme& scheme, int rows, ColumnCall call) {
  const std::string name =
      absl::StrCat("columns.", scheme.Name(), ".", rows, call.parts > 1 ? ".runs" : "",
                   call.parts == 1 && call.runs > 1 ? ".wide" : "", call.overwrites ? ".first" : "",
                   call.weights.Name());
  std::vector<Value**> arguments = {&call.acc.base,   &call.acc.pitch, &call.left.base,
                                    &call.left.pitch, &call.index,     &call.length};
  llvm::append_range(arguments, call.weights.Fields());
  if (call.parts > 1) {
    arguments.push_back(&call.ahead);
  } else {
    arguments.insert(arguments.end(), {&call.turn, &call.turns});
  }
  CallOutlined(e, name, arguments, [&](Emitter& inside) {
    scheme.decodes_pairs ? WritePairs(inside, scheme, rows, call)
                         : ColumnWriter(inside, scheme, rows, call).Write();
  });
}

}  // namespace tilejit::cpu
