#pragma once

#include "absl/strings/string_view.h"

#include "backends/cpu/isa.h"
#include "ir/types/dtype.h"

namespace tilejit::cpu {

// An instruction that multiplies an M0 x K0 block of left elements by a K0 x N0 block of right
// ones, for M0 x N0 sums.
struct Multiply {
  bool saturates() const { return sum == ir::DType::kI16; }

  // LLVM's intrinsic takes the sums if it accumulates, then the right operand, then the left. If
  // empty, the row is spelled out in plain IR for vectors of any width, and LLVM picks
  // instructions.
  absl::string_view intrinsic;
  absl::string_view feature;  // What a level must have among Isa::Machine::features.
  ir::DType left;
  ir::DType right;
  ir::DType sum;
  int m0;
  int n0;
  int k0;
  bool accumulates = true;
};

// The largest of the level's instructions for such left elements, or null. One that saturates is
// passed over unless no right element is above `largest_right`.
const Multiply* FindMultiply(const Isa& isa, ir::DType left, int largest_right = 255);

}  // namespace tilejit::cpu
