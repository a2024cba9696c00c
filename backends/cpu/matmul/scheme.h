#pragma once

#include <string>

#include "backends/cpu/isa.h"
#include "ir/formats/weight_format.h"
#include "ir/types/dtype.h"

namespace tilejit::cpu {

// How a matmul is computed in registers. Everything moves in 32-bit words: one f32 or i32, or
// narrower elements of neighbouring depths, which one instruction multiplies and adds up.
struct Scheme {
  static Scheme For(const Isa& isa, ir::DType left, ir::DType weight, bool quantized);

  ir::DType weight;                          // As stored.
  const ir::WeightFormat* format = nullptr;  // If that is a quantized type.
  // The left operand becomes i8 codes with a scale for each group, so the products are integers.
  bool quantized = false;
  ir::DType left;  // The elements of a word of each operand.
  ir::DType right;
  ir::DType sum;  // Of the accumulator.
  // A weight's byte, in a register, stands for (byte - bias) * unit.
  int bias = 0;
  float unit = 1;
  // A group's products are added in 16 bits, which 4-bit codes cannot overflow.
  bool narrow = false;

  int depth_per_word() const { return 4 / ByteSize(right); }
  // 2 if a word of bf16 weights is split to meet two words of f32.
  int splits() const { return ByteSize(left) / ByteSize(right); }
  int words_per_group() const { return ir::kGroupValues / depth_per_word(); }
  int groups_per_block() const;
  int block_bytes() const { return WeightBytes(groups_per_block() * ir::kGroupValues); }
  // Whether each group's sum is corrected by the sum of its left codes.
  bool corrects() const { return quantized && (bias != 0 || format->has_offsets()); }
  // A code that becomes an i16 stays in the high byte, which saves a shift.
  int code_factor() const { return right == ir::DType::kI16 ? 256 : 1; }
  // The bytes in which `values` weights are stored.
  int64_t WeightBytes(int64_t values) const {
    return values * ByteSize(weight) / BlockValues(weight);
  }
  // Such as "f32.bf16".
  std::string Name() const;
};

}  // namespace tilejit::cpu
