#include "backends/cpu/matmul/dots.h"

#include <bit>

#include "absl/strings/str_cat.h"

#include "backends/cpu/matmul/instructions.h"
#include "backends/cpu/matmul/left_rows.h"
#include "backends/cpu/matmul/microkernel.h"
#include "backends/cpu/weights/row_decoder.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using ir::kActivationGroup;
using llvm::Value;

// Lane i of the result is the sum of the lanes of `vectors[i]`, of which there are 4, or as many as
// lanes. Each sum is the same tree whatever its place, so a row's bits do not depend on which
// microkernel met it.
Value* SumEach(Emitter& e, llvm::ArrayRef<Value*> vectors) {
  const int lanes = LaneCount(vectors[0]);
  // Neighbours are added within each 128 bits, which is what the machine's horizontal add does.
  const auto halve = [&](Value* a, Value* b) {
    const auto side = [&](int odd) {
      return Lanes(e, e.Shuffle(a, b, lanes, [&](int lane) {
        return (lane & 2 ? lanes : 0) + lane / 4 * 4 + lane % 2 * 2 + odd;
      }));
    };
    return side(0) + side(1);
  };
  LlvmValues parts;
  for (size_t i = 0; i < vectors.size(); i += 4) {
    parts.push_back(
        halve(halve(vectors[i], vectors[i + 1]), halve(vectors[i + 2], vectors[i + 3])));
  }
  // Then neighbouring quads are.
  Value* all = e.Join(parts);
  for (int count = LaneCount(all) / 2; count >= std::ssize(vectors); count /= 2) {
    const auto side = [&](int odd) {
      return Lanes(e, e.Shuffle(all, all, count,
                                [&](int lane) { return lane / 4 * 8 + odd * 4 + lane % 4; }));
    };
    all = side(0) + side(1);
  }
  return all;
}

// Whether a multiply-add is one instruction, and so needs no register for its product.
bool IsFused(const Isa& isa, const Scheme& scheme) { return IsFloat(scheme.left) && isa.lanes > 4; }

class DotWriter {
 public:
  DotWriter(Emitter& e, const Scheme& scheme, int rows, const DotCall& call)
      : e_(e),
        scheme_(scheme),
        call_(call),
        layout_(LeftLayout::ForVectors(e.isa(), scheme)),
        lanes_(e.isa().lanes),
        rows_(rows),
        cols_(call.short_rows
                  ? std::min<int>(8, e.isa().registers / 2 / std::bit_ceil<unsigned>(rows))
                  : DotCols(e.isa(), scheme, rows)),
        step_(std::max(layout_.step_depth, BlockValues(scheme.weight))),
        left_(RowPointers(e, call.left, rows)) {}

  void Write() {
    if (call_.short_rows) {
      pace_ = e_.Int(scheme_.WeightBytes(step_));
      return e_.Loop(e_.Int(0), call_.weights.count, cols_,
                     [&](Value* first) { WriteBlock(first); });
    }
    const auto narrow = [&](Value* value) { return e_.CreateTrunc(value, e_.getInt32Ty()); };
    Value* share = e_.CreateUDiv(narrow(e_.Add(call_.turns, scheme_.WeightBytes(step_) - 1)),
                                 narrow(call_.turns));
    pace_ = e_.CreateZExt(share, e_.getInt64Ty());
    e_.Loop(e_.Int(0), e_.Int(DotStreams(e_.isa(), scheme_)), cols_,
            [&](Value* first) { WriteBlock(first); });
  }

 private:
  using Streams = std::vector<WeightRows>;  // One row each.

  Value* LoadLeft(int row, Value* step, int offset, DType dtype) {
    const int bytes = step_ / layout_.step_depth * layout_.step_bytes;
    return e_.LoadAgain(dtype, lanes_, e_.At(e_.At(left_[row], step, bytes), offset));
  }

