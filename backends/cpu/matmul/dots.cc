#include "backends/cpu/matmul/dots.h"

#include <numeric>

#include "absl/strings/str_cat.h"

#include "backends/cpu/matmul/instructions.h"
#include "backends/cpu/matmul/left_rows.h"
#include "backends/cpu/matmul/microkernel.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using ir::kGroupValues;
using llvm::Value;

// Lane i of the result is the sum of the lanes of `vectors[i]`. Each sum is the same tree whatever
// its place, so a row's bits do not depend on which microkernel met it.
Value* SumEach(Emitter& e, const std::array<Value*, 4>& vectors) {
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
  Value* parts = halve(halve(vectors[0], vectors[1]), halve(vectors[2], vectors[3]));
  Lanes total(e, e.Part(parts, 0, 4));
  for (int first = 4; first < lanes; first += 4) total = total + Lanes(e, e.Part(parts, first, 4));
  return total;
}

// Whether a multiply-add is one instruction, and so needs no register for its product.
bool IsFused(const Isa& isa, const Scheme& scheme) { return IsFloat(scheme.left) && isa.lanes > 4; }

// Whether a block's columns take turns, since there are no registers for the codes of two. Offsets
// leave none for the sums of two either.
bool TakesTurns(const Isa& isa, const Scheme& scheme) {
  return scheme.quantized && !scheme.format->has_offsets() && isa.lanes < 16;
}

class DotWriter {
 public:
  DotWriter(Emitter& e, const Scheme& scheme, int rows, const DotCall& call)
      : e_(e),
        scheme_(scheme),
        call_(call),
        layout_(LeftLayout::ForVectors(e.isa(), scheme)),
        lanes_(e.isa().lanes),
        rows_(rows),
        cols_(DotCols(e.isa(), scheme, rows)),
        step_(std::max(layout_.step_depth, BlockValues(scheme.weight))),
        left_(RowPointers(e, call.left, rows)),
        parked_(scheme.quantized && rows > e.isa().registers / 4
                    ? e.StackBytes(rows * cols_ * lanes_ * kWordBytes)
                    : nullptr) {}

  void Write() {
    const auto narrow = [&](Value* value) { return e_.CreateTrunc(value, e_.getInt32Ty()); };
    Value* share = e_.CreateUDiv(narrow(e_.Add(call_.turns, scheme_.WeightBytes(step_) - 1)),
                                 narrow(call_.turns));
    pace_ = e_.CreateZExt(share, e_.getInt64Ty());
    e_.Loop(e_.Int(0), e_.Int(DotStreams(e_.isa(), scheme_)), cols_,
            [&](Value* first) { WriteBlock(first); });
  }

 private:
  using WeightRows = std::vector<WeightRow>;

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
  void RaggedPlainStep(const WeightRows& weights, Value* step, LlvmValues& sums) {
    const int bytes = ByteSize(scheme_.weight);
    const LlvmValues copies =
        RowPointers(e_, {e_.StackBytes(cols_ * step_ * bytes), e_.Int(step_ * bytes)}, cols_);
    for (Value* copy : copies) e_.Store(e_.Zeros(scheme_.weight, step_), copy);
    Value* begin = e_.Mul(step, step_);
    e_.Loop(begin, call_.weights.depth, 1, [&](Value* depth) {
      for (int col = 0; col < cols_; ++col) {
        e_.Store(e_.Load(scheme_.weight, 1, e_.At(weights[col].start(), depth, bytes)),
                 e_.At(copies[col], e_.CreateSub(depth, begin), bytes));
      }
    });
    PlainStep(copies, step, sums);
  }

  // A group is summed by itself, so that the long chain of additions has one link for each.
  void DecodingStep(const WeightRow& weight, int col, Value* step, LlvmValues& sums) {
    DecodeBlock(e_, scheme_, call_.weights, weight, step, [&](int group, Value* values) {
      for (int row = 0; row < rows_; ++row) {
        Value* part = nullptr;
        for (int first = 0; first < kGroupValues; first += lanes_) {
          const Lanes left(
              e_, LoadLeft(row, step, (group * kGroupValues + first) * kWordBytes, DType::kF32));
          const Lanes right(e_, e_.Part(values, first, lanes_));
          part = part ? left.MulAdd(right, {e_, part}) : left * right;
        }
        sums[row * cols_ + col] = e_.CreateFAdd(sums[row * cols_ + col], part);
      }
    });
  }

  // The blocks that one step reads of a weight row, one for each part. In a ragged step the last
  // block stands in for those after it, where the left operand has zeros.
  std::pair<LlvmValues, ScaleReader> Locate(const WeightRow& weight, Value* step, bool ragged) {
    const bool one_block = scheme_.groups_per_block() > 1;
    Value* first = e_.Mul(step, one_block ? 1 : layout_.parts);
    LlvmValues blocks = weight.Blocks(first, one_block ? 1 : layout_.parts);
    blocks.resize(layout_.parts, blocks[0]);
    LlvmValues scales;
    for (int part = 0; part < layout_.parts; ++part) {
      Value* block = e_.Add(first, one_block ? 0 : part);
      if (ragged) {
        block = e_.Min(block, e_.Add(e_.Div(call_.weights.depth, kGroupValues), -1));
        blocks[part] = weight.Block(block);
      }
      scales.push_back(weight.ScalesOf(block, blocks[part]));
    }
    return {blocks, ScaleReader(e_, scheme_, call_.weights, scales)};
  }

