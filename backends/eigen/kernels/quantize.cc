#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/eigen/kernels/loops.h"

namespace tilejit::eigen::loops {

void QuantizeGroups(const float* in, float* out, int64_t count, int group) {
  for (int64_t first = 0; first < count; first += group) {
    // As integers, magnitudes keep their order and NaN is the largest.
    int32_t largest = 0;
    for (int i = 0; i < group; ++i) {
      largest = std::max(largest, std::bit_cast<int32_t>(std::abs(in[first + i])));
    }
    const float scale = std::bit_cast<float>(largest) / 127;
    const float divisor = scale == 0 ? 1 : scale;
    const auto round_trip = [=](float x) {
      return std::clamp(std::rint(x / divisor), -127.0F, 127.0F) * scale;
    };
    Transform<float>(out + first, group, round_trip, in + first);
  }
}

}  // namespace tilejit::eigen::loops
