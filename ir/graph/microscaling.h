#pragma once

#include "ir/graph/expr.h"

// The Open Compute Project's MX formats, for activations: each kActivationGroup values of a row are
// small floats that share one power of two.
namespace tilejit::ir {

// The nearest values that an MX format has, both whole and in its two parts.
struct MxRounding {
  Expr values;    // Exact, in the operand's type. A group with a NaN or an infinity is all NaN.
  Expr elements;  // bf16, of the operand's shape. All are values of the element type.
  Expr scales;    // u8 [.., K / kActivationGroup], as e8m0.
};

// `format` is the element type: e4m3 or e2m1.
MxRounding RoundToMx(Expr x, DType format);

}  // namespace tilejit::ir
