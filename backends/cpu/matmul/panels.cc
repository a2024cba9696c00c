#include "backends/cpu/matmul/panels.h"

#include "absl/strings/str_cat.h"

#include "backends/cpu/matmul/fetch.h"
#include "backends/cpu/matmul/group_sums.h"
#include "backends/cpu/matmul/instructions.h"
#include "backends/cpu/matmul/left_rows.h"
#include "backends/cpu/matmul/microkernel.h"

namespace tilejit::cpu {
namespace {

using ir::DType;

using llvm::Value;

class PanelWriter {
 public:
  PanelWriter(Emitter& e, const Scheme& scheme, int rows, const PanelCall& call)
      : e_(e),
        scheme_(scheme),
        call_(call),
        layout_(LeftLayout::ForWords(scheme)),
        lanes_(e.isa().lanes),
        width_(e.isa().panel_width()),
        vectors_(e.isa().panel_vectors),
        rows_(rows),
        trip_words_(PanelTripDepth(scheme) / scheme.depth_per_word()),
        left_(RowPointers(e, call.left, rows)),
        fetch_(MakeTripFetcher(e, scheme, rows, call)) {}

  void Write() {
    e_.Loop(e_.Int(0), call_.count, 1, [&](Value* index) {
      panel_ = call_.panels.Row(e_, index);
      acc_ = {e_.At(call_.acc.base, index, LineBytes()), call_.acc.pitch};
      scheme_.quantizes_left ? WriteGroups() : WritePlain();
    });
  }

 private:
  int LineBytes() const { return width_ * kWordBytes; }
  Value* Vector(Value* line, int vector) { return e_.At(line, vector * lanes_ * kWordBytes); }
  Value* Repeated(DType dtype, Value* word) {
    return e_.Repeat(e_.LoadAgain(dtype, 1, word), lanes_);
  }

  // A packed weight has yet to be converted, so its words may be narrower.
  int StoredWordBytes() const {
    return call_.packed ? scheme_.WeightBytes(scheme_.depth_per_word()) : kWordBytes;
  }
  Value* RightWords(Value* lines, int line, int vector) {
    Value* pointer = e_.At(lines, (line * width_ + vector * lanes_) * StoredWordBytes());
    if (!call_.packed) return e_.LoadAgain(WordType(scheme_.right), lanes_, pointer);
    return ToWords(e_, scheme_,
                   e_.LoadAgain(scheme_.weight, lanes_ * scheme_.depth_per_word(), pointer));
  }

  // Multiplies `words` lines from `line` on by the left words that start `left_at` into each row.
  LlvmValues Multiply(Value* line, Value* left_at, int words, LlvmValues sums) {
    const int splits = scheme_.splits();
    for (int i = 0; i < words * splits; ++i) {
      LlvmValues right;
      for (int v = 0; v < vectors_; ++v) {
        right.push_back(SplitWords(e_, scheme_, RightWords(line, i / splits, v), i % splits));
      }
      for (int row = 0; row < rows_; ++row) {
        Value* left =
            Repeated(WordType(scheme_.left), e_.At(e_.At(left_[row], left_at), i * kWordBytes));
        for (int v = 0; v < vectors_; ++v) {
          Value*& sum = sums[row * vectors_ + v];
          sum = MultiplyAdd(e_, scheme_, left, right[v], sum);
        }
      }
    }
    return sums;
  }

  void WritePlain() {
    const auto multiply = [&](Value* word, int words, const LlvmValues& sums) {
      return Multiply(e_.At(panel_, word, width_ * StoredWordBytes()),
                      e_.Mul(word, layout_.step_bytes), words, sums);
    };
    Value* trips = e_.Div(call_.depth, PanelTripDepth(scheme_));
    LlvmValues sums(rows_ * vectors_, EmptySum(e_, scheme_));
    sums = e_.Loop(e_.Int(0), trips, 1, sums, [&](Value* trip, const LlvmValues& carried) {
      fetch_(trip);
      return multiply(e_.Mul(trip, trip_words_), trip_words_, carried);
    });
    if (call_.ragged) {
      sums = e_.Loop(
          e_.Mul(trips, trip_words_), e_.CeilDiv(call_.depth, scheme_.depth_per_word()), 1, sums,
          [&](Value* word, const LlvmValues& carried) { return multiply(word, 1, carried); });
    }
    const LlvmValues acc = RowPointers(e_, acc_, rows_);
    for (int i = 0; i < std::ssize(sums); ++i) {
      AddTo(e_, scheme_.sum, Vector(acc[i / vectors_], i % vectors_), sums[i], call_.overwrites);
    }
  }

