#include "frontends/cli/doctor/values.h"

#include <Eigen/Core>
#include <cmath>
#include <cstring>
#include <functional>
#include <iterator>
#include <limits>
#include <numeric>

namespace tilejit::doctor {
namespace {

using ascend::Type;
using Limits = std::numeric_limits<float>;

constexpr float kEdges[] = {0,
                            1,
                            3,
                            1e-7f,
                            65520,
                            Limits::denorm_min(),
                            1e-39f,
                            Limits::min(),
                            Limits::max(),
                            Limits::infinity(),
                            Limits::quiet_NaN()};

float DrawOne(const Operand& operand, int64_t index, std::mt19937& random) {
  const auto [kind, low, high] = operand.values;
  const auto between = [&](int64_t first, int64_t last) {
    return static_cast<float>(std::uniform_int_distribution(first, last)(random));
  };
  switch (kind) {
    case Values::kWhole:
      return between(low, high);
    case Values::kQuarters:
      return between(4 * low, 4 * high) * (index % 5 == 0 ? 512 : 0.25f);
    case Values::kFine:
      return std::uniform_real_distribution<float>(low, high)(random);
    case Values::kCounting:
      return low + index;
    case Values::kTransposed: {
      const int64_t row = index % operand.shape[0], column = index / operand.shape[0];
      return row * operand.shape[1] + column;
    }
    case Values::kEdges:
      break;
  }
  return kEdges[random() % std::size(kEdges)] * (random() % 2 ? 1 : -1);
}

// Of a small whole number.
uint8_t Float8Of(float value, int fraction_bits) {
  if (value == 0) return 0;
  const int exponent = std::ilogb(value), bias = (1 << (6 - fraction_bits)) - 1;
  const int fraction = std::ldexp(std::abs(value), fraction_bits - exponent) - (1 << fraction_bits);
  return (value < 0) << 7 | (exponent + bias) << fraction_bits | fraction;
}

// Calls `body` with a zero of the C++ type that stores `type`.
template <typename Body>
void WithStorage(Type type, Body body) {
  if (type == Type::kF32) return body(float());
  if (type == Type::kF16) return body(Eigen::half());
  if (type == Type::kBF16) return body(Eigen::bfloat16());
  if (type == Type::kI64) return body(int64_t());
  if (ByteSize(type) == 4) return type == Type::kI32 ? body(int32_t()) : body(uint32_t());
  if (ByteSize(type) == 2) return type == Type::kI16 ? body(int16_t()) : body(uint16_t());
  return type == Type::kI8 ? body(int8_t()) : body(uint8_t());
}

}  // namespace

int64_t Operand::count() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::vector<float> Draw(const Operand& operand, std::mt19937& random) {
  std::vector<float> values(operand.count());
  for (size_t i = 0; i < values.size(); ++i) values[i] = DrawOne(operand, i, random);
  return values;
}

// An 8-bit float that is only moved is given as its byte, which is then not negative.
void Encode(const Operand& operand, const std::vector<float>& values, std::byte* buffer) {
  std::byte* const first = buffer + operand.offset;
  std::memset(first, 0, operand.bytes());
  const bool is_float8 = IsFloat(operand.type) && ByteSize(operand.type) == 1;
  for (size_t i = 0; i < values.size(); ++i) {
    if (operand.is_mask) {
      first[i / 8] |= std::byte(values[i] != 0) << i % 8;
    } else if (is_float8 && operand.values.low < 0) {
      first[i] = std::byte(Float8Of(values[i], operand.type == Type::kE4M3 ? 3 : 2));
    } else {
      WithStorage(operand.type, [&](auto element) {
        element = static_cast<decltype(element)>(values[i]);
        std::memcpy(first + i * sizeof(element), &element, sizeof(element));
      });
    }
  }
}

std::vector<float> Decode(const Operand& operand, const std::byte* buffer) {
  const std::byte* const first = buffer + operand.offset;
  std::vector<float> values(operand.count());
  for (size_t i = 0; i < values.size(); ++i) {
    if (operand.is_mask) {
      values[i] = std::to_integer<int>(first[i / 8] >> i % 8) & 1;
      continue;
    }
    WithStorage(operand.type, [&](auto element) {
      std::memcpy(static_cast<void*>(&element), first + i * sizeof(element), sizeof(element));
      values[i] = static_cast<float>(element);
    });
  }
  return values;
}

}  // namespace tilejit::doctor
