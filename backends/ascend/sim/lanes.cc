#include "backends/ascend/sim/lanes.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <type_traits>
#include <utility>

namespace tilejit::ascend::sim {
namespace {

constexpr std::pair<Op, Op> kLaneOps[] = {
    {Op::kAddScalar, Op::kAdd},    {Op::kMulScalar, Op::kMul},    {Op::kMaxScalar, Op::kMax},
    {Op::kMinScalar, Op::kMin},    {Op::kRowSum, Op::kAdd},       {Op::kRowMax, Op::kMax},
    {Op::kRowMin, Op::kMin},       {Op::kColSum, Op::kAdd},       {Op::kColMax, Op::kMax},
    {Op::kColMin, Op::kMin},       {Op::kRowExpandAdd, Op::kAdd}, {Op::kRowExpandSub, Op::kSub},
    {Op::kRowExpandMul, Op::kMul}, {Op::kRowExpandDiv, Op::kDiv}, {Op::kColExpandAdd, Op::kAdd},
    {Op::kColExpandSub, Op::kSub}, {Op::kColExpandMul, Op::kMul}, {Op::kColExpandDiv, Op::kDiv},
};

template <typename T, typename Function>
void Map(Values<T>& a, const Values<T>& b, Function function) {
  std::ranges::transform(a.numbers, b.numbers, a.numbers.begin(), function);
  std::ranges::transform(a.poison, b.poison, a.poison.begin(), std::bit_or<uint8_t>());
}

template <typename T, typename Predicate>
void PoisonWhere(Values<T>& a, const Values<T>& b, Predicate undefined) {
  for (size_t i = 0; i < a.numbers.size(); ++i) {
    a.poison[i] |= undefined(a.numbers[i], b.numbers[i]);
  }
}

void ApplyFloatOp(Op op, Values<float>& a, const Values<float>& b) {
  if (op == Op::kDiv) Map(a, b, std::divides<float>());
  if (op == Op::kAbs) Map(a, a, [](float x, float) { return std::fabs(x); });
  if (op == Op::kExp) Map(a, a, [](float x, float) { return std::exp(x); });
  if (op == Op::kLog) Map(a, a, [](float x, float) { return std::log(x); });
  if (op == Op::kSqrt) Map(a, a, [](float x, float) { return std::sqrt(x); });
}

void ApplyIntegerOp(Op op, Type type, Values<int64_t>& a, const Values<int64_t>& b) {
  if (op == Op::kAbs) {
    PoisonWhere(a, a, [lowest = Lowest(type)](int64_t x, int64_t) { return x == lowest; });
    Map(a, a, [](int64_t x, int64_t) { return std::abs(x); });
  }
  if (op == Op::kShiftLeft || op == Op::kShiftRight) {
    PoisonWhere(a, b, [=](int64_t, int64_t by) { return by < 0 || by >= 8 * ByteSize(type); });
    Map(a, b, [op](int64_t x, int64_t by) {
      return op == Op::kShiftLeft ? x << (by & 63) : x >> (by & 63);
    });
  }
}

float RoundToWhole(float value, Rounding rounding) {
  switch (rounding) {
    case Rounding::kNone:
      break;
    case Rounding::kNearestEven:
      return std::rint(value);
    case Rounding::kTruncate:
      return std::trunc(value);
    case Rounding::kFloor:
      return std::floor(value);
  }
  return value;
}

Values<int64_t> ToIntegers(const Values<float>& floats, Rounding rounding, Saturation saturation) {
  Values<int64_t> integers(floats.numbers.size());
  for (size_t i = 0; i < floats.numbers.size(); ++i) {
    const float whole = RoundToWhole(floats.numbers[i], rounding);
    // Wrapping is documented by way of i32, so only within its range.
    const bool defined =
        saturation == Saturation::kOn ? !std::isnan(whole) : std::fabs(whole) < 0x1p31f;
    integers.poison[i] = floats.poison[i] | !defined;
    integers.numbers[i] = std::fabs(whole) < 0x1p63f ? static_cast<int64_t>(whole)
                          : whole > 0                ? Highest(Type::kI64)
                                                     : Lowest(Type::kI64);
  }
  return integers;
}

}  // namespace

Op LaneOp(Op op) {
  const auto* found = std::ranges::find(kLaneOps, op, &std::pair<Op, Op>::first);
  return found == std::end(kLaneOps) ? op : found->second;
}

template <typename T>
void Apply(Op op, Type type, Values<T>& a, const Values<T>& b) {
  constexpr bool kFloat = std::is_same_v<T, float>;
  using Wrapping = std::conditional_t<kFloat, float, uint64_t>;
  if (op == Op::kAdd) return Map(a, b, std::plus<Wrapping>());
  if (op == Op::kSub) return Map(a, b, std::minus<Wrapping>());
  if (op == Op::kMul) return Map(a, b, std::multiplies<Wrapping>());
  if (op == Op::kMax || op == Op::kMin) {
    if constexpr (kFloat) PoisonWhere(a, b, [](T x, T y) { return std::isunordered(x, y); });
    return Map(a, b, [op](T x, T y) { return op == Op::kMax ? std::max(x, y) : std::min(x, y); });
  }
  if constexpr (kFloat) {
    ApplyFloatOp(op, a, b);
  } else {
    ApplyIntegerOp(op, type, a, b);
  }
}

template void Apply(Op, Type, Values<float>&, const Values<float>&);
template void Apply(Op, Type, Values<int64_t>&, const Values<int64_t>&);

void Convert(const Surface& from, const Surface& to, Rounding rounding, Saturation saturation) {
  const Type source = from.grid.type(), target = to.grid.type();
  if (IsFloat(source) && IsFloat(target)) {
    Values<float> floats = Decode<float>(from);
    if (source == target) {
      for (float& number : floats.numbers) number = RoundToWhole(number, rounding);
    }
    return Encode(floats, to);
  }
  Values<int64_t> integers = IsFloat(source) ? ToIntegers(Decode<float>(from), rounding, saturation)
                                             : Decode<int64_t>(from);
  if (IsFloat(target)) {
    Values<float> floats(integers.numbers.size());
    std::ranges::copy(integers.numbers, floats.numbers.begin());
    floats.poison = std::move(integers.poison);
    return Encode(floats, to);
  }
  if (saturation == Saturation::kOn) {
    const int64_t lowest = Lowest(target), highest = Highest(target);
    for (int64_t& number : integers.numbers) number = std::clamp(number, lowest, highest);
  }
  Encode(integers, to);
}

}  // namespace tilejit::ascend::sim
