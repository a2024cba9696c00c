#pragma once

#include <cstdint>
#include <vector>

#include "ir/formats/weight_format.h"

namespace tilejit::eigen {

// A format's description, worked out into the steps that unpack its codes eight at a time, as the
// bytes of a 64-bit word.
struct DecodePlan {
  static constexpr int kOctet = 8;

  // It adds some bits to the codes of the values from `value` on.
  struct Step {
    enum Kind : uint8_t {
      kBytes,   // The same bits of eight adjacent bytes, from `byte` on.
      kSerial,  // Adjacent fields, which fill the bytes from `byte` on.
      kGrid,    // Whole entries of the part's codebook.
      kEach,    // Anything else: the part is read value by value.
    };

    Kind kind;
    int value;
    int byte;
    int shift;  // Of kBytes.
    int bits;
    int to_bit;
    const ir::Number::Part* part;
  };

  static const DecodePlan& For(ir::DType format);

  const ir::WeightFormat* format;
  int group_values;
  std::vector<Step> steps;    // For one unit.
  std::vector<float> values;  // Of each code, unless it is a whole number less a zero.
};

}  // namespace tilejit::eigen
