#include "tests/conformance/harness/compare.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace tilejit::conformance {
namespace {

using reference::Array;
using reference::Number;

bool Allows(Number wanted, Number got) {
  if (wanted.is_unknown()) return true;
  if (wanted.is_nan() || got.is_nan()) return wanted.is_nan() && got.is_nan();
  return wanted.lo <= got.lo && got.lo <= wanted.hi;
}

std::string Describe(const Array& array) {
  return absl::StrCat(ir::Name(array.dtype), "[", absl::StrJoin(array.shape, ", "), "]");
}

std::string Describe(const Array& array, int64_t position) {
  const Number number = array.data[position];
  if (!number.is_exact()) return absl::StrFormat("[%.9g, %.9g]", number.lo, number.hi);
  return array.is_float() ? absl::StrFormat("%.9g", number.lo) : absl::StrCat(number.integer);
}

absl::Status CompareWith(const Array& got, const Array& wanted,
                         absl::FunctionRef<bool(Number wanted, Number got)> matches) {
  if (got.dtype != wanted.dtype || got.shape != wanted.shape) {
    return absl::DataLossError(absl::StrCat("got ", Describe(got), ", wanted ", Describe(wanted)));
  }
  std::vector<int64_t> wrong;
  for (int64_t i = 0; i < got.data.size(); ++i) {
    const bool exact_integer = !wanted.is_float() && wanted.data[i].is_exact();
    const bool right = exact_integer ? wanted.data[i].integer == got.data[i].integer
                                     : matches(wanted.data[i], got.data[i]);
    if (!right) wrong.push_back(i);
  }
  if (wrong.empty()) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrFormat("%d elements of %s are wrong; row %d, column %d is %s, wanted %s",
                      wrong.size(), Describe(got), wrong[0] / got.width(), wrong[0] % got.width(),
                      Describe(got, wrong[0]), Describe(wanted, wrong[0])));
}

}  // namespace

absl::Status Compare(const Array& got, const Array& wanted) {
  return CompareWith(got, wanted, Allows);
}

absl::Status CompareBits(const Array& a, const Array& b) {
  return CompareWith(a, b, [](Number x, Number y) {
    return Allows(x, y) && (x.is_nan() || std::signbit(x.lo) == std::signbit(y.lo));
  });
}

void Sharpness::Add(const Array& wanted) {
  elements += wanted.data.size();
  sharp += std::ranges::count_if(wanted.data, [&](Number number) {
    if (number.is_exact()) return true;
    const double allowed = std::max(std::min(std::abs(number.lo), std::abs(number.hi)) / 64, 1e-4);
    return wanted.is_float() && !number.is_unknown() && number.hi - number.lo <= allowed;
  });
}

}  // namespace tilejit::conformance
