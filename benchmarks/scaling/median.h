#pragma once

#include <algorithm>
#include <vector>

namespace tilejit::scaling {

inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace tilejit::scaling
