#pragma once

#include "backends/ascend/compile/vec.h"

// What the chips lack, or leave undefined, in terms of what they have.
namespace tilejit::ascend::compile {

// Whether the float lanes all hold one constant, which is not NaN.
bool IsOrdinaryNumber(const Vec& x);
// kMax or kMin. Of floats, NaN propagates: the instructions promise nothing for it.
Vec Extreme(Op op, const Vec& a, const Vec& b);
// `x` holds integers.
Vec Clamp(const Vec& x, double lowest, double highest);
Vec Abs(const Vec& x);
// kShiftLeft or kShiftRight of i32 lanes, by counts that are taken modulo `bits`.
Vec Shift(Op op, const Vec& x, const Vec& counts, int bits);

// ScalarOp::kDiv of i32 lanes that hold integers of `bits` bits. No integer divide is emitted:
// a2a3 has none, and a5's has hung the device.
Vec DivideIntegers(const Vec& a, const Vec& b, int bits);

// Reduces each row of f32 or i32 by kAdd, kMax or kMin. Lane r of the one-row result is row r's.
Vec ReduceRows(Op op, const Vec& x, bool may_have_nans = true);

}  // namespace tilejit::ascend::compile
