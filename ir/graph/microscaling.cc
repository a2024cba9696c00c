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

// Of f32, whose exponents e8m0 shares.
constexpr int kExponentBias = 127;
constexpr int kExponentUnit = 1 << 23;

Expr Bitcast(Expr x, DType dtype) {
  return x.Apply(primitive::Map{ScalarOp::kBitcast}, {}, dtype, x.shape());
}
Expr BiasedExponent(Expr x) { return Bitcast(Abs(x), DType::kI32) / kExponentUnit; }
Expr WithBiasedExponent(Expr exponent) { return Bitcast(exponent * kExponentUnit, DType::kF32); }

Expr OperandOf(Expr x, int operand) { return {x.builder(), x.node().operands[operand]}; }

bool IsMapOf(Expr x, ScalarOp op) { return x.node().op == Primitive(primitive::Map{op}); }

// Dispatch copies each row several times, so the rows are rounded before it.
bool IsDispatched(Expr x) {
  if (x.node().op != Primitive(primitive::Gather{0}) || x.rank() != 2) return false;
  const Expr ids = OperandOf(x, 1);
  const Expr sort(x.builder(), x.builder().view(ids.id()).base);
  return ids.width() == 1 && std::holds_alternative<primitive::GroupBy>(sort.node().op);
}

// Every step is exact but for kRound, so all targets agree.
Expr RoundToElement(Expr x, const MxElement& element) {
  const Expr clamped = Min(Max(x, x.Number(-element.largest)), x.Number(element.largest));
  const Expr own = BiasedExponent(clamped);
  const Expr exponent = Max(own, own.Number(Dim(kExponentBias + element.least_exponent)));
  const Expr spacing = WithBiasedExponent(exponent + -element.fraction_bits);
  return Map(ScalarOp::kRound, {clamped / spacing}) * spacing;
}

}  // namespace

Expr RoundToMx(Expr x, DType format) {
  if (IsDispatched(x)) return Gather(RoundToMx(OperandOf(x, 0), format), OperandOf(x, 1), 0);
  const MxElement& element = format == DType::kE4M3 ? kE4M3Element : kE2M1Element;
  const Expr groups = InGroups(x, kGroupValues);
  const Expr top = RowMax(Abs(groups));
  const Expr wanted = BiasedExponent(top) + -element.top_exponent;
  const Expr exponent = Max(wanted, wanted.Number(0.0));
  const Expr inverse = WithBiasedExponent(exponent.Number(Dim(2 * kExponentBias)) - exponent);

  using Limits = std::numeric_limits<double>;
  // The least scale is subnormal.
  const Expr finite = Max(WithBiasedExponent(exponent), top.Number(0x1p-127));
  const Expr scales =
      Select(Less(top, top.Number(Limits::infinity())), finite, top.Number(Limits::quiet_NaN()));
  return Reshape(Cast(RoundToElement(groups * inverse, element) * scales, x.dtype()), x.shape());
}

std::optional<MxParts> PartsOfMx(Expr rounded) {
  if (IsDispatched(rounded)) {
    const std::optional<MxParts> parts = PartsOfMx(OperandOf(rounded, 0));
    if (!parts) return std::nullopt;
    const Expr ids = OperandOf(rounded, 1);
    return MxParts{Gather(parts->elements, ids, 0), Gather(parts->scales, ids, 0)};
  }
  if (rounded.node().op != Primitive(primitive::Reshape{})) return std::nullopt;
  Expr product = OperandOf(rounded, 0);
  if (IsMapOf(product, ScalarOp::kCast)) product = OperandOf(product, 0);
  if (!IsMapOf(product, ScalarOp::kMul)) return std::nullopt;

  const Expr elements = OperandOf(product, 0);
  const Expr scales = Cast(BiasedExponent(OperandOf(product, 1)), DType::kU8);
  // e2m1 has no NaN, so only the group's scale says that. Reading the scales here also lets one
  // kernel make both parts.
  const Expr exponent = Cast(scales, DType::kI32);
  const Expr numbers = Select(Equal(exponent, exponent.Number(Dim(2 * kExponentBias + 1))),
                              elements.Number(0.0), elements);
  return MxParts{Reshape(Cast(numbers, DType::kBF16), rounded.shape()),
                 Reshape(scales, rounded.WithWidth(product.shape().end()[-2]))};
}

}  // namespace tilejit::ir
