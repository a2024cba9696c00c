#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "absl/types/span.h"

#include "ir/types/dtype.h"

// Interval arithmetic in float64. Each function returns all that a correct f32 implementation may
// give, so the reference derives a tolerance for every element and no test has to guess one.
namespace tilejit::reference {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// The values that one element may take. A zero of either sign is [-0, +0].
struct Number {
  double lo = 0;
  double hi = 0;
  int64_t integer = 0;  // Of an exact integer or bool, since a double cannot hold every i64.

  static Number Float(double value) { return {value, value}; }
  static Number Integer(int64_t value) { return {1.0 * value, 1.0 * value, value}; }
  // Anything, even NaN: for instance, what follows from a choice that was too close to call.
  static Number Unknown() { return {-kInfinity, kInfinity}; }

  bool is_nan() const { return std::isnan(lo); }
  bool is_exact() const { return lo == hi || is_nan(); }
  bool is_unknown() const { return lo == -kInfinity && hi == kInfinity; }
};

// What the reference knows of a type, apart from the library's own tables.
struct Format {
  int bits;
  int fraction_bits = 0;  // 0 unless it is a float.

  bool is_float() const { return fraction_bits > 0; }
  int exponent_bias() const { return (1 << (bits - fraction_bits - 2)) - 1; }
};
Format FormatOf(ir::DType dtype);

// To the nearest value of a float type, ties to even.
double RoundTo(ir::DType dtype, double value);
// To a type that is not a float, by dropping high bits.
int64_t WrapTo(ir::DType dtype, int64_t value);
Number Cast(Number x, ir::DType from, ir::DType to);
// An exact number as its type stores it, and back.
uint64_t ToBits(ir::DType dtype, Number number);
Number FromBits(ir::DType dtype, uint64_t bits);

// Either `a` or `b`.
Number Either(Number a, Number b);
// Allows `ulps` more units in the last place of f32 on each side.
Number Loosen(Number x, double ulps);
// An increasing function, such as exp, that is computed to within `ulps`.
Number Increasing(double (*function)(double), Number x, double ulps);

// These may round either way, or not at all as in a fused multiply-add.
Number operator+(Number a, Number b);
Number operator-(Number a, Number b);
Number operator*(Number a, Number b);
Number operator/(Number a, Number b);
Number operator-(Number x);

Number Abs(Number x);
Number Max(Number a, Number b);
Number Min(Number a, Number b);
Number Round(Number x);
Number Floor(Number x);
Number Sqrt(Number x);
Number Rsqrt(Number x);
Number Exp(Number x);
Number Log(Number x);
Number Tanh(Number x);
Number Erf(Number x);
Number Sin(Number x);
Number Cos(Number x);
Number Sigmoid(Number x);
Number Softplus(Number x);

// These give bools, and take integers too.
Number Less(Number a, Number b);
Number LessEqual(Number a, Number b);
Number Equal(Number a, Number b);
Number Not(Number truth);

// The sum of a[i] * b[i], in any order.
Number Dot(absl::Span<const Number> a, absl::Span<const Number> b);
// In any order.
Number Sum(absl::Span<const Number> terms);

}  // namespace tilejit::reference
