#pragma once

#include "backends/cpu/emit/frame.h"
#include "backends/cpu/matmul/scheme.h"

// The left operand of a matmul, as microkernels read it.
namespace tilejit::cpu {

// How a row is laid out. It is a series of steps, the last padded with zeros.
//
// Unless the scheme is quantized, a step is elements in order; if weights are split, first those of
// even depth and then those of odd. A quantized step is `parts` groups side by side, each in its
// own lanes of a vector: the codes in the order of the weight's, then the scales, then the
// corrections. A correction is the integer that a group's sum needs, to cancel the weights'
// bias; or, if they have offsets, what the sum gains for each unit of one.
struct LeftLayout {
  // For matmuls with whole vectors of the row, or with single words of it.
  static LeftLayout ForVectors(const Isa& isa, const Scheme& scheme);
  static LeftLayout ForWords(const Scheme& scheme);

  int step_depth;
  int step_bytes;
  bool deinterleaved = false;
  int parts = 1;
  int part_lanes = 1;  // Each has the part's scale, and a correction of its own.
  int scales_at = 0;
  int corrections_at = 0;

  int64_t RowBytes(int64_t depth) const { return ir::CeilDiv(depth, step_depth) * step_bytes; }
};

// Writes `count` rows of `left`, from row `first` on.
void ConvertRows(Frame& frame, tile::Value left, const Scheme& scheme, const LeftLayout& layout,
                 llvm::Value* first, llvm::Value* count, Rows to);

}  // namespace tilejit::cpu