  // The smaller side of the block waits in registers while the other passes by.
  void PlainStep(const LlvmValues& weights, Value* step, LlvmValues& sums) {
    for (int split = 0; split < scheme_.splits(); ++split) {
      LlvmValues left(rows_), right(cols_);
      const auto load_left = [&](int row) {
        left[row] = LoadLeft(row, step, split * lanes_ * kWordBytes, WordType(scheme_.left));
      };
      const auto load_right = [&](int col) {
        Value* words = ToWords(e_, scheme_, e_.LoadAgain(scheme_.weight, step_, weights[col]));
        right[col] = SplitWords(e_, scheme_, words, split);
      };
      const bool left_waits = rows_ <= cols_;
      for (int i = 0; i < rows_ * cols_; ++i) {
        const int row = left_waits ? i % rows_ : i / cols_;
        const int col = left_waits ? i / rows_ : i % cols_;
        if (!left[row]) load_left(row);
        if (!right[col]) load_right(col);
        Value*& sum = sums[row * cols_ + col];
        sum = MultiplyAdd(e_, scheme_, left[row], right[col], sum);
      }
    }
  }

  // The weights' last partial vector is copied out: what follows it may be NaN, or unmapped.
  void RaggedPlainStep(const Streams& weights, Value* step, LlvmValues& sums) {
    const int bytes = ByteSize(scheme_.weight);
    const LlvmValues copies =
        RowPointers(e_, {e_.StackBytes(cols_ * step_ * bytes), e_.Int(step_ * bytes)}, cols_);
    Value* begin = e_.Mul(step, step_);
    Value* zeros = e_.Zeros(scheme_.weight, step_);
    if (e_.isa().Has("+avx512bw") && !e_.isa().emulated) {
      Value* left_over = e_.CreateSub(call_.weights.depth, begin);
      Value* bits =
          e_.CreateTrunc(e_.Add(e_.CreateShl(e_.Int(1), left_over), -1), e_.getIntNTy(step_));
      Value* mask = e_.CreateBitCast(bits, e_.VectorOf(DType::kBool, step_));
      for (int col = 0; col < cols_; ++col) {
        Value* from = e_.At(weights[col].starts()[0], begin, bytes);
        e_.Store(e_.CreateMaskedLoad(zeros->getType(), from, llvm::Align(1), mask, zeros),
                 copies[col]);
      }
      return PlainStep(copies, step, sums);
    }
    for (Value* copy : copies) e_.Store(zeros, copy);
    e_.Loop(begin, call_.weights.depth, 1, [&](Value* depth) {
      for (int col = 0; col < cols_; ++col) {
        e_.Store(e_.Load(scheme_.weight, 1, e_.At(weights[col].starts()[0], depth, bytes)),
                 e_.At(copies[col], e_.CreateSub(depth, begin), bytes));
      }
    });
    PlainStep(copies, step, sums);
  }

  // A group is summed by itself, so that the long chain of additions has one link for each.
  void DecodingStep(const WeightRows& weight, int col, Value* step, LlvmValues& sums) {
    DecodeAlongRow(e_, *scheme_.format, weight, step, [&](int group, Value* values) {
      for (int row = 0; row < rows_; ++row) {
        Value* part = nullptr;
        for (int first = 0; first < kActivationGroup; first += lanes_) {
          const Lanes left(e_, LoadLeft(row, step, (group + first) * kWordBytes, DType::kF32));
          const Lanes right(e_, e_.Part(values, first, lanes_));
          part = part ? left.MulAdd(right, {e_, part}) : left * right;
        }
        sums[row * cols_ + col] = e_.CreateFAdd(sums[row * cols_ + col], part);
      }
    });
  }

  LlvmValues Step(const Streams& weights, Value* step, bool ragged, LlvmValues sums) {
    if (scheme_.format) {
      for (int col = 0; col < cols_; ++col) DecodingStep(weights[col], col, step, sums);
    } else if (ragged) {
      RaggedPlainStep(weights, step, sums);
    } else {
      LlvmValues pointers;
      for (const WeightRows& weight : weights)
        pointers.push_back(e_.At(weight.starts()[0], step, scheme_.WeightBytes(step_)));
      PlainStep(pointers, step, sums);
    }
    return sums;
  }

