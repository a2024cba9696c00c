#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"

// Where the bits of a quantized block lie. Everything here is a function of a value's number within
// its block, and bits count from the least significant one of the block's first byte.
namespace tilejit::ir {

inline constexpr int kMaxBlockValues = 256;

// A few adjacent bits for each value of a block. Values may share them. They lie within two
// adjacent bytes.
struct BitPlane {
  BitPlane(int bits, absl::FunctionRef<int(int value)> first_bit);

  int bits;
  std::array<uint16_t, kMaxBlockValues> position;  // Of each value's lowest bit.
};

// An unsigned integer for each value of a block, joined from planes, lowest bits first.
struct BitField {
  int bits() const;
  // The same field, with each element shared by so many consecutive values.
  BitField Per(int values) const;
  // This field, with `high` above its bits.
  BitField Under(const BitField& high) const;

  uint32_t Read(const uint8_t* block, int value) const {
    uint32_t joined = 0;
    int low_bits = 0;
    for (const BitPlane& plane : planes) {
      const uint8_t* const bytes = block + plane.position[value] / 8;
      const int shift = plane.position[value] % 8;
      const uint32_t window = bytes[0] | (shift + plane.bits > 8 ? bytes[1] << 8 : 0);
      joined |= (window >> shift & ((1 << plane.bits) - 1)) << low_bits;
      low_bits += plane.bits;
    }
    return joined;
  }
  void Write(uint8_t* block, int value, uint32_t number) const;

  std::vector<BitPlane> planes;
};

// Elements from byte `at` on. The first `span` fill the low bits of so many bytes, the next `span`
// the bits above those, and so on; then the next `span` bytes follow.
BitField Packed(int at, int bits, int span = 1);
// Elements from bit `first_bit` on, `count` adjacent ones in every `period` bits.
BitField Spaced(int first_bit, int bits, int count, int period);
// One element for the whole block.
BitField Shared(int first_bit, int bits);

// Turns one stored index into a small digit for each of several values.
struct Codebook {
  // A decoder may compute the entries by their rule where that is faster than looking them up.
  enum class Rule : uint8_t {
    kNone,
    kEvenParity,  // The index's 7 bits, and an eighth that makes the count of ones even.
    kTernary,     // Digit n is (index * 3^n mod 256) * 3 / 256.
  };

  int Digit(uint32_t index, int n) const {
    return entries[index] >> n * digit_bits & ((1 << digit_bits) - 1);
  }

  int digits;  // In an entry, lowest first.
  int digit_bits;
  std::vector<uint16_t> entries;
  Rule rule = Rule::kNone;
};

}  // namespace tilejit::ir
