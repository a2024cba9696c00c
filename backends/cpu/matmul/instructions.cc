#include "backends/cpu/matmul/instructions.h"

#include "llvm/IR/Module.h"

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/emit/scalar_ops.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

Lanes HalfOfPair(Lanes words, int index) {
  return (index == 0 ? words.ShiftLeft(16) : words.Masked(~0xFFFF)).FromBits();
}

// As vdpbf16ps does, this takes subnormal operands and sums as 0.
Value* SpellOutBf16(Emitter& e, Value* left, Value* right, Value* sum) {
  const auto flushed = [](Lanes x) { return x.Abs().Below(0x1p-126).Select(x.Times(0), x); };
  for (int index : {1, 0}) {
    sum = flushed(flushed(HalfOfPair({e, left}, index))
                      .MulAdd(flushed(HalfOfPair({e, right}, index)), {e, sum}));
  }
  return sum;
}

// What the row's instruction does, in plain IR.
Value* SpellOut(Emitter& e, const Multiply& row, Value* left, Value* right, Value* sum) {
  if (row.left == DType::kF32) return Lanes(e, left).MulAdd({e, right}, {e, sum});
  if (row.left == DType::kBF16) return SpellOutBf16(e, left, right, sum);
  const auto widened = [&](Value* words, DType dtype) {
    return EmitCast(e, e.As(dtype, words), dtype, row.sum);
  };
  Value* products = e.CreateMul(widened(left, row.left), widened(right, row.right));
  Value* total = nullptr;
  for (int k = 0; k < row.k0; ++k) {
    Value* term =
        e.Shuffle(products, products, LaneCount(sum), [&](int i) { return i * row.k0 + k; });
    total = !total            ? term
            : row.saturates() ? e.CreateBinaryIntrinsic(llvm::Intrinsic::sadd_sat, total, term)
                              : e.CreateAdd(total, term);
  }
  return e.CreateAdd(sum, total);
}

Value* Apply(Emitter& e, const Multiply& row, Value* left, Value* right, Value* sum) {
  if (row.intrinsic.empty() || e.isa().emulated) return SpellOut(e, row, left, right, sum);
  const std::string name(row.intrinsic);
  const llvm::Intrinsic::ID id = llvm::Function::lookupIntrinsicID(name);
  std::vector<llvm::Type*> overloads;
  if (llvm::Intrinsic::isOverloaded(id)) {
    overloads = {sum->getType(), e.VectorOf(row.left, row.n0 * row.k0)};
  }
  llvm::Function* instruction = llvm::Intrinsic::getDeclaration(&e.module(), id, overloads);
  LlvmValues operands = {right, left};
  // Only the last operand can come from memory, and a float weight needs no decoding on its way.
  if (IsFloat(row.right)) std::swap(operands[0], operands[1]);
  if (row.accumulates) operands.insert(operands.begin(), sum);
  for (const auto [operand, parameter] : llvm::zip(operands, instruction->args())) {
    operand = e.CreateBitCast(operand, parameter.getType());
  }
  Value* result = e.CreateCall(instruction, operands);
  const auto* constant = llvm::dyn_cast<llvm::Constant>(sum);
  return row.accumulates || (constant && constant->isNullValue()) ? result
                                                                  : e.CreateAdd(sum, result);
}

// Adds each two neighbours of the 16-bit sums to a 32-bit one.
Value* AddWidened(Emitter& e, Value* narrow, Value* sum) {
  return Apply(e, *FindMultiply(e.isa(), DType::kI16), narrow,
               llvm::ConstantInt::get(narrow->getType(), 1), sum);
}

}  // namespace

Value* ToElements(Emitter& e, const Scheme& scheme, Value* elements) {
  const Lanes converted(e, EmitCast(e, elements, scheme.weight, scheme.right));
  return scheme.bias == 0 ? converted : converted.Plus(-scheme.bias);
}

Value* ToWords(Emitter& e, const Scheme& scheme, Value* elements) {
  return e.As(WordType(scheme.right), ToElements(e, scheme, elements));
}

Value* SplitWords(Emitter& e, const Scheme& scheme, Value* words, int split) {
  return scheme.splits() == 1 ? words : HalfOfPair({e, words}, split);
}

Value* EmptySum(Emitter& e, const Scheme& scheme) {
  if (scheme.narrow) return e.Zeros(DType::kI16, 2 * e.isa().lanes);
  return e.Zeros(IsFloat(scheme.left) ? DType::kF32 : DType::kI32, e.isa().lanes);
}

Value* FinishSum(Emitter& e, const Scheme& scheme, Value* sum) {
  return scheme.narrow ? AddWidened(e, sum, e.Zeros(DType::kI32, e.isa().lanes)) : sum;
}

Value* MultiplyAdd(Emitter& e, const Scheme& scheme, Value* left, Value* right, Value* sum) {
  const Multiply& row = *scheme.multiply;
  if (!row.saturates() || scheme.narrow) return Apply(e, row, left, right, sum);
  return AddWidened(e, Apply(e, row, left, right, e.Zeros(row.sum, row.n0)), sum);
}

}  // namespace tilejit::cpu
