#include "backends/cpu/matmul/columns.h"

#include "absl/strings/str_cat.h"

#include "backends/cpu/matmul/fetch.h"
#include "backends/cpu/matmul/group_sums.h"
#include "backends/cpu/matmul/microkernel.h"
#include "backends/cpu/weights/column_decoder.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

class ColumnWriter {
 public:
  ColumnWriter(Emitter& e, const Scheme& scheme, int rows, const ColumnCall& call)
      : e_(e),
        scheme_(scheme),
        format_(*scheme.format),
        call_(call),
        lanes_(e.isa().lanes),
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
    const WeightRows weights(e_, call_.weights, e_.Int(0), lanes_);
    Value* units = e_.Div(call_.weights.depth, format_.unit_values());
    const SweepPlace ahead = Ahead(units);
    const int lines = ir::CeilDiv(lanes_ * format_.unit_bytes(), kCacheLine);
    LlvmValues totals(left_.size(), e_.Zeros(DType::kF32, lanes_));
    totals = e_.Loop(e_.Int(0), units, 1, totals, [&](Value* unit, const LlvmValues& so_far) {
      ColumnDecoder decoder(e_, format_, weights, unit);
      Value* start = ahead(unit);
      return AddUnits(
          decoder, unit, lines, [&](int line) { return e_.At(start, line * kCacheLine); }, so_far);
    });
    for (const auto [acc, total] : llvm::zip(RowPointers(e_, call_.acc, left_.size()), totals)) {
      AddTo(e_, DType::kF32, acc, total, call_.overwrites);
    }
  }

  void WriteRuns(Value* index) {
    const int parts = call_.parts;
    LlvmValues rows;
    for (int run = 0; run < kColumnRuns; ++run)
      rows.push_back(e_.CreateAdd(index, e_.Mul(call_.length, run)));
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
      return AddUnits(decoder, unit, kColumnRuns * lines, line_at, so_far);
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
  SweepPlace Ahead(Value* units) {
    const Rows rows = call_.weights.rows;
    if (!call_.weights.packed) {
      return Sweep(e_, rows.From(e_, e_.Int(lanes_)), lanes_, e_.Mul(units, format_.unit_bytes()),
                   units);
    }
    return [this, rows](Value* unit) {
      return e_.At(e_.At(rows.base, kBytesAhead), unit, lanes_ * format_.unit_bytes());
    };
  }

  // Fetches `lines` meanwhile, spread over the groups.
  LlvmValues AddUnits(ColumnDecoder& decoder, Value* unit, int lines, LineAt line_at,
                      LlvmValues totals) {
    const int values = format_.unit_values(), group = GroupValues(format_, call_.weights);
    Value* left_at = e_.Mul(unit, layout_.RowBytes(values));
    for (int first = 0, line = 0; first < values; first += group) {
      for (; line * values < lines * (first + group); ++line)
        e_.Prefetch(line_at(line), /*level=*/1);
      LlvmValues left;
      for (Value* row : left_)
        left.push_back(e_.At(e_.At(row, left_at), layout_.RowBytes(first) * call_.parts));
      scheme_.quantizes_left ? AddCodes(decoder, first, left, totals)
                             : AddFloats(decoder, first, left, totals);
    }
    return totals;
  }

  void AddCodes(ColumnDecoder& decoder, int first, const LlvmValues& left, LlvmValues& totals) {
    GroupSums sums(e_, scheme_, left, /*vectors=*/1, call_.parts);
    if (left.size() <= 2) sums.UseTwoChains();
    decoder.ForEachQuad(first, scheme_.bias, [&](int quad, Value* codes) {
      ForEachWordOfQuad(e_, scheme_, quad, codes,
                        [&](int word, Value* right) { sums.Add(word, {right}); });
    });
    const ScaleFactors factors = decoder.Factors(first);
    Value* scale = factors.ScaleOrOne(e_, lanes_);
    Value* offset = factors.Offset(e_);
    for (int row = 0; row < std::ssize(totals); ++row) {
      totals[row] =
          sums.AddScaled(row, 0, [&] { return scale; }, [&] { return offset; }, totals[row]);
    }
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
  const LeftLayout layout_;
  const LlvmValues left_;
};

}  // namespace

// A row takes two registers. Each row count is a microkernel with a whole unit unrolled in it, so
// large units get fewer, to bound the time that they take to compile.
int ColumnRows(const Isa& isa, const Scheme& scheme) {
  if (scheme.format->unit_values() <= 2 * ir::kActivationGroup) return isa.registers / 4;
  return scheme.quantizes_left && !scheme.format->code.parts[0].codebook ? 4 : 2;
}

int ColumnParts(const Isa& isa, const Scheme& scheme, bool packed, int64_t depth) {
  const int parts = isa.lanes / kColumnRuns;
  const bool small = scheme.format->unit_values() == ir::kActivationGroup;
  return small && !packed && depth >= parts * ir::kActivationGroup ? parts : 1;
}

void CallColumns(Emitter& e, const Scheme& scheme, int rows, ColumnCall call) {
  const std::string name =
      absl::StrCat("columns.", scheme.Name(), ".", rows, call.parts > 1 ? ".runs" : "",
                   call.overwrites ? ".first" : "", call.weights.Name());
  std::vector<Value**> arguments = {&call.acc.base, &call.acc.pitch, &call.left.base,
                                    &call.left.pitch};
  llvm::append_range(arguments, call.weights.Fields());
  if (call.parts > 1) arguments.insert(arguments.end(), {&call.index, &call.length, &call.ahead});
  CallOutlined(e, name, arguments,
               [&](Emitter& inside) { ColumnWriter(inside, scheme, rows, call).Write(); });
}

}  // namespace tilejit::cpu
