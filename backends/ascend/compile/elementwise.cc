#include "backends/ascend/compile/elementwise.h"

#include <cmath>
#include <optional>
#include <vector>

#include "backends/ascend/compile/expansions.h"
#include "backends/ascend/compile/gather.h"
#include "backends/ascend/compile/wide_integers.h"
#include "ir/math/functions.h"

namespace tilejit::ascend::compile {
namespace {

using ir::DType;
using ir::ScalarOp;

Type WideType(DType dtype) {
  return ir::IsFloat(dtype) ? Type::kF32 : dtype == DType::kI64 ? Type::kI64 : Type::kI32;
}

Mask IsNotZero(const Vec& x) { return Compare(x, Comparison::kNe, x.Number(0)); }

std::optional<float> ConstantOf(const Vec& x) {
  const auto* number = std::get_if<float>(&x.source);
  return number ? std::optional(*number) : std::nullopt;
}

// Only a power of two has one.
std::optional<float> ExactReciprocal(const Vec& x) {
  const float number = ConstantOf(x).value_or(0);
  int exponent = 0;
  if (std::abs(std::frexp(number, &exponent)) != 0.5f || !std::isnormal(1 / number)) return {};
  return 1 / number;
}

bool Holds(DType dtype, int64_t lowest, int64_t highest) {
  return ir::Lowest(dtype) <= lowest && highest <= ir::Highest(dtype);
}

Vec AsFloat(const VecValue& x) {
  return Convert(ir::IsFloat(x.dtype) ? x.wide : x.stored.value_or(x.wide), Type::kF32);
}

// `value` in the lanes where `x` is a number, and 0 in the others.
Vec ZeroForNan(const Vec& x, const Vec& value) {
  return Select(Compare(x, Comparison::kEq, x), value, x.Number(0));
}

VecValue FloatToInteger(const VecValue& lanes, DType to) {
  const Vec x = Materialized(lanes.unrounded.value_or(lanes.wide));
  const Vec numbers = lanes.numbers ? *lanes.numbers : ZeroForNan(x, x);
  const Rounding rounding = lanes.unrounded ? Rounding::kNearestEven : Rounding::kTruncate;
  const Vec whole = RoundTo(numbers, WideType(to), rounding);
  if (ir::ByteSize(to) >= 4) return {to, whole};
  // f16 rounds an i16 only far past where a byte saturates.
  const Vec narrow = Convert(RoundTo(numbers, Type::kI16, rounding), TypeOf(to));
  return {to, Clamp(whole, ir::Lowest(to), ir::Highest(to)), narrow};
}

VecValue ExtremeOf(Op op, const Vec& a, const Vec& b, DType dtype) {
  VecValue lanes{dtype, Extreme(op, a, b)};
  if (IsFloat(a.type) && a.kind == Vec::kTile && IsOrdinaryNumber(b)) {
    lanes.numbers = ZeroForNan(a, Binary(op, a, b));
  }
  return lanes;
}

VecValue Compare(const VecValue& a, Comparison comparison, const VecValue& b) {
  return VecValue::FromMask(Compare(a.wide, comparison, b.wide));
}

// Brings exact i32 lanes back into the range of `dtype`, by wrapping.
VecValue Wrap(const Vec& wide, DType dtype) {
  const auto* scalar = std::get_if<Expr>(&wide.source);
  const bool fits = scalar && scalar->constant() && Holds(dtype, scalar->value, scalar->value);
  if (fits || ir::ByteSize(dtype) >= 4) return {dtype, wide};
  if (dtype == DType::kU8) return {dtype, Binary(Op::kAnd, wide, wide.Number(0xff))};
  const Vec spare_bits = wide.Number(32 - 8 * ir::ByteSize(dtype));
  return {dtype, Binary(Op::kShiftRight, Binary(Op::kShiftLeft, wide, spare_bits), spare_bits)};
}

// Encodes bf16 values. The codes are only ever stored.
VecValue Encode(const VecValue& x, DType format) {
  const Type type = TypeOf(format);
  const TileId source = TileOf(type == Type::kE4M3 ? x.wide : x.Stored());
  Extent extent = x.wide.extent;
  extent.valid_cols = extent.cols /= ValuesIn(type);
  const Vec codes = NewVec(*x.wide.out, "codes", type, extent);
  codes.out->Emit(Op::kConvert, {codes.source, source, Rounding::kNearestEven, Saturation::kOff});
  return {format, codes, codes};
}

VecValue Cast(const VecValue& x, DType to) {
  if (x.dtype == to) return x;
  if (ir::IsQuantized(to)) return Encode(x, to);
  if (to == DType::kBool) {
    return VecValue::FromMask(IsNotZero(x.dtype == DType::kI64 ? AsFloat(x) : x.wide));
  }
  if (to == DType::kF16 && x.dtype == DType::kI8 && x.stored) {
    return VecValue::FromStored(to, Convert(*x.stored, Type::kF16));
  }
  if (ir::IsFloat(to)) return VecValue::FromStored(to, Convert(AsFloat(x), TypeOf(to)));
  if (ir::IsFloat(x.dtype)) return FloatToInteger(x, to);
  const Vec wide = Convert(x.wide, WideType(to));
  return Holds(to, ir::Lowest(x.dtype), ir::Highest(x.dtype)) ? VecValue{to, wide} : Wrap(wide, to);
}

}  // namespace

VecValue VecValue::FromWide(DType dtype, const Vec& wide) {
  if (dtype != DType::kBool) return {dtype, wide};
  return {dtype, wide, std::nullopt, IsNotZero(wide)};
}

VecValue VecValue::FromStored(DType dtype, const Vec& stored) {
  const Vec wide = Convert(stored, WideType(dtype));
  return dtype == DType::kBool ? FromMask(IsNotZero(wide)) : VecValue{dtype, wide, stored};
}

VecValue VecValue::FromMask(const Mask& mask) {
  const Vec one{mask.out, mask.extent, Type::kI32, Vec::kScalar, Expr(1)};
  return {DType::kBool, Select(mask, one, one.Number(0)), std::nullopt, mask};
}

Vec VecValue::Stored() const { return stored ? *stored : Convert(wide, TypeOf(dtype)); }

Vec BroadcastLane(const Vec& x, const Extent& extent) {
  const Vec row{x.out, {1, extent.cols, 1, extent.valid_cols}, x.type, Vec::kColumn, TileOf(x)};
  return extent.rows == 1 ? row : Vec{x.out, extent, x.type, Vec::kRow, TileOf(row)};
}

VecValue SplatIndex(Emitter& out, const Expr& index, DType dtype, const Extent& extent) {
  const auto splat = [&](DType as, Operand number) {
    return Cast({as, {&out, extent, TypeOf(as), Vec::kScalar, std::move(number)}}, dtype);
  };
  if (dtype == DType::kBool) return splat(DType::kI32, Expr::Binary(Expr::kNotEqual, index, 0));
  if (!ir::IsFloat(dtype)) return splat(dtype == DType::kI64 ? dtype : DType::kI32, index);
  if (index.constant()) return splat(DType::kF32, static_cast<float>(index.value));
  // The scalar unit has no floats, so the vector unit converts one lane.
  const Vec lane{&out, {1, 1, 1, 1}, Type::kI64, Vec::kScalar, index};
  return Cast({DType::kF32, BroadcastLane(Convert(lane, Type::kF32), extent)}, dtype);
}

VecValue Reduce(ScalarOp op, const VecValue& x, bool may_have_nans) {
  if (x.dtype == DType::kI64) return {x.dtype, ReduceWideRows(op, x.wide)};
  const Op binary = op == ScalarOp::kAdd ? Op::kAdd : op == ScalarOp::kMax ? Op::kMax : Op::kMin;
  if (binary == Op::kMax && x.magnitudes) {
    // Their bits order them, and put NaN above infinity.
    const Vec bits = ReduceRows(binary, Bitcast(x.wide, Type::kI32));
    return {.dtype = x.dtype, .wide = Bitcast(bits, Type::kF32), .magnitudes = true};
  }
  return Wrap(ReduceRows(binary, x.wide, may_have_nans), x.dtype);
}

// Each step adds the lane that is twice as far back as the last step's.
VecValue Scan(const VecValue& x) {
  if (x.dtype == DType::kI64) return {x.dtype, ScanWideRows(x.wide)};
  Vec sums = Materialized(x.wide);
  const Extent extent = sums.extent;
  const Vec rows = CountingRow(*sums.out, 0, extent.rows, extent.valid_rows);
  const Vec cols = CountingRow(*sums.out, 0, extent.cols, extent.valid_cols);
  const Vec col_of_lane = Materialized({sums.out, extent, Type::kI32, Vec::kRow, TileOf(cols)});
  for (int64_t back = 1; back < extent.cols; back *= 2) {
    const Vec sources = Binary(Op::kMax, cols + static_cast<double>(-back), cols.Number(0));
    const Mask stays = Compare(col_of_lane, Comparison::kLt, col_of_lane.Number(back));
    sums = Select(stays, sums, sums + GatherGrid(sums, rows, sources));
  }
  return {x.dtype, sums};
}

VecValue Map(ScalarOp op, absl::Span<const VecValue> operands, DType result) {
  const VecValue& first = operands.front();
  const VecValue& last = operands.back();
  const Vec& a = first.wide;
  const Vec& b = last.wide;
  if (last.dtype == DType::kI64 && op != ScalarOp::kCast && op != ScalarOp::kDiv) {
    std::vector<Vec> lanes;
    for (const VecValue& operand : operands) lanes.push_back(operand.wide);
    return VecValue::FromWide(result, MapWide(op, lanes));
  }
  switch (op) {
    case ScalarOp::kNeg:
      return Wrap(a * -1, result);
    case ScalarOp::kAbs:
      if (ir::IsFloat(result)) return {.dtype = result, .wide = Abs(a), .magnitudes = true};
      return Wrap(Abs(a), result);
    case ScalarOp::kExp:
      return {result, Unary(Op::kExp, a)};
    case ScalarOp::kLog:
      return {result, Unary(Op::kLog, a)};
    case ScalarOp::kSqrt:
      return {result, Unary(Op::kSqrt, a)};
    case ScalarOp::kRound:
      return {.dtype = result,
              .wide = RoundTo(a, Type::kF32, Rounding::kNearestEven),
              .unrounded = a,
              .numbers = first.unrounded ? std::nullopt : first.numbers};
    case ScalarOp::kAdd:
      return Wrap(a + b, result);
    case ScalarOp::kSub:
      return Wrap(a - b, result);
    case ScalarOp::kMul:
      return Wrap(a * b, result);
    case ScalarOp::kDiv:
      if (const std::optional<float> factor = ExactReciprocal(b)) return {result, a * *factor};
      // i64 is left for the allow-list to refuse.
      return Wrap(a.type == Type::kI32 ? DivideIntegers(a, b, 8 * ir::ByteSize(result)) : a / b,
                  result);
    case ScalarOp::kMulAdd:
      return {result, a * operands[1].wide + b};
    case ScalarOp::kMax:
      if (first.magnitudes && ConstantOf(b) == 0.0f) return first;
      return ExtremeOf(Op::kMax, a, b, result);
    case ScalarOp::kMin:
      return ExtremeOf(Op::kMin, a, b, result);
    case ScalarOp::kLess:
      return Compare(first, Comparison::kLt, last);
    case ScalarOp::kLessEqual:
      return Compare(first, Comparison::kLe, last);
    case ScalarOp::kEqual:
      return Compare(first, Comparison::kEq, last);
    case ScalarOp::kNotEqual:
      return Compare(first, Comparison::kNe, last);
    case ScalarOp::kAnd:
    case ScalarOp::kOr: {
      const Op bitwise = op == ScalarOp::kAnd ? Op::kAnd : Op::kOr;
      if (result != DType::kBool) return {result, Binary(bitwise, a, b)};
      return VecValue::FromMask(Combine(bitwise, *first.mask, *last.mask));
    }
    case ScalarOp::kXor:
      return VecValue::FromWide(result, Binary(Op::kOr, a, b) - Binary(Op::kAnd, a, b));
    case ScalarOp::kShiftLeft:
      return Wrap(Shift(Op::kShiftLeft, a, b, 8 * ir::ByteSize(result)), result);
    case ScalarOp::kShiftRight:
      return {result, Shift(Op::kShiftRight, a, b, 8 * ir::ByteSize(result))};
    case ScalarOp::kSelect:
      return VecValue::FromWide(result, Select(*first.mask, operands[1].wide, b));
    case ScalarOp::kCast:
      return Cast(first, result);
    case ScalarOp::kBitcast:
      if (ir::ByteSize(result) == 4) return {result, Bitcast(a, TypeOf(result))};
      return VecValue::FromStored(result, Bitcast(first.Stored(), TypeOf(result)));
    default:  // A function for which the chips have no instruction.
      return RunProgram(ir::FunctionOf(op).program, {operands.begin(), operands.end()});
  }
}

VecValue LookUp(absl::Span<const int32_t> table, const VecValue& indices) {
  const Vec& x = indices.wide;
  const Vec wrapped = Binary(Op::kAnd, x, x.Number(static_cast<double>(table.size() - 1)));
  return {DType::kI32, GatherLanes(ConstantRow(*x.out, "table", table), wrapped)};
}

VecValue RunProgram(const ir::ScalarProgram& program, const std::vector<VecValue>& inputs) {
  struct Machine {
    VecValue Constant(DType dtype, double number) const {
      return {dtype, Vec{like.out, like.extent, WideType(dtype)}.Number(number)};
    }
    static VecValue Map(ScalarOp op, const std::vector<VecValue>& operands, DType, DType result) {
      return compile::Map(op, operands, result);
    }
    static VecValue LookUp(absl::Span<const int32_t> table, const VecValue& indices) {
      return compile::LookUp(table, indices);
    }

    const Vec& like;
  };
  return ir::Run(program, Machine{inputs[0].wide}, inputs);
}

}  // namespace tilejit::ascend::compile
