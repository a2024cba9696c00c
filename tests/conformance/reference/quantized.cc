#include "tests/conformance/reference/quantized.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tilejit::reference {
namespace {

using ir::DType;
using Bytes = std::vector<int>;
using Doubles = std::vector<double>;

double Half(const Bytes& block, int at) {
  return FromBits(DType::kF16, block[at] + 256 * block[at + 1]).lo;
}

// The next three are from the Open Compute Project's specifications of MX and of FP8.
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

// GGUF's 16 bytes of 32 codes: first all the low halves, then all the high ones.
int HalvesApart(const Bytes& block, int at, int i) {
  return i < 16 ? block[at + i] % 16 : block[at + i - 16] / 16;
}

// f16 d, f16 dmin, 12 bytes of 6-bit scales and minimums, and 4 runs of 32 bytes with 64 codes.
void DecodeQ4K(const Bytes& block, Doubles& scaled, Doubles& offsets) {
  const int* const packed = &block[4];
  for (int j = 0; j < 8; ++j) {
    const int scale = j < 4 ? packed[j] % 64 : packed[j + 4] % 16 + packed[j - 4] / 64 * 16;
    const int minimum = j < 4 ? packed[j + 4] % 64 : packed[j + 4] / 16 + packed[j] / 64 * 16;
    for (int i = 0; i < 32; ++i) {
      const int byte = block[16 + j / 2 * 32 + i];
      scaled.push_back(Half(block, 0) * scale * (j % 2 == 0 ? byte % 16 : byte / 16));
      offsets.push_back(Half(block, 2) * minimum);
    }
  }
}

// Value `i` of a block of any other type.
double ValueAt(DType dtype, const Bytes& block, int i) {
  const int nibble = i == 0 ? block[0] % 16 : block[0] / 16;
  switch (dtype) {
    case DType::kQ8_0:
      return Half(block, 0) * WrapTo(DType::kI8, block[2 + i]);
    case DType::kQ4_0:
      return Half(block, 0) * (HalvesApart(block, 2, i) - 8);
    case DType::kMxfp4:
      return E8M0(block[0]) * E2M1(HalvesApart(block, 1, i));
    case DType::kI4:
      return nibble - 8;
    case DType::kE2M1:
      return E2M1(nibble);
    case DType::kE4M3:
      return E4M3(block[0]);
    default:
      return E8M0(block[0]);
  }
}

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

std::optional<Block> BlockOf(DType dtype) {
  switch (dtype) {
    case DType::kQ8_0:
      return Block{32, 2 + 32};
    case DType::kQ4_0:
      return Block{32, 2 + 16};
    case DType::kQ4_K:
      return Block{256, 2 + 2 + 12 + 128};
    case DType::kMxfp4:
      return Block{32, 1 + 16};
    case DType::kI4:
    case DType::kE2M1:
      return Block{2, 1};
    case DType::kE4M3:
    case DType::kE8M0:
      return Block{1, 1};
    default:
      return std::nullopt;
  }
}

Decoded Decode(const Array& quantized) {
  const auto [values, bytes] = BlockOf(quantized.dtype).value();
  const bool has_offsets = quantized.dtype == DType::kQ4_K;
  Doubles scaled;
  Doubles offsets;
  Bytes block;
  for (Number byte : quantized.data) {
    block.push_back(byte.integer);
    if (block.size() < bytes) continue;
    if (has_offsets) {
      DecodeQ4K(block, scaled, offsets);
    } else {
      for (int i = 0; i < values; ++i) scaled.push_back(ValueAt(quantized.dtype, block, i));
    }
    block.clear();
  }
  const auto as_array = [shape = WithWidth(quantized.shape, quantized.width() / bytes * values)](
                            const Doubles& doubles) {
    Array array{DType::kF32, shape};
    for (double value : doubles) array.data.push_back(Number::Float(value));
    return array;
  };
  return {as_array(scaled), has_offsets ? std::optional(as_array(offsets)) : std::nullopt};
}

}  // namespace tilejit::reference
