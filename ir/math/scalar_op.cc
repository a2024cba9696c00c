#include "ir/math/scalar_op.h"

#include <limits>

#include "ir/math/functions.h"

namespace tilejit::ir {
namespace {

using enum ScalarKind;

// In the order of ScalarOp.
constexpr ScalarOpInfo kScalarOps[] = {
    {"neg", 1, kArithmetic, 1},    {"abs", 1, kArithmetic, 1},
    {"sqrt", 1, kFloat, 8},        {"add", 2, kArithmetic, 1},
    {"sub", 2, kArithmetic, 1},    {"mul", 2, kArithmetic, 1},
    {"div", 2, kArithmetic, 8},    {"mul_add", 3, kFloat, 1},
    {"max", 2, kArithmetic, 2},    {"min", 2, kArithmetic, 2},
    {"less", 2, kComparison, 1},   {"less_equal", 2, kComparison, 1},
    {"equal", 2, kComparison, 1},  {"not_equal", 2, kComparison, 1},
    {"and", 2, kLogic, 1},         {"or", 2, kLogic, 1},
    {"xor", 2, kLogic, 1},         {"shift_left", 2, kShift, 1},
    {"shift_right", 2, kShift, 1}, {"select", 3, kSelect, 1},
    {"cast", 1, kConversion, 1},   {"bitcast", 1, kConversion, 0},
};
static_assert(std::size(kScalarOps) == static_cast<int>(kFirstFunction));

}  // namespace

const ScalarOpInfo& Info(ScalarOp op) {
  return op < kFirstFunction ? kScalarOps[static_cast<int>(op)] : FunctionOf(op).info;
}

std::optional<ScalarOp> ParseScalarOp(absl::string_view name) {
  for (size_t op = 0; op < std::size(kScalarOps) + Functions().size(); ++op) {
    if (Info(static_cast<ScalarOp>(op)).name == name) return static_cast<ScalarOp>(op);
  }
  return std::nullopt;
}

float FloatIdentity(ScalarOp op) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  return op == ScalarOp::kAdd ? 0 : op == ScalarOp::kMax ? -kInfinity : kInfinity;
}

int64_t IntegerIdentity(ScalarOp op, DType dtype) {
  return op == ScalarOp::kAdd ? 0 : op == ScalarOp::kMax ? Lowest(dtype) : Highest(dtype);
}

}  // namespace tilejit::ir
