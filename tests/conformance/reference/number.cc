#include "tests/conformance/reference/number.h"

#include <algorithm>
#include <functional>
#include <tuple>
#include <vector>

namespace tilejit::reference {
namespace {

using ir::DType;
using Limits = std::numeric_limits<float>;

// What we ask of exp, log, tanh, erf, sin and cos: about one part in a million.
constexpr double kFunctionUlps = 8;
constexpr Number kMaybe = {0, 1};

// As `<`, but -0 comes before +0.
bool Before(double a, double b) { return a < b || (a == b && std::signbit(a) > std::signbit(b)); }

float RoundDown(double value) {
  if (value >= 0x1p128) return Limits::infinity();
  const float nearest = static_cast<float>(value);
  return nearest > value ? std::nextafter(nearest, -Limits::infinity()) : nearest;
}

Number Outward(Number x) { return {RoundDown(x.lo), -RoundDown(-x.hi)}; }

Number WithBothZeros(Number x) { return {x.lo == 0 ? -0.0 : x.lo, x.hi == 0 ? 0.0 : x.hi}; }

// For a function that is monotonic in each argument.
template <typename Function>
Number AtCorners(Number a, Number b, Function function) {
  if (a.is_nan() || b.is_nan()) return Number::Float(kNaN);
  if (a.is_unknown() || b.is_unknown()) return Number::Unknown();
  const auto at = [&](double x, double y) { return Number::Float(function(x, y)); };
  return Outward(
      Either(Either(at(a.lo, b.lo), at(a.lo, b.hi)), Either(at(a.hi, b.lo), at(a.hi, b.hi))));
}

// Where float64 gives 0 or +-1, as for exp(0) or tanh(inf), so must f32.
Number Elementary(double (*function)(double), Number x) {
  const Number y = Increasing(function, x, 0);
  return y.is_exact() && std::abs(y.lo) == 1 ? y : Loosen(y, kFunctionUlps);
}

Number WithinOne(Number x) {
  return x.is_unknown() ? x : Number{std::max(x.lo, -1.0), std::min(x.hi, 1.0)};
}

// Neither sin nor cos changes faster than its argument.
Number Wave(double (*function)(double), Number x) {
  if (x.is_exact())
    return x.is_nan() || std::isinf(x.lo) ? Number::Float(kNaN)
                                          : WithinOne(Elementary(function, x));
  const double radius = (x.hi - x.lo) / 2, middle = function(x.lo + radius);
  if (!std::isfinite(radius)) return Number::Unknown();
  return WithinOne(Loosen({middle - radius, middle + radius}, kFunctionUlps));
}

// A few steps of f32 arithmetic around exp, which may lose a result that is subnormal.
Number Composite(double (*function)(double), Number x) {
  Number y = Increasing(function, x, 2 * kFunctionUlps);
  if (y.lo > 0 && y.lo < Limits::min()) y.lo = 0;
  return y;
}

int64_t Saturate(DType dtype, double value) {
  const int bits = FormatOf(dtype).bits - (dtype != DType::kU8);
  const int64_t highest = (uint64_t{1} << bits) - 1;
  const int64_t lowest = dtype == DType::kU8 ? 0 : -highest - 1;
  if (std::isnan(value)) return 0;
  return value >= highest ? highest : value <= lowest ? lowest : static_cast<int64_t>(value);
}

Number CastToInteger(Number x, DType from, DType to) {
  if (FormatOf(from).is_float()) {
    const int64_t lo = Saturate(to, x.lo);
    const int64_t hi = Saturate(to, x.hi);
    return {1.0 * lo, 1.0 * hi, lo};
  }
  if (x.is_exact()) return Number::Integer(WrapTo(to, x.integer));
  const bool fits = Saturate(to, x.lo) == x.lo && Saturate(to, x.hi) == x.hi;
  return fits ? x : Number::Unknown();
}

}  // namespace

Format FormatOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kU8:
    case DType::kI8:
      return {8};
    case DType::kI16:
      return {16};
    case DType::kI32:
      return {32};
    case DType::kI64:
      return {64};
    case DType::kF16:
      return {16, 10};
    case DType::kBF16:
      return {16, 7};
    case DType::kF32:
      return {32, 23};
    default:  // The bytes of a quantized type.
      return {8};
  }
}