  void WriteBlock(Value* first_stream) {
    LlvmValues columns;
    Streams weights;
    for (int col = 0; col < cols_; ++col) {
      Value* stream = e_.Add(first_stream, col);
      columns.push_back(call_.short_rows
                            ? stream
                            : e_.CreateAdd(call_.index, e_.CreateMul(stream, call_.length)));
      weights.emplace_back(e_, call_.weights, columns.back(), 1);
    }
    Value* whole = e_.Div(call_.weights.depth, step_);
    Value* ahead = e_.CreateAdd(call_.ahead, e_.CreateMul(e_.CreateMul(whole, pace_), call_.turn));
    // With so little to compute, the processor runs far enough ahead by itself.
    const bool fetches = scheme_.format || rows_ > 1 || call_.short_rows;
    const int count = rows_ * cols_;
    LlvmValues sums(count, e_.Zeros(scheme_.sum, lanes_));
    sums = e_.Loop(e_.Int(0), whole, 1, sums, [&](Value* step, const LlvmValues& carried) {
      Value* offset = e_.CreateAdd(ahead, e_.CreateMul(step, pace_));
      const int lines = ir::CeilDiv(scheme_.WeightBytes(step_), kCacheLine);
      for (int i = 0; i < cols_ * lines && fetches; ++i) {
        e_.Prefetch(e_.At(e_.At(weights[i / lines].starts()[0], offset), i % lines * kCacheLine),
                    /*level=*/1);
      }
      return Step(weights, step, false, carried);
    });
    if (call_.ragged) {
      sums = e_.Loop(whole, e_.CeilDiv(call_.weights.depth, step_), 1, sums,
                     [&](Value* step, const LlvmValues& carried) {
                       return Step(weights, step, true, carried);
                     });
    }

    const LlvmValues acc = RowPointers(e_, call_.acc, rows_);
    const int at_once = call_.short_rows ? lanes_ : 4;
    const int adjacent = call_.short_rows ? std::min(cols_, lanes_) : 1;
    sums.resize(ir::RoundUp(count, at_once), sums.back());
    for (int first = 0; first < count; first += at_once) {
      Value* totals = SumEach(e_, llvm::ArrayRef(sums).slice(first, at_once));
      for (int i = first; i < std::min(count, first + at_once); i += adjacent) {
        AddTo(e_, scheme_.sum, e_.At(acc[i / cols_], columns[i % cols_], kWordBytes),
              e_.Part(totals, i - first, adjacent));
      }
    }
  }

  Emitter& e_;
  const Scheme& scheme_;
  const DotCall& call_;
  const LeftLayout layout_;
  const int lanes_;
  const int rows_;
  const int cols_;
  const int step_;  // The depth of one trip: a vector, or whole blocks.
  const LlvmValues left_;
  Value* pace_ = nullptr;  // The bytes of each next row that one trip fetches.
};

}  // namespace

int DotStreams(const Isa& isa, const Scheme& scheme) {
  return scheme.format || isa.lanes == 16 ? 2 : 4;
}

bool HasShortRows(const Scheme& scheme, int64_t depth) {
  return depth <= 256 && BlockValues(scheme.weight) <= kActivationGroup;
}

int DotRows(const Isa& isa, const Scheme& scheme) {
  return scheme.format || isa.registers > 16 || !IsFused(isa, scheme) ? isa.registers / 4 : 3;
}

int DotCols(const Isa& isa, const Scheme& scheme, int rows) {
  if (scheme.format) return scheme.format->unit_values() == kActivationGroup && rows <= 2 ? 2 : 1;
  // The left rows, one weight and, without a fused multiply-add, one product need registers too.
  const int spare = IsFused(isa, scheme) ? 1 : 2;
  return 5 * rows + spare <= isa.registers ? DotStreams(isa, scheme) : 2;
}

void CallDots(Emitter& e, const Scheme& scheme, int rows, DotCall call) {
  const std::string name =
      absl::StrCat("dot.", scheme.Name(), ".", rows, call.ragged ? ".ragged" : "",
                   call.short_rows ? ".short" : "", call.weights.Name());
  std::vector<Value**> arguments = {&call.acc.base,   &call.acc.pitch, &call.left.base,
                                    &call.left.pitch, &call.index,     &call.length,
                                    &call.ahead,      &call.turn,      &call.turns};
  llvm::append_range(arguments, call.weights.Fields());
  CallOutlined(e, name, arguments,
               [&](Emitter& inside) { DotWriter(inside, scheme, rows, call).Write(); });
}

}  // namespace tilejit::cpu
