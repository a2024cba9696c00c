#pragma once

#include <cstdint>
#include <initializer_list>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

#include "ir/math/scalar_op.h"

namespace tilejit::ir {

// Straight-line code over scalar ops, which every lane of a vector runs alike. A function or a
// decoder is written once in this form, and each back end runs it with its own instructions.
struct ScalarProgram {
  struct Input {};
  // The operand is an i32 index, which is taken modulo the table's size, a power of two.
  struct Lookup {
    std::vector<int32_t> table;
  };

  struct Step {
    std::variant<Input, double, ScalarOp, Lookup> action;  // A double is a constant.
    DType dtype;
    std::vector<int> operands;  // Earlier steps.
  };

  std::vector<Step> steps;  // The inputs come first.
  int result = 0;
};

// A step of a program that is being written, with operators so that it reads like its formula.
// Operand types must agree.
class Scalar {
 public:
  Scalar(ScalarProgram& program, ScalarProgram::Step step);

  int step() const { return step_; }
  DType dtype() const { return program_->steps[step_].dtype; }
  // A constant of this value's type.
  Scalar Of(double number) const { return {*program_, {number, dtype()}}; }
  // `op` on this value and `others`. The result is bool, or has the last operand's type.
  Scalar Apply(ScalarOp op, std::initializer_list<Scalar> others = {}) const;
  Scalar Cast(DType to) const { return {*program_, {ScalarOp::kCast, to, {step_}}}; }
  Scalar Bitcast(DType to) const { return {*program_, {ScalarOp::kBitcast, to, {step_}}}; }
  Scalar Bits() const { return Bitcast(DType::kI32); }
  Scalar FromBits() const { return Bitcast(DType::kF32); }
  Scalar LookUp(std::vector<int32_t> table) const;

 private:
  ScalarProgram* program_;
  int step_;
};

#define TILEJIT_SCALAR_OPERATOR(symbol, op)                                                \
  inline Scalar operator symbol(Scalar a, Scalar b) { return a.Apply(ScalarOp::op, {b}); } \
  inline Scalar operator symbol(Scalar a, double b) { return a symbol a.Of(b); }           \
  inline Scalar operator symbol(double a, Scalar b) { return b.Of(a) symbol b; }
TILEJIT_SCALAR_OPERATOR(+, kAdd)
TILEJIT_SCALAR_OPERATOR(-, kSub)
TILEJIT_SCALAR_OPERATOR(*, kMul)
TILEJIT_SCALAR_OPERATOR(/, kDiv)
TILEJIT_SCALAR_OPERATOR(<, kLess)
TILEJIT_SCALAR_OPERATOR(&, kAnd)
TILEJIT_SCALAR_OPERATOR(|, kOr)
TILEJIT_SCALAR_OPERATOR(^, kXor)
TILEJIT_SCALAR_OPERATOR(<<, kShiftLeft)
TILEJIT_SCALAR_OPERATOR(>>, kShiftRight)
#undef TILEJIT_SCALAR_OPERATOR

inline Scalar Abs(Scalar x) { return x.Apply(ScalarOp::kAbs); }
inline Scalar Equal(Scalar a, double b) { return a.Apply(ScalarOp::kEqual, {a.Of(b)}); }
inline Scalar Select(Scalar c, Scalar a, Scalar b) { return c.Apply(ScalarOp::kSelect, {a, b}); }
inline Scalar MulAdd(Scalar a, Scalar b, Scalar c) { return a.Apply(ScalarOp::kMulAdd, {b, c}); }
// Unlike kMax and kMin, these two are one instruction on x86. A NaN passes through.
inline Scalar AtLeast(Scalar x, double bound) { return Select(x < bound, x.Of(bound), x); }
inline Scalar AtMost(Scalar x, double bound) { return Select(bound < x, x.Of(bound), x); }

// Records what `body` does to `arity` inputs of one type.
ScalarProgram Record(int arity, DType dtype,
                     absl::FunctionRef<Scalar(const std::vector<Scalar>&)> body);

// Runs a program on a back end's vectors, of type Lanes. The machine has three members:
//   Lanes Constant(DType dtype, double number)
//   Lanes Map(ScalarOp op, const std::vector<Lanes>& operands, DType last_operand, DType result)
//   Lanes LookUp(absl::Span<const int32_t> table, const Lanes& index)
template <typename Lanes, typename Machine>
Lanes Run(const ScalarProgram& program, Machine&& machine, std::vector<Lanes> values) {
  for (size_t i = values.size(); i < program.steps.size(); ++i) {
    const ScalarProgram::Step& step = program.steps[i];
    std::vector<Lanes> operands;
    for (int operand : step.operands) operands.push_back(values[operand]);
    if (const auto* op = std::get_if<ScalarOp>(&step.action)) {
      values.push_back(
          machine.Map(*op, operands, program.steps[step.operands.back()].dtype, step.dtype));
    } else if (const auto* lookup = std::get_if<ScalarProgram::Lookup>(&step.action)) {
      values.push_back(machine.LookUp(lookup->table, operands[0]));
    } else {
      values.push_back(machine.Constant(step.dtype, std::get<double>(step.action)));
    }
  }
  return values[program.result];
}

}  // namespace tilejit::ir
