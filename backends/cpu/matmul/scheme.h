#pragma once

#include <string>

#include "backends/cpu/isa.h"
#include "backends/cpu/multiplies.h"
#include "ir/formats/weight_format.h"
#include "ir/types/dtype.h"

namespace tilejit::cpu {

// How a matmul is computed in registers. Everything moves in 32-bit words: one f32 or i32, or
// narrower elements of neighbouring depths, which one instruction multiplies and adds up.
struct Scheme {
  // What separate scales, packing and the blocks of the left operand add to a weight's format.
  struct Storage {
    int values = ir::kActivationGroup;  // So many share their separate factors, all along a tile.
    bool has_zeros = false;
    bool packed = false;
    int x_block =
        ir::kActivationGroup;  // So many left values share a scale, if they are quantized.
  };

  static Scheme For(const Isa& isa, ir::DType left, ir::DType weight, bool quantizes_left,
                    Storage storage);
  static Scheme For(const Isa& isa, ir::DType left, ir::DType weight, bool quantizes_left) {
    return For(isa, left, weight, quantizes_left, Storage{});
  }

  int depth_per_word() const { return 4 / ByteSize(right); }
  // 2 if a word of bf16 weights is split to meet two words of f32.
  int splits() const { return ByteSize(left) / ByteSize(right); }
  int words_per_group() const { return group_values / depth_per_word(); }
  // A code that becomes an i16 stays in the high byte, which saves a shift.
  int code_factor() const { return right == ir::DType::kI16 ? 256 : 1; }
  // The bytes in which `values` weights are stored.
  int64_t WeightBytes(int64_t values) const {
    return values * ByteSize(weight) / BlockValues(weight);
  }
  // Such as "f32.bf16".
  std::string Name() const;

  ir::DType weight;                          // As stored.
  const ir::WeightFormat* format = nullptr;  // If that is quantized.
  // The left operand becomes i8 codes with a scale for each group, so a group's sums are integers.
  bool quantizes_left = false;
  // The codes become bf16, and a group's sums are scaled: see pairs.h.
  bool decodes_pairs = false;
  const Multiply* multiply;
  ir::DType left;  // The elements of a word of each operand.
  ir::DType right;
  ir::DType sum;  // Of the accumulator.
  // An integer weight is this much larger in a register than it should be, so that it is not
  // negative.
  int bias = 0;

  // For sums that are scaled group by group.
  int group_values = ir::kActivationGroup;
  bool has_offsets = false;  // A minimum or a zero point for each group.

  // The rest is for a left operand that is quantized.
  int x_block = ir::kActivationGroup;  // Each of its groups has a copy of their one scale.
  bool narrow = false;                 // A group's sums are added up in 16 bits, which hold them.
  // To fit, they take each code as this much smaller, which is made up for once they are widened.
  int centre = 0;

  // What a weight in a register exceeds that in a group's sum by.
  int excess() const { return bias + centre; }
};

}  // namespace tilejit::cpu
