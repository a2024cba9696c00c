#pragma once

#include "backends/cpu/emitter.h"

namespace tilejit::cpu {

// How a product's operands look in registers. Everything moves in 32-bit words: an f32, an i32, or
// two i16 of neighbouring depths, which one instruction multiplies and adds without saturating.
struct WordFormat {
  ir::DType element;
  ir::DType sum;

  static WordFormat For(ir::DType left, ir::DType right);
  int per_word() const { return 4 / ByteSize(element); }
};

// Loads `words` words' worth of `stored` elements, and converts them.
llvm::Value* LoadWords(Emitter& e, WordFormat format, ir::DType stored, int words,
                       llvm::Value* pointer);

// The inner loops of products, each a function of its own with nothing else in it, so that its sums
// stay in registers. Both add to `rows` rows of an accumulator. The left operand is in the word
// format, and pitches are in bytes.
class Microkernels {
 public:
  // A dot microkernel covers this many columns, and may write all of them.
  static constexpr int kDotWidth = 8;

  Microkernels(llvm::Module& module, const Isa& isa) : module_(module), isa_(isa) {}

  // Outer products with packed panels, each [words][panel_width]:
  //   (acc, left, panels, acc_pitch, left_pitch, panel_bytes, words, panel_count)
  llvm::Function* Panel(WordFormat format, int rows);

  // Dot products with the rows of a [N, K] weight, read where they lie and decoded in registers:
  //   (acc, left, weight, acc_pitch, left_pitch, weight_pitch, depth, cols)
  // The left rows are padded with zeros to a whole vector. Unless `ragged`, depth is whole vectors.
  llvm::Function* Dot(WordFormat format, ir::DType weight, int rows, bool ragged);

 private:
  llvm::Module& module_;
  const Isa& isa_;
};

}  // namespace tilejit::cpu
