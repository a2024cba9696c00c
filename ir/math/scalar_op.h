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
  kExp,
  kLog,
  kSqrt,
  kTanh,
  kErf,
  kRound,  // To the nearest whole number, ties to even.
  kAdd,
  kSub,
  kMul,
  kDiv,  // Integers truncate toward zero; x / 0 is 0, and the lowest value / -1 wraps.
  kMax,  // NaN propagates. Of two zeros, either may come back.
  kMin,
  kLess,
  kLessEqual,
  kEqual,
  kNotEqual,  // The only comparison that is true of NaN.
  kAnd,
  kOr,
  kSelect,  // (condition, if true, if false). The other operand may hold anything.
  // To a float: nearest, ties to even, by way of f32. Float to integer: truncates and saturates,
  // and NaN gives 0. Integer to integer: wraps. To bool: x != 0. To the same type: a copy.
  kCast,
  kBitcast,  // Between f32 and i32.
};

enum class ScalarKind : uint8_t {
  kArithmetic,  // Operands and result share one type: f32 or a signed integer.
  kFloat,       // f32 throughout.
  kComparison,  // Operands as for arithmetic; the result is bool.
  kLogic,       // bool throughout.
  kSelect,
  kConversion,  // The result's type is given, not derived.
};

struct ScalarOpInfo {
  absl::string_view name;
  int arity;
  ScalarKind kind;
  int cost;  // Roughly, vector instructions. Decides between storing a value and computing it
             // again.
};

const ScalarOpInfo& Info(ScalarOp op);
std::optional<ScalarOp> ParseScalarOp(absl::string_view name);

// The value that a reduction by kAdd, kMax or kMin gives for no elements. i64's limits are exact
// only as integers, so the two cases are apart.
float FloatIdentity(ScalarOp op);
int64_t IntegerIdentity(ScalarOp op, DType dtype);

}  // namespace tilejit::ir
