// Every function is branch-free, and good to a few units in the last place over all of f32,
// subnormals and infinities included. The polynomials are minimax fits on the stated intervals,
// except the logarithm's, which is the series of atanh, and the Taylor series of sine and cosine.

#include "ir/math/functions.h"

#include <bit>
#include <limits>
#include <numbers>

namespace tilejit::ir {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kMantissaBits = 23;
constexpr int kBiasOfF32 = 127;
// Adding this rounds to a whole number, and leaves that number in the low bits.
constexpr double kShifter = 0x1.8p23;
// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0x1.63p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

// The coefficients run from the highest power down.
Scalar Polynomial(Scalar x, std::initializer_list<double> coefficients) {
  Scalar sum = x.Of(*coefficients.begin());
  for (double coefficient : absl::MakeSpan(coefficients.begin() + 1, coefficients.end())) {
    sum = MulAdd(sum, x, x.Of(coefficient));
  }
  return sum;
}

// `magnitude` must have no sign bit of its own.
Scalar WithSignOf(Scalar x, Scalar magnitude) {
  return (magnitude.Bits() | (x.Bits() & std::numeric_limits<int32_t>::min())).FromBits();
}

Scalar Round(Scalar x) {
  // From 2^23 on, every f32 is whole.
  const Scalar a = Abs(x);
  return Select(a < 0x1p23, WithSignOf(x, a + 0x1p23 - 0x1p23), x);
}

Scalar Floor(Scalar x) {
  const Scalar nearest = x.Apply(ScalarOp::kRound);
  return Select(x < nearest, nearest - 1, nearest);
}

// x * 2^n, for a whole n from -250 to 250. That runs past f32's exponents at both ends, so the
// power is two factors, each with one of the two biases that are added here.
Scalar Ldexp(Scalar x, Scalar n) {
  const Scalar biased = (n + (kShifter + 2 * kBiasOfF32)).Bits();
  const Scalar half = biased >> 1 << kMantissaBits;
  return x * half.FromBits() * ((biased << kMantissaBits) - half).FromBits();
}

Scalar Exp(Scalar x) {
  // Beyond these, the result is 0 or infinite.
  x = AtMost(AtLeast(x, -104), 89);
  const Scalar n = MulAdd(x, x.Of(std::numbers::log2e), x.Of(kShifter)) - kShifter;
  const Scalar r = MulAdd(n, x.Of(-kLn2Low), MulAdd(n, x.Of(-kLn2High), x));
  // |r| <= ln 2 / 2.
  return Polynomial(r, {0.00138144648, 0.00836878062, 0.0416683943, 0.166665201, 0.499999934, 1, 1})
      .Apply(ScalarOp::kLdexp, {n});
}

Scalar Log(Scalar x) {
  const Scalar subnormal = x < std::numeric_limits<float>::min();
  const Scalar bits = Select(subnormal, x * 0x1p23, x).Bits();
  // x = 2^n * m, with m in [sqrt(1/2), sqrt(2)).
  const Scalar exponent =
      (bits - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> kMantissaBits;
  const Scalar f = (bits - (exponent << kMantissaBits)).FromBits() - 1;
  const Scalar n = exponent.Cast(DType::kF32) - Select(subnormal, x.Of(23), x.Of(0));
  // log(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2s = f - s f.
  const Scalar s = f / (f + 2);
  const Scalar z = s * s;
  const Scalar tail = Polynomial(z, {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3}) * z;
  const Scalar log_m = MulAdd(s, tail - f, f);
  const Scalar finite = MulAdd(n, x.Of(kLn2High), MulAdd(n, x.Of(kLn2Low), log_m));

  const Scalar nan = x.Of(std::numeric_limits<double>::quiet_NaN());
  const Scalar not_positive = Select(Equal(x, 0), x.Of(-kInfinity), nan);
  return Select(0 < x, Select(x < kInfinity, finite, x), not_positive);
}

Scalar Tanh(Scalar x) {
  const Scalar a = Abs(x);
  const Scalar z = a * a;
  const Scalar series =
      Polynomial(z, {-0.00590586061, 0.0208053775, -0.0537866814, 0.133319582, -0.333332993});
  const Scalar far = 1 - 2 / ((a + a).Apply(ScalarOp::kExp) + 1);
  return WithSignOf(x, Select(a < 0.6, MulAdd(a, z * series, a), far));
}

Scalar Erf(Scalar x) {
  // From 4 on, the result rounds to 1.
  const Scalar a = AtMost(Abs(x), 4);
  const Scalar series = Polynomial(
      a * a, {-0.000611129185, 0.00501622833, -0.0267819569, 0.1128223, -0.376125324, 0.128379155});
  const Scalar log_erfc = a * Polynomial(a, {-1.07633604e-05, 0.000318061473, -0.00362292566,
                                             0.0237201998, -0.106187626, -0.63518149, -1.12864097});
  return WithSignOf(x, Select(a < 0.9, MulAdd(a, series, a), 1 - log_erfc.Apply(ScalarOp::kExp)));
}

// An angle as a count of quarter turns, of which only the two low bits matter, and a rest that is
// at most pi / 4 in size.
struct ReducedAngle {
  Scalar quarters;
  Scalar rest;
};

// Payne and Hanek's reduction, in 32-bit lanes. A magnitude is m * 2^e for a whole m. The bits of
// 2^e / 2 pi before the point make whole turns, so m meets only the next 82.
ReducedAngle ReduceAngle(Scalar a) {
  constexpr uint32_t kTurnsPerRadian[] = {0,          0x28BE60DB, 0x9391054A, 0x7F09D5F4,
                                          0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA};
  const std::vector<int32_t> table(std::begin(kTurnsPerRadian), std::end(kTurnsPerRadian));
  const Scalar m = (a.Bits() & ((1 << kMantissaBits) - 1)) | (1 << kMantissaBits);
  const Scalar first_bit = (a.Bits() >> kMantissaBits) - (kBiasOfF32 + kMantissaBits - 32);
  const Scalar low_bits = (m.Of(1) << first_bit) - 1;
  std::vector<Scalar> words, window;
  for (int i = 0; i < 4; ++i) words.push_back(((first_bit >> 5) + i).LookUp(table));
  for (int i = 0; i < 3; ++i) {
    window.push_back((words[i] << first_bit) | ((words[i + 1] >> (0 - first_bit)) & low_bits));
  }
  // Of 32, 26 and 24 bits.
  const Scalar high = window[0];
  const Scalar middle = (window[1] >> 6) & ((1 << 26) - 1);
  const Scalar low = ((window[1] & 63) << 18) | ((window[2] >> 14) & ((1 << 18) - 1));

  // Floats estimate what m * middle carries. What they miss fits a lane, so wrapping finds it.
  const Scalar real_m = m.Cast(DType::kF32);
  const Scalar carry = (real_m * middle.Cast(DType::kF32) * 0x1p-26).Cast(DType::kI32);
  const Scalar missed = (m * middle - (carry << 26)).Cast(DType::kF32);
  // The angle is whole + fraction, in units of 2^-32 turns.
  const Scalar whole = m * high + carry;
  const Scalar fraction = MulAdd(real_m * 0x1p-24, low.Cast(DType::kF32), missed) * 0x1p-26;
  const Scalar quarters = (whole + (1 << 29)) >> 30;
  const Scalar units = whole - (quarters << 30);

  // The unit in two parts. The first has so few bits that its product with `coarse` is exact.
  constexpr double kUnit = std::numbers::pi * 0x1p-31;
  constexpr double kUnitHigh = 0x1.92p-30;
  const Scalar rounded = (units + (1 << 13)) & -(1 << 14);
  const Scalar coarse = rounded.Cast(DType::kF32);
  const Scalar fine = (units - rounded).Cast(DType::kF32) + fraction;
  const Scalar rest =
      MulAdd(coarse, a.Of(kUnitHigh), MulAdd(coarse, a.Of(kUnit - kUnitHigh), fine * kUnit));
  const Scalar is_small = a < std::numbers::pi / 4;
  // a - a is NaN unless a is finite.
  return {Select(is_small, m.Of(0), quarters), Select(is_small, a, rest + (a - a))};
}

// Cody and Waite's reduction, with pi / 2 in three parts. The first product is exact only in a
// fused multiply-add.
constexpr double kSmallAngle = 1e5;
ReducedAngle ReduceSmallAngle(Scalar a) {
  const Scalar shifted = MulAdd(a, a.Of(2 / std::numbers::pi), a.Of(kShifter));
  const Scalar quarters = shifted - kShifter;
  for (double part : {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50})
    a = MulAdd(quarters, a.Of(-part), a);
  return {shifted.Bits(), a};
}

Scalar SineOf(Scalar quarters, Scalar r) {
  const Scalar z = r * r;
  const Scalar sine =
      MulAdd(r * z, Polynomial(z, {1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6}), r);
  const Scalar cosine =
      Polynomial(z, {-1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -1.0 / 2, 1});
  const Scalar value = Select(Equal(quarters & 1, 0), sine, cosine);
  return (value.Bits() ^ (quarters >> 1 << 31)).FromBits();
}

template <ReducedAngle (*Reduce)(Scalar)>
Scalar Sin(Scalar x) {
  const auto [quarters, rest] = Reduce(Abs(x));
  // A negative angle's sine is that of its magnitude, half a turn on.
  return SineOf(quarters + ((x.Bits() >> 31) & 2), rest);
}

template <ReducedAngle (*Reduce)(Scalar)>
Scalar Cos(Scalar x) {
  const auto [quarters, rest] = Reduce(Abs(x));
  return SineOf(quarters + 1, rest);
}

ScalarProgram RecordUnary(Scalar (*body)(Scalar)) {
  return Record(1, DType::kF32, [&](const std::vector<Scalar>& x) { return body(x[0]); });
}

ScalarFunction ForSmallAngles(Scalar (*body)(Scalar), ScalarFunction function) {
  function.shortcut = {kSmallAngle, RecordUnary(body)};
  return function;
}

ScalarFunction Define(absl::string_view name, int cost, Scalar (*body)(Scalar),
                      absl::string_view doc, bool keeps_integers = false) {
  return {{name, 1, ScalarKind::kFloat, cost}, RecordUnary(body), doc, keeps_integers};
}

ScalarFunction Define(absl::string_view name, int cost, Scalar (*body)(Scalar, Scalar)) {
  return {{name, 2, ScalarKind::kFloat, cost},
          Record(2, DType::kF32, [&](const std::vector<Scalar>& x) { return body(x[0], x[1]); })};
}

}  // namespace

absl::Span<const ScalarFunction> Functions() {
  static const auto& functions = *new std::vector<ScalarFunction>{
      Define("round", 1, Round, "The nearest whole number, ties to even.", /*keeps_integers=*/true),
      Define("ldexp", 6, Ldexp),
      Define("exp", 16, Exp, "e to the power x."),
      Define("log", 24, Log, "Natural logarithm."),
      Define("tanh", 28, Tanh, "Hyperbolic tangent."),
      Define("erf", 32, Erf, "The error function."),
      ForSmallAngles(Sin<ReduceSmallAngle>, Define("sin", 80, Sin<ReduceAngle>,
                                                   "Sine, of an angle in radians of any size.")),
      ForSmallAngles(Cos<ReduceSmallAngle>,
                     Define("cos", 80, Cos<ReduceAngle>, "Cosine, likewise.")),
      Define("floor", 4, Floor, "The greatest whole number that is not above x.",
             /*keeps_integers=*/true),
  };
  return functions;
}

}  // namespace tilejit::ir
