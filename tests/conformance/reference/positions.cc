#include <algorithm>
#include <numbers>

#include "ir/support/status.h"
#include "tests/conformance/reference/ops.h"

namespace tilejit::reference {
namespace {

using ir::DType;

// Room to round a frequency's exponent, which the logarithm of theta magnifies, and its factors.
constexpr double kFrequencyUlps = 16;

// YaRN's paper blends by how often a pair turns in the original context. Its code, which the models
// follow, is linear in the pair's number between those two bounds.
double Interpolated(const Arguments& args, double dim, double pair) {
  if (!args.Find("yarn_context")) return 1;
  const auto bound = [&](const char* beta) {
    const double frequency =
        2 * std::numbers::pi * args.Float(beta).lo / args.Integer("yarn_context");
    return -dim / 2 * std::log2(frequency) / std::log2(args.Float("theta").lo);
  };
  double first = std::max(bound("beta_fast"), 0.0), last = std::min(bound("beta_slow"), dim - 1);
  if (args.Integer("truncate")) first = std::floor(first), last = std::ceil(last);
  const double kept = pair <= first ? 1 : pair >= last ? 0 : (last - pair) / (last - first);
  return 1 - kept * args.Float("ext_factor").lo;
}

Results Rope(const Arguments& args) {
  const Array x = AsFloats(args.Get("x"));
  const Array positions = AsFloats(args.Get("positions"));
  const int64_t start = args.Integer("rotary_start");
  const int64_t dim = args.Find("rotary_dim") ? args.Integer("rotary_dim") : x.width() - start;
  if (dim % 2 != 0 || start + dim > x.width()) return BadInput("the pairs do not fit the head");
  const double scale = args.Float("freq_scale").lo;
  Number magnitude = Number::Float(1);
  if (args.Find("attention_factor")) {
    magnitude = args.Float("attention_factor");
  } else if (args.Find("yarn_context") && scale < 1) {
    magnitude = Loosen(Number::Float(0.1 * std::log(1 / scale) + 1), 1);
  }
  const bool interleaved = args.Integer("interleaved");
  const Array factors = args.Find("freq_factors") ? AsFloats(args.Get("freq_factors"))
                                                  : Array{DType::kF32, {}, {Number::Float(1)}};

  return Values{Array::Generate(x.dtype, x.shape, [&](const Shape& index) {
    const int64_t place = index.back() - start;
    if (place < 0 || place >= dim) return x.At(index);
    const int64_t pair = interleaved ? place / 2 : place % (dim / 2);
    const bool is_first = interleaved ? place % 2 == 0 : place < dim / 2;
    Shape partner = index;
    partner.back() += (is_first ? 1 : -1) * (interleaved ? 1 : dim / 2);

    const double share = Interpolated(args, dim, pair);
    const double frequency =
        std::pow(args.Float("theta").lo, -2.0 * pair / dim) * (share * scale + 1 - share);
    const Number angle = positions.At(Shape(index.begin(), index.end() - 2)) *
                         Loosen(Number::Float(frequency) / factors.At({pair}), kFrequencyUlps);
    const Number own = x.At(index) * (Cos(angle) * magnitude);
    const Number other = x.At(partner) * (Sin(angle) * magnitude);
    return is_first ? own - other : own + other;
  })};
}

Results Arange(const Arguments& args) {
  return Values{Array::Generate(DType::kI32, {args.Integer("n")},
                                [](const Shape& index) { return Number::Integer(index[0]); })};
}

}  // namespace

Ops PositionOps() { return {{"arange", Arange}, {"rope", Rope}}; }

}  // namespace tilejit::reference