  // The registers hold one group's integer sums, and the scaled totals too if there are enough.
  void WriteGroups() {
    const LlvmValues acc = RowPointers(e_, acc_, rows_);
    const auto place = [&](int i) { return Vector(acc[i / vectors_], i % vectors_); };
    const bool keeps = KeepsTotals(e_.isa(), scheme_);
    const auto add_group = [&](Value* group, LlvmValues totals) {
      Value* lines = e_.At(panel_, group, LinesPerGroup(scheme_) * LineBytes());
      const auto load = [&](DType dtype, int line, int vector) {
        return e_.LoadAgain(dtype, lanes_, Vector(e_.At(lines, line * LineBytes()), vector));
      };
      LlvmValues left;
      for (Value* row : left_) left.push_back(e_.At(row, group, layout_.step_bytes));
      GroupSums sums(e_, scheme_, left, vectors_);
      fetch_(group);
      for (int word = 0; word < trip_words_; ++word) {
        LlvmValues right;
        for (int v = 0; v < vectors_; ++v) right.push_back(load(DType::kI32, word, v));
        sums.Add(word, right);
      }
      LlvmValues factors(2 * vectors_);
      const auto factor = [&](int which, int v) {
        Value*& kept = factors[which * vectors_ + v];
        if (!kept || !keeps) kept = load(DType::kF32, trip_words_ + which, v);
        return kept;
      };
      for (int i = 0; i < rows_ * vectors_; ++i) {
        const int v = i % vectors_;
        Value* total = sums.AddScaled(
            i / vectors_, v, [&] { return factor(0, v); }, [&] { return factor(1, v); },
            keeps ? totals[i] : e_.LoadAgain(DType::kF32, lanes_, place(i)));
        keeps ? void(totals[i] = total) : e_.Store(total, place(i));
      }
      return totals;
    };
    const LlvmValues zeros(keeps ? rows_ * vectors_ : 0, e_.Zeros(DType::kF32, lanes_));
    const LlvmValues totals =
        e_.Loop(e_.Int(0), e_.Div(call_.depth, scheme_.group_values), 1, zeros, add_group);
    for (int i = 0; i < std::ssize(totals); ++i)
      AddTo(e_, DType::kF32, place(i), totals[i], call_.overwrites);
  }

  Emitter& e_;
  const Scheme& scheme_;
  const PanelCall& call_;
  const LeftLayout layout_;
  const int lanes_;
  const int width_;
  const int vectors_;
  const int rows_;
  const int trip_words_;
  const LlvmValues left_;
  const TripFetcher fetch_;
  // Of the panel at hand.
  Value* panel_ = nullptr;
  Rows acc_{};
};

}  // namespace

int LinesPerGroup(const Scheme& scheme) {
  return scheme.words_per_group() + (scheme.has_offsets ? 2 : 1);
}

int64_t PanelBytes(const Isa& isa, const Scheme& scheme, int64_t depth) {
  const int64_t lines = scheme.quantizes_left
                            ? ir::CeilDiv(depth, scheme.group_values) * LinesPerGroup(scheme)
                            : ir::CeilDiv(depth, scheme.depth_per_word());
  return lines * isa.panel_width() * kWordBytes;
}

ir::Packing PanelPacking(const Isa& isa, const Scheme& scheme) {
  if (scheme.format) {
    // Float codes become f32 faster along a row.
    if (!scheme.format->has_integer_codes() && !scheme.decodes_pairs) return {};
    return {static_cast<uint16_t>(isa.lanes), ir::Packing::kQuantizedDepth};
  }
  return {static_cast<uint16_t>(isa.panel_width()), static_cast<uint16_t>(scheme.depth_per_word())};
}

bool KeepsTotals(const Isa& isa, const Scheme& scheme) {
  return scheme.quantizes_left && 2 * (kRowsWithTotals + 2) * isa.panel_vectors <= isa.registers;
}

// An instruction that saturates would take the very last of 16 registers, and LLVM then spills.
int PanelRows(const Isa& isa, const Scheme& scheme) {
  if (KeepsTotals(isa, scheme)) return kRowsWithTotals;
  return isa.panel_rows - (scheme.multiply->saturates() && isa.registers == 16);
}

int PanelTripDepth(const Scheme& scheme) {
  return scheme.quantizes_left ? scheme.group_values
                               : 4 / scheme.splits() * scheme.depth_per_word();
}

void CallPanels(Emitter& e, const Scheme& scheme, int rows, PanelCall call) {
  const std::string name = absl::StrCat(
      "panel.", scheme.Name(), ".", rows, call.ragged ? ".ragged" : "",
      call.overwrites ? ".first" : "", call.packed ? ".packed" : "", call.ahead ? ".fetching" : "",
      call.ahead && call.interleaved_rows > 1 ? ".packed" : "");
  std::vector<Value**> arguments = {&call.acc.base,   &call.acc.pitch,   &call.left.base,
                                    &call.left.pitch, &call.panels.base, &call.panels.pitch,
                                    &call.count,      &call.depth};
  if (call.ahead) {
    arguments.insert(arguments.end(),
                     {&call.ahead->base, &call.ahead->pitch, &call.turn, &call.turns});
  }
  CallOutlined(e, name, arguments,
               [&](Emitter& inside) { PanelWriter(inside, scheme, rows, call).Write(); });
}

}  // namespace tilejit::cpu