  // The integer sums of a step of the left layout. Each lane, or each two, has a group of its own.
  // The last column's codes are used as they are decoded, and the others' wait for them.
  LlvmValues MultiplyGroups(const std::vector<LlvmValues>& blocks, const std::vector<int>& groups,
                            absl::FunctionRef<Value*(int row, int at)> left) {
    const int vectors = scheme_.words_per_group() / layout_.part_lanes;
    const int cols = blocks.size();
    // A few long chains of additions would leave the processor waiting.
    const int chains = vectors > 4 ? std::max(1, 4 / (rows_ * cols)) : 1;
    std::vector<LlvmValues> sums(chains, LlvmValues(rows_ * cols, EmptySum(e_, scheme_)));
    for (int row = 0; row < rows_; ++row) {
      std::fill_n(&sums[0][row * cols], cols,
                  StartGroup(e_, scheme_, [&] { return left(row, layout_.corrections_at); }));
    }
    std::vector<LlvmValues> right(vectors);
    for (int col = 0; col < cols; ++col) {
      ReadCodes(e_, scheme_, blocks[col], groups, [&](int vector, Value* words) {
        right[vector].push_back(words);
        for (int row = 0; row < rows_ && col + 1 == cols; ++row) {
          Value* codes = left(row, vector * lanes_ * kWordBytes);
          for (int i = 0; i < cols; ++i) {
            Value*& sum = sums[vector % chains][row * cols + i];
            sum = MultiplyAdd(e_, scheme_, codes, right[vector][i], sum);
          }
        }
      });
    }
    for (int i = rows_ * cols; i < chains * rows_ * cols; ++i) {
      Value*& sum = sums[0][i % (rows_ * cols)];
      sum = e_.CreateAdd(sum, sums[i / (rows_ * cols)][i % (rows_ * cols)]);
    }
    return sums[0];
  }

  Value* Parked(int index) { return e_.At(parked_, index * lanes_ * kWordBytes); }
  void Update(LlvmValues& sums, int index, absl::FunctionRef<Value*(Value*)> next) {
    if (parked_)
      return e_.Store(next(e_.LoadAgain(scheme_.sum, lanes_, Parked(index))), Parked(index));
    sums[index] = next(sums[index]);
  }

  // Of the block's columns from `first` on.
  void QuantizedStep(llvm::ArrayRef<WeightRow> weights, int first, Value* step, bool ragged,
                     LlvmValues& sums) {
    const int cols = weights.size();
    std::vector<LlvmValues> blocks;
    std::vector<ScaleReader> scales;
    for (const WeightRow& weight : weights) {
      auto [starts, reader] = Locate(weight, step, ragged);
      blocks.push_back(std::move(starts));
      scales.push_back(std::move(reader));
    }
    for (int inner = 0; inner < step_ / layout_.step_depth; ++inner) {
      std::vector<int> groups(layout_.parts);
      if (scheme_.groups_per_block() > 1)
        std::iota(groups.begin(), groups.end(), inner * layout_.parts);
      const auto spread = [&](Value* factors) {
        return factors ? e_.Shuffle(factors, factors, lanes_,
                                    [&](int lane) { return lane / layout_.part_lanes; })
                       : nullptr;
      };
      const auto left = [&](int row, int at) {
        return LoadLeft(row, step, inner * layout_.step_bytes + at, DType::kI32);
      };
      const LlvmValues parts = MultiplyGroups(blocks, groups, left);
      std::vector<ScaleReader::Factors> factors;
      for (ScaleReader& reader : scales) {
        const auto [scale, offset] = reader.Read(groups);
        factors.push_back({spread(scale), spread(offset)});
      }
      for (int row = 0; row < rows_; ++row) {
        Value* left_scale =
            LoadLeft(row, step, inner * layout_.step_bytes + layout_.scales_at, DType::kF32);
        for (int col = 0; col < cols; ++col) {
          Update(sums, row * cols_ + first + col, [&](Value* sum) {
            return AddScaled(
                e_, scheme_, parts[row * cols + col],
                {[&] { return left_scale; }, [&] { return left(row, layout_.corrections_at); },
                 [&] { return factors[col].scale; }, [&] { return factors[col].offset; }},
                sum);
          });
        }
      }
    }
  }

