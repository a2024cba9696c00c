#include "frontends/cli/compare.h"

#include <algorithm>
#include <cmath>

#include "frontends/cli/elements.h"
#include "frontends/files/stored_tensor.h"

namespace tilejit::cli {

Difference Compare(const engine::Tensor& actual, const engine::Tensor& reference) {
  double max_abs = 0;
  double error_squares = 0;
  double reference_squares = 0;
  const int64_t count = files::ElementCount(actual.shape);
  for (int64_t i = 0; i < count; ++i) {
    const long double got = LoadElement(actual, i);
    const long double want = LoadElement(reference, i);
    if (!std::isfinite(got) || !std::isfinite(want)) {
      if (got == want || (std::isnan(got) && std::isnan(want))) continue;
      return {INFINITY, INFINITY};
    }
    const double error = std::abs(got - want);
    max_abs = std::max(max_abs, error);
    error_squares += error * error;
    reference_squares += want * want;
  }
  return {max_abs, error_squares == 0 ? 0 : std::sqrt(error_squares / reference_squares)};
}

}  // namespace tilejit::cli
