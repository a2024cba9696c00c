#include "backends/cpu/emit/scalar_ops.h"

#include "absl/strings/match.h"
#include "llvm/IR/IntrinsicsX86.h"

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/emit/lookup.h"
#include "ir/math/functions.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using ir::ScalarOp;
using llvm::Value;

constexpr int32_t kMagnitude = 0x7FFFFFFF;
constexpr int32_t kExponent = 0x7F800000;
// f16 has 13 fewer mantissa bits than f32, and its exponent's bias is 112 less.
constexpr int kF16Shift = 13;
constexpr int32_t kF16Rebias = 112 << 23;

llvm::Type* HalfVector(Emitter& e, int lanes) {
  return llvm::FixedVectorType::get(e.getHalfTy(), lanes);
}

Lanes Widen(Emitter& e, Value* half, DType from) {
  const int lanes = LaneCount(half);
  if (from == DType::kF16 && e.isa().machine.converts_f16) {
    return {e, e.CreateFPExt(e.CreateBitCast(half, HalfVector(e, lanes)),
                             e.VectorOf(DType::kF32, lanes))};
  }
  const Lanes bits(e, e.CreateZExt(half, e.VectorOf(DType::kI32, lanes)));
  const Lanes high = bits.ShiftLeft(16).FromBits();
  if (from == DType::kBF16) return high;

  const Lanes magnitude = bits.Masked(0x7FFF);
  const Lanes moved = magnitude.ShiftLeft(kF16Shift);
  const Lanes normal =
      magnitude.Below(0x7C00).Select(moved.Plus(kF16Rebias), moved | moved.Of(kExponent));
  const Lanes subnormal = magnitude.ToFloat().Times(0x1p-24);
  return magnitude.Below(0x400).Select(subnormal, normal.FromBits()).WithSignOf(high);
}

// Drops the low bits of `bits`, rounding to nearest even.
Lanes RoundOff(Lanes bits, int dropped) {
  const Lanes odd = bits.ShiftRight(dropped).Masked(1);
  return (bits + odd.Plus((1 << (dropped - 1)) - 1)).ShiftRight(dropped);
}

Lanes ToF16Bits(Lanes x) {
  const Lanes magnitude = x.Bits().Masked(kMagnitude);
  const Lanes normal = RoundOff(magnitude.Plus(-kF16Rebias), kF16Shift).AtMost(0x7C00);
  // Added to 0.5, a small value is rounded to a multiple of 2^-24, the subnormals' spacing.
  const Lanes subnormal = x.Abs().Plus(0.5).Bits() - x.Of(0.5).Bits();
  const Lanes finite = x.Abs().Below(0x1p-14).Select(subnormal, normal);
  return x.IsNan().Select(finite.Of(0x7E00), finite) | x.Bits().ShiftRight(16).Masked(0x8000);
}

Value* Narrow(Lanes x, DType to) {
  Emitter& e = x.emitter();
  const int lanes = LaneCount(x);
  if (to == DType::kF16 && e.isa().machine.converts_f16) {
    return e.CreateBitCast(e.CreateFPTrunc(x, HalfVector(e, lanes)), e.VectorOf(to, lanes));
  }
  const Lanes bits = to == DType::kF16
                         ? ToF16Bits(x)
                         : x.IsNan().Select(x.Bits().Of(0x7FC0), RoundOff(x.Bits(), 16));
  return e.CreateTrunc(bits, e.VectorOf(to, lanes));
}

// LLVM's own saturating conversion goes lane by lane on x86.
Value* Saturate(Lanes x, DType to) {
  Emitter& e = x.emitter();
  llvm::Type* type = e.VectorOf(to, LaneCount(x));
  const Lanes raised = x.IsNan().Select(x.Of(0), x).AtLeast(Lowest(to));
  if (ByteSize(to) < 4) {
    llvm::Type* wide = e.VectorOf(DType::kI32, LaneCount(x));
    return e.CreateTrunc(e.CreateFPToSI(raised.AtMost(Highest(to)), wide), type);
  }
  // The highest value is no f32, but the lowest one's negation is.
  return e.CreateSelect(raised.Below(-static_cast<double>(Lowest(to))),
                        e.CreateFPToSI(raised, type), llvm::ConstantInt::get(type, Highest(to)));
}

