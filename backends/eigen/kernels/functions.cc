#include <algorithm>
#include <cmath>
#include <limits>

#include "Eigen/Core"
#include "unsupported/Eigen/SpecialFunctions"

#include "backends/eigen/kernels/loops.h"

namespace tilejit::eigen::loops {
namespace {

using Block = Eigen::Array<float, 32, 1>;

// Eigen's approximations clamp their argument, so that exp(-inf) is not 0 nor tanh(inf) 1, and
// they lose subnormals. Lanes outside the `trusted` range, NaN included, go to the C library.
// The tail is padded to a whole block: a value's result does not depend on its position.
template <typename Approximate, typename Trusted>
void Apply(const float* in, float* out, int64_t count, Approximate approximate, Trusted trusted,
           float (*exact)(float)) {
  const auto apply_to_block = [&](const Block& x) {
    Block y = approximate(x);
    int trusted_lanes = 0;
#pragma omp simd reduction(+ : trusted_lanes)
    for (int i = 0; i < x.size(); ++i) trusted_lanes += trusted(x[i]);
    if (trusted_lanes == x.size()) return y;
    for (int i = 0; i < x.size(); ++i) {
      if (!trusted(x[i])) y[i] = exact(x[i]);
    }
    return y;
  };
  constexpr int kSize = Block::SizeAtCompileTime;
  for (; count >= kSize; in += kSize, out += kSize, count -= kSize) {
    Block::Map(out) = apply_to_block(Block::Map(in));
  }
  if (count == 0) return;
  Block tail = Block::Ones();
  std::copy_n(in, count, tail.data());
  std::copy_n(apply_to_block(tail).data(), count, out);
}

bool Between(float x, float low, float high) { return (x >= low) & (x <= high); }

}  // namespace

void Exp(const float* in, float* out, int64_t count) {
  Apply(
      in, out, count, [](const Block& x) -> Block { return x.exp(); },
      [](float x) { return Between(x, -87, 87); }, ::expf);
}

void Log(const float* in, float* out, int64_t count) {
  using Limits = std::numeric_limits<float>;
  Apply(
      in, out, count, [](const Block& x) -> Block { return x.log(); },
      [](float x) { return Between(x, Limits::min(), Limits::max()); }, ::logf);
}

void Tanh(const float* in, float* out, int64_t count) {
  Apply(
      in, out, count, [](const Block& x) -> Block { return x.tanh(); },
      [](float x) { return Between(x, -7, 7); }, ::tanhf);
}

void Erf(const float* in, float* out, int64_t count) {
  Apply(
      in, out, count, [](const Block& x) -> Block { return x.erf(); },
      [](float x) -> bool { return Between(std::abs(x), 1e-30f, 3.5f) || x == 0; }, ::erff);
}

}  // namespace tilejit::eigen::loops
