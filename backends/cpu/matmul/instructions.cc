#include "backends/cpu/matmul/instructions.h"

#include "llvm/IR/IntrinsicsAArch64.h"
#include "llvm/IR/IntrinsicsX86.h"

#include "backends/cpu/emit/lanes.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

bool Natively(const Emitter& e, Isa::Family family) {
  return !e.isa().emulated && e.isa().machine.family == family;
}

// The x86 instruction for vectors as wide as this one: 128, 256 or 512 bits.
intrinsic::ID OfWidth(Value* vector, std::array<intrinsic::ID, 3> by_width) {
  return by_width[vector->getType()->getPrimitiveSizeInBits() / 256];
}

// Element `index` of every `count`, as `to`.
Value* EveryNth(Emitter& e, Value* elements, int count, int index, DType to, bool is_signed) {
  const int lanes = LaneCount(elements) / count;
  Value* picked = e.Shuffle(elements, elements, lanes, [&](int i) { return i * count + index; });
  return e.CreateIntCast(picked, e.VectorOf(to, lanes), is_signed);
}

Value* DotPairs(Emitter& e, Value* a, Value* b, Value* sum) {
  Value* pairs[] = {e.As(DType::kI16, a), e.As(DType::kI16, b)};
  if (!Natively(e, Isa::Family::kX86)) {
    llvm::Type* wide = e.VectorOf(DType::kI32, LaneCount(pairs[0]));
    Value* products = e.CreateMul(e.CreateSExt(pairs[0], wide), e.CreateSExt(pairs[1], wide));
    return e.CreateAdd(sum, e.CreateAdd(EveryNth(e, products, 2, 0, DType::kI32, true),
                                        EveryNth(e, products, 2, 1, DType::kI32, true)));
  }
  if (e.isa().byte_dot == Isa::ByteDot::kMixed) {
    return e.CreateIntrinsic(sum->getType(), intrinsic::x86_avx512_vpdpwssd_512,
                             {sum, e.As(DType::kI32, a), e.As(DType::kI32, b)});
  }
  const intrinsic::ID pmaddwd =
      OfWidth(a, {intrinsic::x86_sse2_pmadd_wd, intrinsic::x86_avx2_pmadd_wd,
                  intrinsic::x86_avx512_pmaddw_d_512});
  Value* products = e.CreateIntrinsic(sum->getType(), pmaddwd, pairs);
  return llvm::isa<llvm::Constant>(sum) ? products : e.CreateAdd(sum, products);
}

Value* DotBytes(Emitter& e, Value* left, Value* right, Value* sum) {
  Value* a = e.As(DType::kI8, left);
  Value* b = e.As(DType::kI8, right);
  const Isa::ByteDot kind = e.isa().byte_dot;
  const auto product = [&](int count, int index, DType to) {
    return e.CreateMul(EveryNth(e, a, count, index, to, true),
                       EveryNth(e, b, count, index, to, kind == Isa::ByteDot::kSigned));
  };
  if (kind == Isa::ByteDot::kSaturating) {
    if (e.isa().emulated) {
      return e.CreateAdd(sum,
                         e.CreateBinaryIntrinsic(intrinsic::sadd_sat, product(2, 0, DType::kI16),
                                                 product(2, 1, DType::kI16)));
    }
    const intrinsic::ID pmaddubsw =
        OfWidth(a, {intrinsic::x86_ssse3_pmadd_ub_sw_128, intrinsic::x86_avx2_pmadd_ub_sw,
                    intrinsic::x86_avx512_pmaddubs_w_512});
    return e.CreateAdd(sum, e.CreateIntrinsic(sum->getType(), pmaddubsw, {b, a}));
  }
  if (e.isa().emulated) {
    for (int index = 0; index < 4; ++index) sum = e.CreateAdd(sum, product(4, index, DType::kI32));
    return sum;
  }
  if (kind == Isa::ByteDot::kSigned) {
    return e.CreateIntrinsic(sum->getType(), intrinsic::aarch64_neon_sdot, {sum, b, a});
  }
  return e.CreateIntrinsic(sum->getType(), intrinsic::x86_avx512_vpdpbusd_512, {sum, right, left});
}

