#pragma once

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

#include "ir/types/dtype.h"

namespace tilejit::ir {

// The elementwise ops of both IRs. Arithmetic sees f32 and the signed integers only: f16, bf16 and
// u8 exist to be loaded, cast and stored.
enum class ScalarOp : uint8_t {
  kNeg,  // Integers wrap, here and below.
  kAbs,
  kSqrt,
  kAdd,
  kSub,
  kMul,
  kDiv,     // Integers truncate toward zero; x / 0 is 0, and the lowest value / -1 wraps.
  kMulAdd,  // a * b + c, with one rounding if the target has the instruction and two if not.
  kMax,     // NaN propagates. Of two zeros, either may come back.
  kMin,
  kLess,
  kLessEqual,
  kEqual,
  kNotEqual,  // The only comparison that is true of NaN.
  kAnd,
  kOr,
  kXor,
  kShiftLeft,   // The count is taken modulo the type's width.
  kShiftRight,  // Arithmetic: it copies the sign bit.
  kSelect,      // (condition, if true, if false). The other operand may hold anything.
  // To a float: nearest, ties to even, by way of f32. Float to integer: truncates and saturates,
  // and NaN gives 0. Integer to integer: wraps. To bool: x != 0. To the same type: a copy.
  kCast,
  kBitcast,  // Between f32 and i32, or between f16 and i16.

  // From here on, an op is a row of the table in functions.cc: a program over the ops above. A row
  // needs an enumerator only if other code names it, as a target with an instruction for it does.
  kRound,
  kLdexp,
  kExp,
  kLog,
  kTanh,
  kErf,
  kSin,
  kCos,
};

inline constexpr ScalarOp kFirstFunction = ScalarOp::kRound;

enum class ScalarKind : uint8_t {
  kArithmetic,  // Operands and result share one type: f32 or a signed integer.
  kFloat,       // f32 throughout.
  kComparison,  // Operands as for arithmetic; the result is bool.
  kLogic,       // One type throughout: bool, or a signed integer of up to 32 bits.
  kShift,       // One such integer type throughout.
  kSelect,
  kConversion,  // The result's type is given, not derived.
};

struct ScalarOpInfo {
  absl::string_view name;
  int arity;
  ScalarKind kind;
  // Roughly, in vector instructions. It decides between storing a value and computing it again.
  int cost;
};

const ScalarOpInfo& Info(ScalarOp op);
std::optional<ScalarOp> ParseScalarOp(absl::string_view name);

// The value that a reduction by kAdd, kMax or kMin gives for no elements. i64's limits are exact
// only as integers, so the two cases are apart.
float FloatIdentity(ScalarOp op);
int64_t IntegerIdentity(ScalarOp op, DType dtype);

}  // namespace tilejit::ir
