#pragma once

#include "backends/ascend/program/instructions.h"
#include "backends/ascend/sim/surface.h"

// The vector unit's arithmetic, lane by lane. T is float or int64_t. A result that the vendor
// does not document comes out poisoned.
namespace tilejit::ascend::sim {

// The plain op that an instruction applies: kAdd for add_scalar, row_sum and col_expand_add.
Op LaneOp(Op op);

// a = op(a, b). A unary op ignores b. Integers are left for Encode to wrap.
template <typename T>
void Apply(Op op, Type type, Values<T>& a, const Values<T>& b);

template <typename T>
bool Holds(Comparison comparison, T a, T b) {
  switch (comparison) {
    case Comparison::kEq:
      return a == b;
    case Comparison::kNe:
      return a != b;
    case Comparison::kLt:
      return a < b;
    case Comparison::kLe:
      return a <= b;
    case Comparison::kGt:
      return a > b;
    case Comparison::kGe:
      return a >= b;
  }
  return false;
}

void Convert(const Surface& from, const Surface& to, Rounding rounding, Saturation saturation);

}  // namespace tilejit::ascend::sim
