#include "ir/ops/bind.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"

#include "ir/ops/op_table.h"
#include "ir/support/status.h"
#include "ir/support/suggest.h"

namespace tilejit::ir {
namespace {

template <typename... Kinds>
bool Holds(const Argument& argument) {
  return (std::holds_alternative<Kinds>(argument) || ...);
}

// What the parameter wants, if the argument is not that.
std::optional<std::string> Mismatch(const ParamDef& param, const Argument& argument) {
  const auto unless = [](bool fits, std::string wanted) {
    return fits ? std::nullopt : std::optional(std::move(wanted));
  };
  switch (param.kind) {
    case ParamKind::kTensor:
      return unless(Holds<ValueRef, Dim, double, bool>(argument), "a tensor or a number");
    case ParamKind::kGroups:
      return unless(Holds<ValueRef>(argument), "the groups that dispatch or grouping gave");
    case ParamKind::kInteger:
      return unless(Holds<Dim>(argument), "a whole number or a named dimension");
    case ParamKind::kNumber:
      return unless(Holds<double>(argument), "a number");
    case ParamKind::kFlag:
      return unless(Holds<bool>(argument), "true or false");
    case ParamKind::kList:
      return unless(Holds<Shape>(argument), "a list of whole numbers, such as [2, 3]");
    case ParamKind::kWord:
      break;
  }
  const auto* word = std::get_if<Word>(&argument);
  return unless(word && std::ranges::count(param.words, absl::string_view(word->text)) > 0,
                absl::StrCat("one of ", absl::StrJoin(param.words, ", "),
                             word ? DidYouMean(word->text, param.words) : ""));
}

std::vector<absl::string_view> OpNames() {
  std::vector<absl::string_view> names;
  for (const OpGroup& group : OpTable()) {
    for (const OpDef& op : group.ops) names.push_back(op.name);
  }
  return names;
}

absl::Status Assign(const OpDef& op, size_t index, Argument value, Graph::Call& call) {
  const ParamDef& param = op.params[index];
  if (call.arguments[index]) return BadInput("'", param.name, "' is given twice");
  if (const auto* dim = std::get_if<Dim>(&value);
      dim && dim->constant() && param.kind == ParamKind::kNumber) {
    value = static_cast<double>(*dim->constant());
  }
  if (const auto wanted = Mismatch(param, value)) {
    return BadInput("'", param.name, "' must be ", *wanted);
  }
  call.arguments[index] = std::move(value);
  return absl::OkStatus();
}

absl::StatusOr<Graph::Call> Bind(const OpDef& op, std::vector<NamedArgument> arguments) {
  std::vector<absl::string_view> names;
  for (const ParamDef& param : op.params) names.push_back(param.name);
  const auto index_of = [&](absl::string_view name) {
    return static_cast<size_t>(std::ranges::find(names, name) - names.begin());
  };

  Graph::Call call{&op, std::vector<std::optional<Argument>>(names.size())};
  size_t position = 0;
  for (NamedArgument& argument : arguments) {
    const size_t index = argument.name.empty() ? position++ : index_of(argument.name);
    if (index >= names.size()) {
      if (argument.name.empty()) return BadInput("too many arguments");
      return BadInput("there is no parameter '", absl::CHexEscape(argument.name), "'",
                      DidYouMean(argument.name, names));
    }
    TJ_RETURN_IF_ERROR(Assign(op, index, std::move(argument.value), call));
  }
  for (absl::string_view result : op.results) {
    const size_t twin = index_of(result);
    if (twin == names.size() || call.arguments[twin]) call.results.emplace_back();
  }
  for (size_t i = 0; i < names.size(); ++i) {
    if (call.arguments[i]) continue;
    if (op.params[i].required) return BadInput("'", names[i], "' is missing");
    call.arguments[i] = op.params[i].default_value;
  }
  return call;
}

}  // namespace

absl::StatusOr<Graph::Call> BindCall(absl::string_view name, std::vector<NamedArgument> arguments) {
  const OpDef* op = FindOp(name);
  if (!op) {
    return BadInput("there is no op '", absl::CHexEscape(name), "'", DidYouMean(name, OpNames()));
  }
  absl::StatusOr<Graph::Call> call = Bind(*op, std::move(arguments));
  if (call.ok()) return call;
  return BadInput(name, ": ", call.status().message(), " (usage: ", Signature(*op), ")");
}

}  // namespace tilejit::ir
