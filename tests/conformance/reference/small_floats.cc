#include "tests/conformance/reference/small_floats.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tilejit::reference {
namespace {

using ir::DType;
using Doubles = std::vector<double>;

// Of the magnitudes of an element type, by code. A tie goes to the even code.
double Nearest(const Doubles& magnitudes, double value) {
  size_t best = 0;
  for (size_t code = 1; code < magnitudes.size(); ++code) {
    const double midpoint = (magnitudes[code - 1] + magnitudes[code]) / 2;
    if (std::fabs(value) > midpoint || (std::fabs(value) == midpoint && code % 2 == 0)) best = code;
  }
  return std::copysign(magnitudes[best], value);
}

}  // namespace

double E8M0(int byte) { return std::ldexp(1, byte - 127); }

double E2M1(int code) {
  constexpr double kValues[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return code < 8 ? kValues[code] : -kValues[code - 8];
}

double E4M3(int byte) {
  const int exponent = byte / 8 % 16;
  const double fraction = byte % 8 / 8.0;
  if (byte % 128 == 127) return kNaN;
  const double magnitude =
      exponent == 0 ? std::ldexp(fraction, -6) : std::ldexp(1 + fraction, exponent - 7);
  return byte < 128 ? magnitude : -magnitude;
}

// Section 6.3 of the specification of MX.
Array RoundedToMx(Array x, DType format) {
  Doubles magnitudes;
  for (int code = 0; code < (format == DType::kE4M3 ? 127 : 8); ++code) {
    magnitudes.push_back(format == DType::kE4M3 ? E4M3(code) : E2M1(code));
  }
  for (size_t first = 0; first < x.data.size(); first += 32) {
    const absl::Span<Number> group(&x.data[first], 32);
    double top = 0;
    for (const Number number : group)
      top = number.is_nan() ? kInfinity : std::max(top, std::fabs(number.lo));
    const bool known = std::ranges::all_of(group, &Number::is_exact);
    const double scale = std::exp2(std::max(std::logb(top) - std::logb(magnitudes.back()), -127.0));
    for (Number& number : group) {
      const double rounded =
          std::isinf(top) ? kNaN : Nearest(magnitudes, number.lo / scale) * scale;
      number = known ? Number::Float(rounded) : Number::Unknown();
    }
  }
  return x;
}

}  // namespace tilejit::reference
