#include "ir/math/scalar_op.h"

#include <limits>

namespace tilejit::ir {
namespace {

using enum ScalarKind;

// In the order of ScalarOp.
constexpr ScalarOpInfo kScalarOps[] = {
    {"neg", 1, kArithmetic, 1},     {"abs", 1, kArithmetic, 1},
    {"exp", 1, kFloat, 16},         {"log", 1, kFloat, 24},
    {"sqrt", 1, kFloat, 8},         {"tanh", 1, kFloat, 28},
    {"erf", 1, kFloat, 32},         {"round", 1, kFloat, 1},
    {"add", 2, kArithmetic, 1},     {"sub", 2, kArithmetic, 1},
    {"mul", 2, kArithmetic, 1},     {"div", 2, kArithmetic, 8},
    {"max", 2, kArithmetic, 2},     {"min", 2, kArithmetic, 2},
    {"less", 2, kComparison, 1},    {"less_equal", 2, kComparison, 1},
    {"equal", 2, kComparison, 1},   {"not_equal", 2, kComparison, 1},
    {"and", 2, kLogic, 1},          {"or", 2, kLogic, 1},
    {"select", 3, kSelect, 1},      {"cast", 1, kConversion, 1},
    {"bitcast", 1, kConversion, 0},
};
static_assert(std::size(kScalarOps) == static_cast<int>(ScalarOp::kBitcast) + 1);

}  // namespace

const ScalarOpInfo& Info(ScalarOp op) { return kScalarOps[static_cast<int>(op)]; }

std::optional<ScalarOp> ParseScalarOp(absl::string_view name) {
  for (const ScalarOpInfo& info : kScalarOps) {
    if (info.name == name) return static_cast<ScalarOp>(&info - kScalarOps);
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
