#include "ir/formats/number.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace tilejit::ir {
namespace {

// An e4m3 whose bits are moved into an f16 keeps its exponent, but meets a bias that is 8 larger.
constexpr float kE4M3InF16 = 256;
// 2^-127, the least e8m0, is subnormal in f32.
constexpr int32_t kLeastE8M0Bits = 1 << 22;

float FromF16(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7FFF;
  const uint32_t rebias = magnitude < 0x7C00 ? 112 << 23 : 224 << 23;
  const float size = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24f
                                       : std::bit_cast<float>((magnitude << 13) + rebias);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(size) | bits >> 15 << 31);
}

Scalar FromF16(Scalar bits) { return bits.Bitcast(DType::kF16).Cast(DType::kF32); }

// Half an e8m0 is finite even at 255, so the halving must be done in the exponent.
bool IsHalvedE8M0(const Encoding& encoding) {
  return encoding.kind == Encoding::kE8M0 && encoding.unit == 0.5f;
}

Scalar HalvedE8M0(Scalar bits) {
  // The second is the larger only for 0 and 1, whose halves are subnormal.
  return ((bits - 1) << 23).Apply(ScalarOp::kMax, {(bits + 1) << 21}).FromBits();
}

Scalar Decoded(const Encoding& encoding, Scalar bits) {
  switch (encoding.kind) {
    case Encoding::kUnsigned:
      return encoding.zero == 0 ? bits.Cast(DType::kF32) : bits.Cast(DType::kF32) + -encoding.zero;
    case Encoding::kSigned:
      return (bits << 24 >> 24).Cast(DType::kF32);
    case Encoding::kLevels: {
      std::vector<int32_t> table;
      for (float level : encoding.levels) table.push_back(std::bit_cast<int32_t>(level));
      return bits.LookUp(std::move(table)).FromBits();
    }
    case Encoding::kF16:
      return FromF16(bits.Cast(DType::kI16));
    case Encoding::kE8M0:
      return AtLeast(bits << 23, kLeastE8M0Bits).FromBits();
    case Encoding::kE4M3: {
      const Scalar half = (bits.Cast(DType::kI16) << 8 >> 1) & ~0x4000;
      // Only a magnitude of all ones carries into the exponent's top bit, and so makes a NaN.
      return FromF16(half | ((half + 0x80) & 0x4000));
    }
    case Encoding::kUE4M3:
      break;
  }
  return FromF16(Select(Equal(bits, 0x7F), bits.Of(0), (bits & 0x7F) << 7).Cast(DType::kI16));
}

}  // namespace

float Encoding::Decode(uint32_t bits) const {
  switch (kind) {
    case kUnsigned:
      return (static_cast<float>(bits) - zero) * unit;
    case kSigned:
      return static_cast<int8_t>(bits) * unit;
    case kLevels:
      return levels[bits] * unit;
    case kF16:
      return FromF16(bits) * unit;
    case kE8M0:
      if (bits == 255) return 0x1p127f * unit * 2;
      return std::bit_cast<float>(std::max<int32_t>(bits << 23, kLeastE8M0Bits)) * unit;
    case kE4M3:
      if ((bits & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
      return FromF16((bits & 0x80) << 8 | (bits & 0x7F) << 7) * kE4M3InF16 * unit;
    case kUE4M3:
      break;
  }
  return bits == 0x7F ? 0 : FromF16((bits & 0x7F) << 7) * kE4M3InF16 * unit;
}

ScalarProgram Encoding::Decoder() const {
  const float factor = kind == kE4M3 || kind == kUE4M3 ? unit * kE4M3InF16 : unit;
  return Record(1, DType::kI32, [&](const std::vector<Scalar>& bits) {
    if (IsHalvedE8M0(*this)) return HalvedE8M0(bits[0]);
    const Scalar number = Decoded(*this, bits[0]);
    return factor == 1 ? number : number * factor;
  });
}

int Number::bits() const {
  int total = 0;
  for (const Part& part : parts) total += part.bits();
  return total;
}

}  // namespace tilejit::ir
