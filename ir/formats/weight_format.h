#pragma once

#include <cstdint>

#include "ir/types/dtype.h"

namespace tilejit::ir {

// Every format is read in groups of this many values along K, each with one scale.
inline constexpr int kGroupValues = 32;
// A matrix unit that reads MX operands takes their scales in pairs.
inline constexpr int kMxDepth = 2 * kGroupValues;

// How a quantized type stores a row of weights: value = (code - zero) * scale - offset. A back end
// decodes from this description alone, so a new format is a new row of the table.
struct WeightFormat {
  enum class Code : uint8_t {
    kInt8,
    kUint4,
    kE2M1,  // A sign bit, then 0, 0.5, 1, 1.5, 2, 3, 4 or 6.
    kE4M3,  // With no infinity, and NaN at 0x7F and 0xFF.
  };
  enum class Scale : uint8_t {
    kSeparate,  // An operand of the matmul, or 1.
    kF16,       // At the start of the block.
    kE8M0,      // Likewise: 2^(byte - 127).
    // Two f16, then a 6-bit multiplier of each for all 8 groups: one for scales, one for offsets.
    kSixBit,
  };

  DType dtype;
  Code code;
  Scale scale;
  int codes_at = 0;  // In bytes, from the start of the block.
  // Of 4-bit codes. A byte's high half holds the value this many places after its low half's.
  int nibble_span = 0;
  int zero = 0;

  bool has_offsets() const { return scale == Scale::kSixBit; }
  // Whether the codes, or their doubles, are whole numbers.
  bool has_integer_codes() const { return code != Code::kE4M3; }
};

// Whether activations, too, can be elements of this type with e8m0 scales.
inline bool IsMxElement(DType dtype) { return dtype == DType::kE4M3 || dtype == DType::kE2M1; }

// Null unless a matmul's weight may have this quantized type.
const WeightFormat* FindWeightFormat(DType dtype);

}  // namespace tilejit::ir