double RoundTo(DType dtype, double value) {
  if (value == 0 || !std::isfinite(value)) return value;
  const Format format = FormatOf(dtype);
  const int exponent = std::max(std::ilogb(value), 1 - format.exponent_bias());
  const double spacing = std::ldexp(1, exponent - format.fraction_bits);
  const double rounded = std::nearbyint(value / spacing) * spacing;
  const bool overflows = rounded != 0 && std::ilogb(rounded) > format.exponent_bias();
  return overflows ? value * kInfinity : rounded;
}

int64_t WrapTo(DType dtype, int64_t value) {
  if (dtype == DType::kBool) return value != 0;
  if (dtype == DType::kU8) return value & 0xFF;
  const int spare_bits = 64 - FormatOf(dtype).bits;
  return value << spare_bits >> spare_bits;
}

Number Cast(Number x, DType from, DType to) {
  if (to == DType::kBool) return Not(Equal(x, Number::Integer(0)));
  if (!FormatOf(to).is_float()) return CastToInteger(x, from, to);
  if (!FormatOf(from).is_float()) {
    x = x.is_exact() ? Number::Float(static_cast<float>(x.integer)) : Outward(x);
  }
  return {RoundTo(to, x.lo), RoundTo(to, x.hi)};
}

uint64_t ToBits(DType dtype, Number number) {
  const Format format = FormatOf(dtype);
  if (!format.is_float()) return number.integer;
  const uint64_t sign = uint64_t{std::signbit(number.lo)} << (format.bits - 1);
  const double magnitude = std::abs(number.lo);
  const int bias = format.exponent_bias();
  if (!std::isfinite(magnitude)) {
    const uint64_t infinity = (2 * bias + 1) << format.fraction_bits;
    return sign | infinity | number.is_nan() << (format.fraction_bits - 1);
  }
  const int exponent = magnitude == 0 ? 1 - bias : std::max(std::ilogb(magnitude), 1 - bias);
  // A normal number's leading one carries into the exponent field.
  const uint64_t significand = std::ldexp(magnitude, format.fraction_bits - exponent);
  return sign | (((exponent + bias - 1) << format.fraction_bits) + significand);
}

Number FromBits(DType dtype, uint64_t bits) {
  const Format format = FormatOf(dtype);
  // A bool that is neither 0 nor 1 must show as a mismatch.
  if (dtype == DType::kBool) return Number::Integer(bits);
  if (!format.is_float()) return Number::Integer(WrapTo(dtype, bits));
  const int bias = format.exponent_bias();
  const int one = 1 << format.fraction_bits;
  const int fraction = bits % one;
  const int field = (bits >> format.fraction_bits) & (2 * bias + 1);
  double magnitude = std::ldexp(fraction + (field > 0 ? one : 0),
                                std::max(field, 1) - bias - format.fraction_bits);
  if (field == 2 * bias + 1) magnitude = fraction == 0 ? kInfinity : kNaN;
  return Number::Float(bits >> (format.bits - 1) ? -magnitude : magnitude);
}

Number Either(Number a, Number b) {
  if (a.is_nan() || b.is_nan()) return a.is_nan() == b.is_nan() ? a : Number::Unknown();
  if (a.lo == b.hi && a.integer != b.integer) return Number::Unknown();
  return {std::min(a.lo, b.lo, Before), std::max(a.hi, b.hi, Before), a.integer};
}

Number Loosen(Number x, double ulps) {
  const auto lower = [&](double value) {
    if (value == 0 || !std::isfinite(value)) return value;
    const double ulp = std::max<double>(std::abs(value) * Limits::epsilon(), Limits::denorm_min());
    return value > 0 ? std::max(value - ulps * ulp, 0.0) : value - ulps * ulp;
  };
  return Outward({lower(x.lo), -lower(-x.hi)});
}

Number Increasing(double (*function)(double), Number x, double ulps) {
  if (x.is_unknown()) return x;
  return Loosen(Either(Number::Float(function(x.lo)), Number::Float(function(x.hi))), ulps);
}

