#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "ir/formats/fields.h"
#include "ir/math/program.h"

namespace tilejit::ir {

// What an unsigned integer of a block stands for.
struct Encoding {
  enum Kind : uint8_t {
    kUnsigned,  // The integer less `zero`.
    kSigned,    // A byte in two's complement.
    kLevels,    // An index into `levels`.
    kF16,
    kE8M0,   // 2^(byte - 127). 255 gives infinity.
    kE4M3,   // With no infinity, and NaN at 0x7F and 0xFF.
    kUE4M3,  // As ggml reads it: the sign bit is ignored, 0x7F is 0 and 0xFF is 480.
  };

  bool is_integer() const { return kind <= kLevels; }
  float Decode(uint32_t bits) const;
  // The same, for compilers: from i32 lanes to f32 lanes.
  ScalarProgram Decoder() const;

  Kind kind = kUnsigned;
  float zero = 0;
  float unit = 1;              // It multiplies the number, whatever its kind.
  std::vector<int8_t> levels;  // A power of two of them, and at most 16.
};

// A number for each value of a block.
struct Number {
  // Some of its bits: a field, or the digit that the field's entry in a codebook has for the value.
  struct Part {
    int bits() const { return codebook ? codebook->digit_bits : field.bits(); }

    uint32_t Read(const uint8_t* block, int value) const {
      const uint32_t stored = field.Read(block, value);
      return codebook ? codebook->Digit(stored, digit[value]) : stored;
    }

    BitField field;
    const Codebook* codebook = nullptr;
    std::array<uint8_t, kMaxBlockValues> digit{};
  };

  int bits() const;
  uint32_t Read(const uint8_t* block, int value) const {
    uint32_t joined = parts.back().Read(block, value);
    for (size_t i = parts.size() - 1; i-- > 0;)
      joined = joined << parts[i].bits() | parts[i].Read(block, value);
    return joined;
  }
  float Decode(const uint8_t* block, int value) const {
    return encoding.Decode(Read(block, value));
  }

  std::vector<Part> parts;  // Lowest bits first.
  Encoding encoding;
};

}  // namespace tilejit::ir