// Vectors divide only floats. One with more bits than the operands gives the same whole part.
Lanes Quotient(Lanes a, Lanes b, DType dtype) {
  if (dtype == DType::kI64) return a / b;
  Emitter& e = a.emitter();
  llvm::Type* real = llvm::FixedVectorType::get(
      dtype == DType::kI32 ? e.getDoubleTy() : e.getFloatTy(), LaneCount(a));
  Value* quotient = e.CreateFDiv(e.CreateSIToFP(a, real), e.CreateSIToFP(b, real));
  return {e, e.CreateTrunc(e.CreateFPToSI(quotient, e.VectorOf(DType::kI32, LaneCount(a))),
                           e.VectorOf(dtype, LaneCount(a)))};
}

// The hardware traps on x / 0 and on the lowest value / -1.
Lanes DivideIntegers(Lanes a, Lanes b, DType dtype) {
  const Lanes by_zero = b.Equals(b.Of(0));
  const Lanes by_minus_one = b.Equals(b.Of(-1));
  const Lanes quotient = Quotient(a, (by_zero | by_minus_one).Select(b.Of(1), b), dtype);
  return by_zero.Select(a.Of(0), by_minus_one.Select(a.Of(0) - a, quotient));
}

Value* LdexpOnAvx512(Lanes x, Lanes n) {
  constexpr int kCurrentRounding = 4;
  Emitter& e = x.emitter();
  LlvmValues parts;
  for (int first = 0; first < LaneCount(x); first += 16) {
    Value* part = e.Part(x, first, 16);
    parts.push_back(e.CreateIntrinsic(
        part->getType(), llvm::Intrinsic::x86_avx512_mask_scalef_ps_512,
        {part, e.Part(n, first, 16), part, e.getInt16(0xFFFF), e.getInt32(kCurrentRounding)}));
  }
  return e.Join(parts);
}

// The long program runs only if a lane needs it, and no lane's result depends on the others.
Value* EmitWithShortcut(Lanes x, const ir::ScalarFunction& function) {
  Emitter& e = x.emitter();
  const Lanes is_small = x.Abs().Below(function.shortcut->limit);
  const Lanes quick(e, EmitProgram(e, function.shortcut->program, {x}));
  Value* trips = e.CreateZExt(e.CreateNot(e.CreateAndReduce(is_small)), e.getInt64Ty());
  return e.Loop(e.Int(0), trips, 1, {quick}, [&](Value*, const LlvmValues&) {
    return LlvmValues{is_small.Select(quick, {e, EmitProgram(e, function.program, {x})})};
  })[0];
}

}  // namespace

Value* EmitCast(Emitter& e, Value* x, DType from, DType to) {
  if (from == to) return x;
  const int lanes = LaneCount(x);
  // LLVM 19's Arm code generator crashes on a vector of one f16.
  if (lanes == 1 && (from == DType::kF16 || to == DType::kF16)) {
    return e.Part(EmitCast(e, e.Repeat(x, 4), from, to), 0, 1);
  }
  const bool is_signed = IsSignedInteger(from);
  if (!IsFloat(from) && !IsFloat(to)) {
    return to == DType::kBool ? e.CreateIsNotNull(x)
                              : e.CreateIntCast(x, e.VectorOf(to, lanes), is_signed);
  }
  Lanes real(e, x);
  if (!IsFloat(from)) {
    const DType wide = from == DType::kI64 ? from : DType::kI32;
    real = Lanes(e, e.CreateIntCast(x, e.VectorOf(wide, lanes), is_signed)).ToFloat();
  } else if (from != DType::kF32) {
    real = Widen(e, x, from);
  }
  if (to == DType::kF32) return real;
  if (to == DType::kBool) return e.CreateNot(real.Equals(real.Of(0)));
  return IsFloat(to) ? Narrow(real, to) : Saturate(real, to);
}

