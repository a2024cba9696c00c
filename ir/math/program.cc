#include "ir/math/program.h"

#include <utility>

namespace tilejit::ir {

Scalar::Scalar(ScalarProgram& program, ScalarProgram::Step step)
    : program_(&program), step_(static_cast<int>(program.steps.size())) {
  program.steps.push_back(std::move(step));
}

Scalar Scalar::Apply(ScalarOp op, std::initializer_list<Scalar> others) const {
  ScalarProgram::Step step{op, dtype(), {step_}};
  for (Scalar other : others) {
    step.operands.push_back(other.step_);
    step.dtype = other.dtype();
  }
  // Info is not asked about a function: their table is what is being recorded.
  if (op < kFirstFunction && Info(op).kind == ScalarKind::kComparison) step.dtype = DType::kBool;
  return {*program_, std::move(step)};
}

Scalar Scalar::LookUp(std::vector<int32_t> table) const {
  return {*program_, {ScalarProgram::Lookup{std::move(table)}, DType::kI32, {step_}}};
}

ScalarProgram Record(int arity, DType dtype,
                     absl::FunctionRef<Scalar(const std::vector<Scalar>&)> body) {
  ScalarProgram program;
  std::vector<Scalar> inputs;
  for (int i = 0; i < arity; ++i) inputs.push_back({program, {ScalarProgram::Input{}, dtype}});
  program.result = body(inputs).step();
  return program;
}

}  // namespace tilejit::ir