Lanes HalfOfPair(Lanes words, int index) {
  return (index == 0 ? words.ShiftLeft(16) : words.Masked(~0xFFFF)).FromBits();
}

Value* DotBf16(Emitter& e, Value* a, Value* b, Value* sum) {
  if (e.isa().emulated) {
    const auto flushed = [](Lanes x) { return x.Abs().Below(0x1p-126).Select(x.Times(0), x); };
    for (int index : {1, 0}) {
      sum = flushed(
          flushed(HalfOfPair({e, a}, index)).MulAdd(flushed(HalfOfPair({e, b}, index)), {e, sum}));
    }
    return sum;
  }
  llvm::Type* pairs = llvm::FixedVectorType::get(e.getBFloatTy(), 2 * LaneCount(a));
  return e.CreateIntrinsic(sum->getType(), intrinsic::x86_avx512bf16_dpbf16ps_512,
                           {sum, e.CreateBitCast(a, pairs), e.CreateBitCast(b, pairs)});
}

}  // namespace

Value* EmptySum(Emitter& e, const Scheme& scheme) {
  if (scheme.narrow) return e.Zeros(DType::kI16, 2 * e.isa().lanes);
  return e.Zeros(IsFloat(scheme.left) ? DType::kF32 : DType::kI32, e.isa().lanes);
}

Value* FinishSum(Emitter& e, const Scheme& scheme, Value* sum) {
  if (!scheme.narrow) return sum;
  return DotPairs(e, sum, llvm::ConstantInt::get(sum->getType(), 1),
                  e.Zeros(DType::kI32, e.isa().lanes));
}

Value* MultiplyAdd(Emitter& e, const Scheme& scheme, Value* left, Value* right, Value* sum) {
  switch (scheme.left) {
    case DType::kI8:
      return DotBytes(e, left, right, sum);
    case DType::kI16:
      return DotPairs(e, left, right, sum);
    case DType::kI32:
      return e.CreateAdd(sum, e.CreateMul(left, right));
    case DType::kBF16:
      return DotBf16(e, left, right, sum);
    default:
      return Lanes(e, left).MulAdd({e, right}, {e, sum});
  }
}

Value* SplitWords(Emitter& e, const Scheme& scheme, Value* words, int split) {
  return scheme.splits() == 1 ? words : HalfOfPair({e, words}, split);
}

Value* LookUpBytes(Emitter& e, Value* bytes, const std::array<uint8_t, 16>& table) {
  llvm::Type* type = bytes->getType();
  Value* entries = llvm::ConstantDataVector::get(e.getContext(), llvm::ArrayRef(table));
  if (Natively(e, Isa::Family::kArm)) {
    return e.CreateIntrinsic(type, intrinsic::aarch64_neon_tbl1, {entries, bytes});
  }
  if (Natively(e, Isa::Family::kX86) && e.isa().byte_dot != Isa::ByteDot::kNone) {
    const intrinsic::ID pshufb =
        OfWidth(bytes, {intrinsic::x86_ssse3_pshuf_b_128, intrinsic::x86_avx2_pshuf_b,
                        intrinsic::x86_avx512_pshuf_b_512});
    Value* tables = e.Shuffle(entries, entries, LaneCount(bytes), [](int i) { return i % 16; });
    return e.CreateIntrinsic(type, pshufb, {tables, bytes});
  }
  const Lanes index(e, bytes);
  Lanes found = index.Of(table[0]);
  for (int i = 1; i < std::ssize(table); ++i) {
    found = index.Equals(index.Of(i)).Select(index.Of(table[i]), found);
  }
  return found;
}

}  // namespace tilejit::cpu
