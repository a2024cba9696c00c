#include "backends/cpu/microkernels.h"

#include "absl/strings/str_cat.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/Module.h"

#include "backends/cpu/lanes.h"
#include "backends/cpu/scalar_ops.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

struct Arguments {
  explicit Arguments(const Emitter& e) {
    Value** fields[] = {&acc, &left, &right, &acc_pitch, &left_pitch, &right_pitch, &depth, &count};
    for (int i = 0; i < std::ssize(fields); ++i) *fields[i] = e.function()->getArg(i);
  }
  static constexpr int kPointers = 3;
  static constexpr int kIntegers = 5;

  Value *acc, *left, *right, *acc_pitch, *left_pitch, *right_pitch, *depth, *count;
};

LlvmValues RowPointers(Emitter& e, Value* first, Value* pitch, int rows) {
  LlvmValues pointers;
  for (int row = 0; row < rows; ++row) pointers.push_back(e.At(first, pitch, row));
  return pointers;
}

Value* MultiplyAdd(Emitter& e, WordFormat format, Value* a, Value* b, Value* sum) {
  if (format.element == DType::kF32) return Lanes(e, a).MulAdd({e, b}, {e, sum});
  if (format.element == DType::kI32) return e.CreateAdd(sum, e.CreateMul(a, b));
  const int lanes = LaneCount(a);
  llvm::Type* pairs = e.VectorOf(DType::kI16, 2 * lanes);
  const auto pmaddwd =
      lanes == 8 ? llvm::Intrinsic::x86_avx2_pmadd_wd : llvm::Intrinsic::x86_sse2_pmadd_wd;
  return e.CreateAdd(sum,
                     e.CreateIntrinsic(sum->getType(), pmaddwd,
                                       {e.CreateBitCast(a, pairs), e.CreateBitCast(b, pairs)}));
}

void AddTo(Emitter& e, DType dtype, Value* pointer, Value* vector) {
  e.Store(Lanes(e, e.Load(dtype, LaneCount(vector), pointer)) + Lanes(e, vector), pointer);
}

// Lane i of the result is the sum of vectors[i]'s lanes. Each sum is the same tree however many
// vectors there are, so a row's bits do not depend on which microkernel met it.
Value* SumEach(Emitter& e, LlvmValues vectors) {
  const int count = vectors.size();
  const int lanes = LaneCount(vectors[0]);
  // Neighbours are added within each 128 bits, which is what the machine's horizontal add does.
  for (int level = 0; level < 2; ++level) {
    LlvmValues halved;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      const auto side = [&](int odd) {
        return Lanes(e, e.Shuffle(vectors[i], vectors[i + 1], lanes, [&](int lane) {
          return (lane & 2 ? lanes : 0) + lane / 4 * 4 + lane % 2 * 2 + odd;
        }));
      };
      halved.push_back(side(0) + side(1));
    }
    vectors = std::move(halved);
  }
  // Each vector now holds four sums, once for each 128 bits.
  const auto part = [&](int index) {
    return Lanes(e, e.Shuffle(vectors.front(), vectors.back(), count,
                              [&](int lane) { return lane / 4 * lanes + index * 4 + lane % 4; }));
  };
  Lanes total = part(0);
  for (int index = 1; index < lanes / 4; ++index) total = total + part(index);
  return total;
}

class DotWriter {
 public:
  DotWriter(Emitter& e, WordFormat format, DType weight, int rows, bool ragged)
      : e_(e),
        args_(e),
        format_(format),
        weight_(weight),
        rows_(rows),
        ragged_(ragged),
        // A single row has registers to spare, and memory likes many streams.
        cols_(rows == 1 ? Microkernels::kDotWidth : e.isa().dot_cols),
        step_(e.isa().lanes * format.per_word()),
        left_(RowPointers(e, args_.left, args_.left_pitch, rows)) {}

  void Write() {
    Value* end = e_.Min(args_.count, e_.Int(Microkernels::kDotWidth));
    e_.Loop(e_.Int(0), end, cols_, [&](Value* first) { WriteBlock(first); });
  }

 private:
  LlvmValues Step(const LlvmValues& weights, Value* weight_depth, Value* depth, LlvmValues sums) {
    const int lanes = e_.isa().lanes;
    LlvmValues left;
    for (Value* row : left_) {
      left.push_back(e_.Load(format_.sum, lanes, e_.At(row, depth, ByteSize(format_.element))));
    }
    for (int col = 0; col < cols_; ++col) {
      Value* right = LoadWords(e_, format_, weight_, lanes,
                               e_.At(weights[col], weight_depth, ByteSize(weight_)));
      for (int row = 0; row < rows_; ++row) {
        Value*& sum = sums[row * cols_ + col];
        sum = MultiplyAdd(e_, format_, left[row], right, sum);
      }
    }
    return sums;
  }

  // The weights' last partial vector is copied out: what follows it may be NaN, or unmapped.
  LlvmValues RaggedStep(const LlvmValues& weights, Value* whole, const LlvmValues& sums) {
    const int bytes = ByteSize(weight_);
    const LlvmValues copies =
        RowPointers(e_, e_.StackBytes(cols_ * step_ * bytes), e_.Int(step_ * bytes), cols_);
    return e_.Loop(whole, args_.depth, step_, sums, [&](Value*, const LlvmValues& carried) {
      for (Value* copy : copies) e_.Store(e_.Zeros(weight_, step_), copy);
      e_.Loop(whole, args_.depth, 1, [&](Value* depth) {
        for (int col = 0; col < cols_; ++col) {
          e_.Store(e_.Load(weight_, 1, e_.At(weights[col], depth, bytes)),
                   e_.At(copies[col], e_.CreateSub(depth, whole), bytes));
        }
      });
      return Step(copies, e_.Int(0), whole, carried);
    });
  }

