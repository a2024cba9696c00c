#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "Eigen/Core"

#include "backends/eigen/kernels/loops.h"

namespace tilejit::eigen::loops {
namespace {

using ir::kGroupValues;
using ir::WeightFormat;

float HalfAt(const uint8_t* bytes) {
  uint16_t bits;
  std::memcpy(&bits, bytes, sizeof bits);
  return Eigen::numext::bit_cast<Eigen::half>(bits);
}

// A float with no infinity: a sign, then its exponent, then its fraction.
template <int kExponentBits, int kFractionBits>
float SmallFloat(uint32_t code) {
  constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  constexpr int kSignAt = kExponentBits + kFractionBits;
  const int32_t rest = code & ((1 << kSignAt) - 1);
  const float normal = std::bit_cast<float>((rest << (23 - kFractionBits)) + ((127 - kBias) << 23));
  const float subnormal = rest * (1.0F / (1 << (kBias - 1 + kFractionBits)));
  const float magnitude = rest < (1 << kFractionBits) ? subnormal : normal;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | code >> kSignAt << 31);
}

float FromE4M3(uint8_t code) {
  return (code & 0x7F) == 0x7F ? std::numeric_limits<float>::quiet_NaN() : SmallFloat<4, 3>(code);
}

struct GroupFactors {
  float scale;
  float offset;
};

GroupFactors SixBitFactors(const uint8_t* block, int group) {
  const auto multiplier = [&](int which) {
    const uint8_t early = block[4 + 4 * which + group % 4];
    const uint8_t late = block[12 + group % 4] >> 4 * which;
    return group < 4 ? early & 63 : (late & 15) | early >> 6 << 4;
  };
  return {HalfAt(block) * multiplier(0), HalfAt(block + 2) * multiplier(1)};
}

GroupFactors FactorsOf(const WeightFormat& format, const uint8_t* block, int group) {
  switch (format.scale) {
    case WeightFormat::Scale::kSeparate:
      break;
    case WeightFormat::Scale::kF16:
      return {HalfAt(block), 0};
    case WeightFormat::Scale::kE8M0:
      return {FromE8M0(block[0]), 0};
    case WeightFormat::Scale::kSixBit:
      return SixBitFactors(block, group);
  }
  return {1, 0};
}

// One code to a byte, for the group that begins at value `first` of these codes.
void UnpackGroup(const uint8_t* codes, int span, int first, uint8_t* out) {
  constexpr int kHalf = kGroupValues / 2;
  const auto low = [](uint8_t byte) { return byte & 15; };
  const auto high = [](uint8_t byte) { return byte >> 4; };
  if (span == 0) {
    std::memcpy(out, codes, kGroupValues);
  } else if (span == 1) {
    static_assert(std::endian::native == std::endian::little);
    Transform<uint16_t>(
        out, kHalf, [&](uint8_t byte) { return low(byte) | high(byte) << 8; }, codes);
  } else if (span == kHalf) {
    Transform<uint8_t>(out, kHalf, low, codes);
    Transform<uint8_t>(out + kHalf, kHalf, high, codes);
  } else {
    const uint8_t* const bytes = codes + first / (2 * span) * span + first % span;
    if (first / span % 2 == 0) return Transform<uint8_t>(out, kGroupValues, low, bytes);
    Transform<uint8_t>(out, kGroupValues, high, bytes);
  }
}

// A run in one form for all formats. Making all of it first keeps both loops free of stalls.
struct UnpackedRun {
  explicit UnpackedRun(const QuantizedRun& run) : groups(run.count / kGroupValues) {
    const WeightFormat format = *run.format;
    // A type whose blocks are smaller than a group is read a group at a time.
    const int values = std::max(ir::BlockValues(format.dtype), kGroupValues);
    const int bytes = values / ir::BlockValues(format.dtype) * ir::ByteSize(format.dtype);
    const auto* block = reinterpret_cast<const uint8_t*>(run.row) + run.first / values * bytes;
    for (int group = 0; group < groups; block += bytes) {
      for (int first = 0; first < values; first += kGroupValues, ++group) {
        factors[group] = run.group_scales ? GroupFactors{run.group_scales[group], 0}
                                          : FactorsOf(format, block, first / kGroupValues);
        UnpackGroup(block + format.codes_at, format.nibble_span, first, codes[group]);
      }
    }
  }

  template <typename ValueOfCode>
  void Decode(float* out, ValueOfCode value_of) const {
    for (int group = 0; group < groups; ++group, out += kGroupValues) {
      const auto decode = [&, by = factors[group]](uint8_t code) {
        return value_of(code) * by.scale - by.offset;
      };
      Transform<float>(out, kGroupValues, decode, codes[group]);
    }
  }

  const int groups;
  GroupFactors factors[QuantizedRun::kMostGroups];
  alignas(kGroupValues) uint8_t codes[QuantizedRun::kMostGroups][kGroupValues];
};

}  // namespace

void DecodeWeights(const QuantizedRun& run, float* out) {
  const UnpackedRun unpacked(run);
  switch (run.format->code) {
    case WeightFormat::Code::kInt8:
      return unpacked.Decode(out, [](uint8_t code) -> float { return static_cast<int8_t>(code); });
    case WeightFormat::Code::kUint4:
      return unpacked.Decode(
          out, [zero = run.format->zero](uint8_t code) -> float { return code - zero; });
    case WeightFormat::Code::kE2M1:
      return unpacked.Decode(out, [](uint8_t code) { return SmallFloat<2, 1>(code); });
    case WeightFormat::Code::kE4M3:
      return unpacked.Decode(out, [](uint8_t code) { return FromE4M3(code); });
  }
}

void QuantizeGroups(const float* in, float* out, int64_t count) {
  for (int64_t first = 0; first < count; first += kGroupValues) {
    // As integers, magnitudes keep their order and NaN is the largest.
    int32_t largest = 0;
    for (int i = 0; i < kGroupValues; ++i) {
      largest = std::max(largest, std::bit_cast<int32_t>(std::abs(in[first + i])));
    }
    const float scale = std::bit_cast<float>(largest) / 127;
    const float divisor = scale == 0 ? 1 : scale;
    const auto round_trip = [=](float x) {
      return std::clamp(std::rint(x / divisor), -127.0F, 127.0F) * scale;
    };
    Transform<float>(out + first, kGroupValues, round_trip, in + first);
  }
}

}  // namespace tilejit::eigen::loops