Number operator+(Number a, Number b) { return AtCorners(a, b, std::plus()); }
Number operator-(Number a, Number b) { return AtCorners(a, b, std::minus()); }
Number operator*(Number a, Number b) { return AtCorners(a, b, std::multiplies()); }
Number operator/(Number a, Number b) {
  if (!a.is_nan() && !b.is_exact() && b.lo <= 0 && b.hi >= 0) return Number::Unknown();
  return AtCorners(a, b, std::divides());
}
Number operator-(Number x) { return {-x.hi, -x.lo}; }

Number Abs(Number x) {
  if (x.is_unknown() || x.is_nan()) return x;
  const auto [low, high] = std::minmax({std::abs(x.lo), std::abs(x.hi)});
  return {x.lo < 0 && x.hi > 0 ? 0 : low, high};
}

Number Max(Number a, Number b) {
  return WithBothZeros(AtCorners(a, b, [](double x, double y) { return std::max(x, y); }));
}
Number Min(Number a, Number b) { return -Max(-a, -b); }
Number Round(Number x) { return Increasing(std::nearbyint, x, 0); }
Number Floor(Number x) { return Increasing(std::floor, x, 0); }
Number Sqrt(Number x) { return Increasing(std::sqrt, x, 0); }
Number Rsqrt(Number x) { return Number::Float(1) / Sqrt(x); }
Number Exp(Number x) { return Elementary(std::exp, x); }
Number Log(Number x) { return Elementary(std::log, x); }
Number Tanh(Number x) { return WithinOne(Elementary(std::tanh, x)); }
Number Erf(Number x) { return WithinOne(Elementary(std::erf, x)); }
Number Sin(Number x) { return Wave(std::sin, x); }
Number Cos(Number x) { return Wave(std::cos, x); }

Number Sigmoid(Number x) {
  return WithinOne(Composite([](double v) { return 1 / (1 + std::exp(-v)); }, x));
}

Number Softplus(Number x) {
  return Composite([](double v) { return v > 40 ? v : std::log1p(std::exp(v)); }, x);
}

Number Less(Number a, Number b) {
  if (a.is_nan() || b.is_nan()) return Number::Integer(false);
  if (a.is_exact() && b.is_exact()) {
    return Number::Integer(std::tie(a.lo, a.integer) < std::tie(b.lo, b.integer));
  }
  if (a.hi < b.lo) return Number::Integer(true);
  return a.lo >= b.hi ? Number::Integer(false) : kMaybe;
}

Number LessEqual(Number a, Number b) {
  if (a.is_nan() || b.is_nan()) return Number::Integer(false);
  return a.is_unknown() || b.is_unknown() ? kMaybe : Not(Less(b, a));
}

Number Equal(Number a, Number b) {
  if (a.is_nan() || b.is_nan() || a.hi < b.lo || b.hi < a.lo) return Number::Integer(false);
  return a.is_exact() && b.is_exact() ? Number::Integer(a.integer == b.integer) : kMaybe;
}

Number Not(Number truth) { return truth.is_exact() ? Number::Integer(!truth.integer) : kMaybe; }

// Whatever the order, each term is rounded at most n times, each time by 2^-24 of a partial sum.
Number Dot(absl::Span<const Number> a, absl::Span<const Number> b) {
  Number finite;
  Number infinite;
  double magnitude = 0;
  for (int i = 0; i < a.size(); ++i) {
    const auto [lo, hi] =
        std::minmax({a[i].lo * b[i].lo, a[i].lo * b[i].hi, a[i].hi * b[i].lo, a[i].hi * b[i].hi});
    if (std::isfinite(a[i].lo + a[i].hi + b[i].lo + b[i].hi)) {
      finite = {finite.lo + lo, finite.hi + hi};
      magnitude += std::max(-lo, hi);
    } else {
      infinite = infinite + a[i] * b[i];
    }
  }
  if (infinite.is_nan()) return infinite;
  const double error = magnitude * std::expm1(a.size() * 0x1p-24) +
                       (magnitude > 0) * a.size() * double{Limits::denorm_min()};
  if (magnitude + error > Limits::max() || !infinite.is_exact()) return Number::Unknown();
  if (infinite.lo != 0) return infinite;
  return WithBothZeros(Outward({finite.lo - error, finite.hi + error}));
}

Number Sum(absl::Span<const Number> terms) {
  if (terms.size() == 1) return WithBothZeros(terms[0]);
  return Dot(terms, std::vector(terms.size(), Number::Float(1)));
}

}  // namespace tilejit::reference