  void WriteBlock(Value* first) {
    // Past the last column, that column is read again and its sums land in the padding.
    LlvmValues weights;
    for (int col = 0; col < cols_; ++col) {
      Value* clamped = e_.Min(e_.Add(first, col), e_.Add(args_.count, -1));
      weights.push_back(e_.At(args_.right, e_.CreateMul(clamped, args_.right_pitch)));
    }
    // The next block of weight rows is fetched at the pace at which this one is used.
    Value* ahead = e_.At(weights[0], args_.right_pitch, cols_);
    const int bytes_per_depth = cols_ * ByteSize(weight_);

    Value* whole = ragged_ ? e_.RoundDown(args_.depth, step_) : args_.depth;
    LlvmValues sums(rows_ * cols_, e_.Zeros(format_.sum, e_.isa().lanes));
    sums = e_.Loop(e_.Int(0), whole, step_, sums, [&](Value* depth, const LlvmValues& carried) {
      for (int offset = 0; offset < step_ * bytes_per_depth; offset += kCacheLine) {
        e_.Prefetch(e_.At(e_.At(ahead, depth, bytes_per_depth), offset));
      }
      return Step(weights, depth, depth, carried);
    });
    if (ragged_) sums = RaggedStep(weights, whole, sums);

    const LlvmValues acc =
        RowPointers(e_, e_.At(args_.acc, first, kWordBytes), args_.acc_pitch, rows_);
    for (int row = 0; row < rows_; ++row) {
      const auto own = sums.begin() + row * cols_;
      AddTo(e_, format_.sum, acc[row], SumEach(e_, {own, own + cols_}));
    }
  }

  Emitter& e_;
  const Arguments args_;
  const WordFormat format_;
  const DType weight_;
  const int rows_;
  const bool ragged_;
  const int cols_;
  const int step_;  // Elements of depth in a vector.
  const LlvmValues left_;
};

void WritePanel(Emitter& e, WordFormat format, int rows) {
  const Arguments args(e);
  const int lanes = e.isa().lanes;
  const int vectors = e.isa().panel_vectors;
  const int vector_bytes = lanes * kWordBytes;
  const LlvmValues left = RowPointers(e, args.left, args.left_pitch, rows);

  e.Loop(e.Int(0), args.count, 1, [&](Value* index) {
    Value* panel = e.At(args.right, e.CreateMul(index, args.right_pitch));
    LlvmValues sums(rows * vectors, e.Zeros(format.sum, lanes));
    sums = e.Loop(e.Int(0), args.depth, 1, sums, [&](Value* word, LlvmValues carried) {
      Value* line = e.At(panel, word, vectors * vector_bytes);
      LlvmValues right;
      for (int v = 0; v < vectors; ++v)
        right.push_back(e.Load(format.sum, lanes, e.At(line, v * vector_bytes)));
      for (int row = 0; row < rows; ++row) {
        Value* scalar = e.Repeat(e.Load(format.sum, 1, e.At(left[row], word, kWordBytes)), lanes);
        for (int v = 0; v < vectors; ++v) {
          Value*& sum = carried[row * vectors + v];
          sum = MultiplyAdd(e, format, scalar, right[v], sum);
        }
      }
      return carried;
    });
    const LlvmValues acc =
        RowPointers(e, e.At(args.acc, index, vectors * vector_bytes), args.acc_pitch, rows);
    for (int i = 0; i < rows * vectors; ++i) {
      AddTo(e, format.sum, e.At(acc[i / vectors], i % vectors * vector_bytes), sums[i]);
    }
  });
}

llvm::Function* Outlined(llvm::Module& module, const Isa& isa, const std::string& name,
                         absl::FunctionRef<void(Emitter&)> write) {
  if (llvm::Function* known = module.getFunction(name)) return known;
  Emitter e(module, isa, name, Arguments::kPointers, Arguments::kIntegers);
  write(e);
  e.CreateRetVoid();
  return e.function();
}

}  // namespace

WordFormat WordFormat::For(DType left, DType right) {
  if (IsFloat(left)) return {DType::kF32, DType::kF32};
  return {left == DType::kI32 || right == DType::kI32 ? DType::kI32 : DType::kI16, DType::kI32};
}

Value* LoadWords(Emitter& e, WordFormat format, DType stored, int words, Value* pointer) {
  Value* elements = e.Load(stored, words * format.per_word(), pointer);
  return e.CreateBitCast(EmitCast(e, elements, stored, format.element),
                         e.VectorOf(format.sum, words));
}

llvm::Function* Microkernels::Panel(WordFormat format, int rows) {
  return Outlined(module_, isa_, absl::StrCat("panel.", Name(format.element), ".", rows),
                  [&](Emitter& e) { WritePanel(e, format, rows); });
}

llvm::Function* Microkernels::Dot(WordFormat format, DType weight, int rows, bool ragged) {
  const std::string name = absl::StrCat("dot.", Name(format.element), ".", Name(weight), ".", rows,
                                        ragged ? ".ragged" : "");
  return Outlined(module_, isa_, name,
                  [&](Emitter& e) { DotWriter(e, format, weight, rows, ragged).Write(); });
}

}  // namespace tilejit::cpu
