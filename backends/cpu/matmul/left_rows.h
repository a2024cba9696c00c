#pragma once

#include "backends/cpu/emit/frame.h"
#include "backends/cpu/matmul/scheme.h"

// The left operand of a matmul, as microkernels read it.
namespace tilejit::cpu {

// How a row is laid out. It is a series of steps, the last padded with zeros.
//
// A step is elements in order; if weights are split, first those of even depth and then those of
// odd. If the scheme quantizes the row, a step is one group: its codes, in the order of the
// weight's, and then a word for each of the factors below that the scheme needs. With several
// `parts`, so many activation groups take turns word by word, and the last such run reaches back
// to end where the row does, with zeros in place of the groups that an earlier run has. If the
// scheme decodes pairs, a step is one group too: its values in their order, and any negated sum.
struct LeftLayout {
  // For matmuls with whole vectors of the row, or with single words of it.
  static LeftLayout ForVectors(const Isa& isa, const Scheme& scheme);
  static LeftLayout ForWords(const Scheme& scheme, int parts = 1);

  int step_depth;
  int step_bytes;
  bool deinterleaved = false;
  int parts = 1;
  int scale_at = 0;
  int correction_at = 0;   // The integer that cancels the weights' bias in the group's sum.
  int centre_at = 0;       // The integer that makes up for Scheme::centre.
  int negated_sum_at = 0;  // What that sum gains for each unit of the weights' offset.

  int64_t RowBytes(int64_t depth) const { return ir::CeilDiv(depth, step_depth) * step_bytes; }
  // The depth of a run of parts.
  int RunDepth() const { return parts == 1 ? step_depth : parts * ir::kActivationGroup; }
};

// The load that gives `left`, if its rows are in LeftLayout::ForWords already.
const tile::op::Load* QuantizedLoad(const Frame& frame, tile::Value left);

// Writes `count` rows of `left`, from row `first` on.
void ConvertRows(Frame& frame, tile::Value left, const Scheme& scheme, const LeftLayout& layout,
                 llvm::Value* first, llvm::Value* count, Rows to);

}  // namespace tilejit::cpu
