#include "ir/graph/microscaling.h"

#include <limits>

#include "ir/formats/weight_format.h"

namespace tilejit::ir {
namespace {

struct MxElement {
  int fraction_bits;
  int least_exponent;  // Of a normal number.
  int top_exponent;
  double largest;
};

constexpr MxElement kE4M3Element{3, -6, 8, 448};
constexpr MxElement kE2M1Element{1, 0, 2, 6};

// The exponent bias of f32, which e8m0 shares.
constexpr int kExponentBias = 127;
constexpr int kExponentUnit = 1 << 23;

Expr Bitcast(Expr x, DType dtype) {
  return x.Apply(primitive::Map{ScalarOp::kBitcast}, {}, dtype, x.shape());
}
Expr BiasedExponent(Expr x) { return Bitcast(Abs(x), DType::kI32) / kExponentUnit; }
Expr WithBiasedExponent(Expr exponent) { return Bitcast(exponent * kExponentUnit, DType::kF32); }

Expr OperandOf(Expr x, int operand) { return {x.builder(), x.node().operands[operand]}; }

// Every step is exact but for kRound, so all targets agree.
Expr RoundToElement(Expr x, const MxElement& element) {
  const Expr clamped = Min(Max(x, x.Number(-element.largest)), x.Number(element.largest));
  const Expr own = BiasedExponent(clamped);
  const Expr exponent = Max(own, own.Number(Dim(kExponentBias + element.least_exponent)));
  const Expr spacing = WithBiasedExponent(exponent + -element.fraction_bits);
  return Map(ScalarOp::kRound, {clamped / spacing}) * spacing;
}

}  // namespace

MxRounding RoundToMx(Expr x, DType format) {
  // Dispatch copies each row several times, so the rows are rounded before it.
  if (SortBehindGather(x.builder().graph(), x.node(), primitive::GroupBy::kTokens)) {
    const auto [values, elements, scales] = RoundToMx(OperandOf(x, 0), format);
    const Expr ids = OperandOf(x, 1);
    return {Gather(values, ids, 0), Gather(elements, ids, 0), Gather(scales, ids, 0)};
  }
  const MxElement& element = format == DType::kE4M3 ? kE4M3Element : kE2M1Element;
  const Expr groups = InGroups(x, kActivationGroup);
  const Expr top = RowMax(Abs(groups));
  const Expr wanted = BiasedExponent(top) + -element.top_exponent;
  const Expr exponent = Max(wanted, wanted.Number(0.0));
  const Expr inverse = WithBiasedExponent(exponent.Number(Dim(2 * kExponentBias)) - exponent);

  using Limits = std::numeric_limits<double>;
  // The least scale is subnormal.
  const Expr finite = Max(WithBiasedExponent(exponent), top.Number(0x1p-127));
  const Expr scales =
      Select(Less(top, top.Number(Limits::infinity())), finite, top.Number(Limits::quiet_NaN()));
  const Expr elements = RoundToElement(groups * inverse, element);

  const Expr bytes = Cast(BiasedExponent(scales), DType::kU8);
  // e2m1 has no NaN, so only the group's scale says that. Reading the scales' bytes here also lets
  // one kernel make both parts.
  const Expr byte = Cast(bytes, DType::kI32);
  const Expr numbers =
      Select(Equal(byte, byte.Number(Dim(2 * kExponentBias + 1))), elements.Number(0.0), elements);
  return {Reshape(Cast(elements * scales, x.dtype()), x.shape()),
          Reshape(Cast(numbers, DType::kBF16), x.shape()),
          Reshape(bytes, x.WithWidth(groups.shape().end()[-2]))};
}

}  // namespace tilejit::ir