Value* EmitScalarOp(Emitter& e, ScalarOp op, const LlvmValues& operands, DType from, DType to) {
  const Lanes a(e, operands.front());
  const Lanes b(e, operands.back());
  const bool real = IsFloat(from);
  switch (op) {
    case ScalarOp::kNeg:
      return real ? e.CreateFNeg(a) : e.CreateNeg(a);
    case ScalarOp::kAbs:
      return real ? a.Abs() : a.Below(0).Select(a.Of(0) - a, a);
    case ScalarOp::kSqrt:
      return e.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, a);
    case ScalarOp::kAdd:
      return a + b;
    case ScalarOp::kSub:
      return a - b;
    case ScalarOp::kMul:
      return a * b;
    case ScalarOp::kDiv:
      return real ? a / b : DivideIntegers(a, b, from);
    case ScalarOp::kMulAdd:
      return a.MulAdd({e, operands[1]}, b);
      // The inner select is the machine's max or min, which gives b if either is NaN.
    case ScalarOp::kMax:
      return real ? a.IsNan().Select(a, (b < a).Select(a, b)) : (b < a).Select(a, b);
    case ScalarOp::kMin:
      return real ? a.IsNan().Select(a, (a < b).Select(a, b)) : (a < b).Select(a, b);
    case ScalarOp::kLess:
      return a < b;
    case ScalarOp::kLessEqual:
      return a <= b;
    case ScalarOp::kEqual:
      return a.Equals(b);
    case ScalarOp::kNotEqual:
      return e.CreateNot(a.Equals(b));
    case ScalarOp::kAnd:
      return e.CreateAnd(a, b);
    case ScalarOp::kOr:
      return a | b;
    case ScalarOp::kXor:
      return e.CreateXor(a, b);
    case ScalarOp::kShiftLeft:
      return e.CreateShl(a, b.Masked(8 * ByteSize(from) - 1));
    case ScalarOp::kShiftRight:
      return e.CreateAShr(a, b.Masked(8 * ByteSize(from) - 1));
    case ScalarOp::kSelect:
      return a.Select({e, operands[1]}, b);
    case ScalarOp::kCast:
      return EmitCast(e, a, from, to);
    case ScalarOp::kBitcast:
      return e.CreateBitCast(a, e.VectorOf(to, LaneCount(a)));
    case ScalarOp::kRound:
      if (!e.isa().machine.rounds) break;
      return e.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, a);
    case ScalarOp::kLdexp:
      if (e.isa().emulated || !e.isa().Has("+avx512f") || LaneCount(a) < 16) break;
      return LdexpOnAvx512(a, b);
    default:
      break;
  }
  const ir::ScalarFunction& function = FunctionOf(op);
  const Isa::Machine& machine = e.isa().machine;
  const bool fuses =
      machine.family == Isa::Family::kArm || absl::StrContains(machine.features, "+fma");
  return function.shortcut && fuses ? EmitWithShortcut(a, function)
                                    : EmitProgram(e, function.program, operands);
}

Value* EmitProgram(Emitter& e, const ir::ScalarProgram& program, const LlvmValues& inputs) {
  struct Machine {
    Value* Constant(DType dtype, double number) const {
      return Lanes(e, e.Zeros(dtype, lanes)).Of(number);
    }
    Value* Map(ScalarOp op, const LlvmValues& operands, DType from, DType to) const {
      return EmitScalarOp(e, op, operands, from, to);
    }
    Value* LookUp(absl::Span<const int32_t> table, Value* indices) const {
      return LookUpWords(e, table, indices);
    }

    Emitter& e;
    int lanes;
  };
  return ir::Run(program, Machine{e, LaneCount(inputs[0])}, inputs);
}

}  // namespace tilejit::cpu
