#include "tests/conformance/reference/interpret.h"

#include <string>
#include <utility>

#include "ir/ops/op_table.h"
#include "ir/support/overloaded.h"
#include "ir/support/status.h"
#include "tests/conformance/reference/ops.h"

namespace tilejit::reference {
namespace {

using ir::DType;

Ops AllOps() {
  Ops ops;
  for (auto group :
       {ElementwiseOps, RowOps, MatmulOps, AttentionOps, ExpertOps, ViewOps, PositionOps})
    ops.merge(group());
  return ops;
}

Value Evaluate(const ir::Argument& argument, const Values& values, absl::Span<const int64_t> dims) {
  const auto weak = [](DType dtype, Number number) -> Value {
    return Array{dtype, {}, {number}, true};
  };
  return Match(
      argument, [&](ir::ValueRef ref) { return values[ref.index]; },
      [&](const ir::Dim& dim) { return weak(DType::kI64, Number::Integer(dim.Evaluate(dims))); },
      [&](double number) { return weak(DType::kF32, Number::Float(RoundTo(DType::kF32, number))); },
      [&](bool flag) { return weak(DType::kBool, Number::Integer(flag)); },
      [&](const ir::Word& word) -> Value { return word.text; },
      [&](const ir::Shape& list) -> Value { return EvaluateShape(list, dims); });
}

}  // namespace

Shape EvaluateShape(const ir::Shape& shape, absl::Span<const int64_t> dims) {
  Shape sizes;
  for (const ir::Dim& dim : shape) sizes.push_back(dim.Evaluate(dims));
  return sizes;
}

absl::StatusOr<std::vector<Array>> Interpret(const ir::Graph& graph, absl::Span<const int64_t> dims,
                                             absl::Span<const Array> inputs) {
  static const Ops ops = AllOps();
  Values values(graph.value_count());
  for (int i = 0; i < inputs.size(); ++i) values[graph.inputs()[i].value.index] = inputs[i];

  for (const ir::Graph::Call& call : graph.calls()) {
    const auto op = ops.find(std::string(call.op->name));
    if (op == ops.end()) return Bug("the reference lacks ", call.op->name);
    Arguments arguments;
    for (int i = 0; i < call.arguments.size(); ++i) {
      if (!call.arguments[i]) continue;
      arguments.values.emplace(call.op->params[i].name, Evaluate(*call.arguments[i], values, dims));
    }
    TJ_ASSIGN_OR_RETURN(Values results, op->second(arguments));
    for (int i = 0; i < results.size(); ++i) values[call.results[i].index] = std::move(results[i]);
  }

  std::vector<Array> outputs;
  for (const ir::Graph::Output& output : graph.outputs()) {
    outputs.push_back(Rounded(std::get<Array>(values[output.value.index])));
  }
  return outputs;
}

}  // namespace tilejit::reference