  LlvmValues Step(const WeightRows& weights, Value* step, bool ragged, LlvmValues sums) {
    if (scheme_.quantized) {
      const int at_once = TakesTurns(e_.isa(), scheme_) ? 1 : cols_;
      for (int col = 0; col < cols_; col += at_once)
        QuantizedStep(llvm::ArrayRef(weights).slice(col, at_once), col, step, ragged, sums);
    } else if (scheme_.format) {
      for (int col = 0; col < cols_; ++col) DecodingStep(weights[col], col, step, sums);
    } else if (ragged) {
      RaggedPlainStep(weights, step, sums);
    } else {
      LlvmValues pointers;
      for (const WeightRow& weight : weights)
        pointers.push_back(e_.At(weight.start(), step, scheme_.WeightBytes(step_)));
      PlainStep(pointers, step, sums);
    }
    return sums;
  }

  void WriteBlock(Value* first_stream) {
    LlvmValues columns;
    WeightRows weights;
    for (int col = 0; col < cols_; ++col) {
      columns.push_back(
          e_.CreateAdd(call_.index, e_.CreateMul(e_.Add(first_stream, col), call_.length)));
      weights.emplace_back(e_, scheme_, call_.weights, columns.back());
    }
    Value* whole = e_.Div(call_.weights.depth, step_);
    Value* ahead = e_.CreateAdd(call_.ahead, e_.CreateMul(e_.CreateMul(whole, pace_), call_.turn));
    // With so little to compute, the processor runs far enough ahead by itself.
    const bool fetches = TakesTurns(e_.isa(), scheme_) ? cols_ == 1 : scheme_.format || rows_ > 1;
    const int count = rows_ * cols_;
    LlvmValues sums(parked_ ? 0 : count, e_.Zeros(scheme_.sum, lanes_));
    for (int i = 0; i < count && parked_; ++i) e_.Store(e_.Zeros(scheme_.sum, lanes_), Parked(i));
    sums = e_.Loop(e_.Int(0), whole, 1, sums, [&](Value* step, const LlvmValues& carried) {
      Value* offset = e_.CreateAdd(ahead, e_.CreateMul(step, pace_));
      const int lines = ir::CeilDiv(scheme_.WeightBytes(step_), kCacheLine);
      for (int i = 0; i < cols_ * lines && fetches; ++i) {
        e_.Prefetch(e_.At(e_.At(weights[i / lines].start(), offset), i % lines * kCacheLine),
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
    for (int i = 0; i < count && parked_; ++i)
      sums.push_back(e_.Load(scheme_.sum, lanes_, Parked(i)));
    sums.resize(ir::RoundUp(count, 4), sums.back());
    for (int first = 0; first < count; first += 4) {
      Value* totals = SumEach(e_, {sums[first], sums[first + 1], sums[first + 2], sums[first + 3]});
      for (int i = first; i < std::min(count, first + 4); ++i) {
        AddTo(e_, scheme_.sum, e_.At(acc[i / cols_], columns[i % cols_], kWordBytes),
              e_.Part(totals, i - first, 1));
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
  // Where the scaled totals wait, if the integer sums of a step need the registers.
  Value* const parked_;
  Value* pace_ = nullptr;  // The bytes of each next row that one trip fetches.
};

}  // namespace

int DotStreams(const Isa& isa, const Scheme& scheme) {
  return (scheme.format && !TakesTurns(isa, scheme)) || isa.lanes == 16 ? 2 : 4;
}

int DotRows(const Isa& isa, const Scheme& scheme) {
  // Decoding costs as much as two rows, so it is shared widely.
  if (TakesTurns(isa, scheme)) return 8;
  return scheme.format || isa.registers > 16 || !IsFused(isa, scheme) ? isa.registers / 4 : 3;
}

int DotCols(const Isa& isa, const Scheme& scheme, int rows) {
  if (TakesTurns(isa, scheme)) return rows <= 2 ? DotStreams(isa, scheme) : 1;
  if (scheme.quantized) return isa.lanes == 16 && rows <= 5 ? 2 : 1;
  if (scheme.format) return scheme.groups_per_block() == 1 && rows <= 2 ? 2 : 1;
  // The left rows, one weight and, without a fused multiply-add, one product need registers too.
  const int spare = IsFused(isa, scheme) ? 1 : 2;
  return 5 * rows + spare <= isa.registers ? DotStreams(isa, scheme) : 2;
}

void CallDots(Emitter& e, const Scheme& scheme, int rows, DotCall call) {
  const std::string name = absl::StrCat("dot.", scheme.Name(), ".", rows,
                                        call.ragged ? ".ragged" : "", call.weights.ScalesName());
  std::vector<Value**> arguments = {&call.acc.base,   &call.acc.pitch, &call.left.base,
                                    &call.left.pitch, &call.index,     &call.length,
                                    &call.ahead,      &call.turn,      &call.turns};
  llvm::append_range(arguments, call.weights.Fields());
  CallOutlined(e, name, arguments,
               [&](Emitter& inside) { DotWriter(inside, scheme, rows, call).Write(); });
}

}  // namespace tilejit::cpu
