#include "ir/graph/graph.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

#include "ir/ops/bind.h"
#include "ir/ops/op_table.h"
#include "ir/support/status.h"

namespace tilejit::ir {
namespace {

constexpr size_t kLongestName = 128;

bool IsIdentifier(absl::string_view name) {
  const auto is_part = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  return !name.empty() && !absl::ascii_isdigit(name[0]) && std::ranges::all_of(name, is_part);
}

// Graph text would read these as numbers, so a graph that used one could not be printed.
bool IsLiteral(absl::string_view name) {
  return name == "true" || name == "false" || name == "inf" || name == "nan";
}

template <typename Range>
bool HasName(const Range& items, absl::string_view name) {
  return std::ranges::any_of(items, [name](const auto& item) { return item.name == name; });
}

}  // namespace

std::string Graph::Where(Place place) const {
  return place.line == 0 ? "" : absl::StrCat(file_, ":", place.line, ":", place.column, ": ");
}

absl::Status Graph::CheckName(absl::string_view what, absl::string_view name, Place place) const {
  if (IsIdentifier(name) && name.size() <= kLongestName && !IsLiteral(name)) {
    return absl::OkStatus();
  }
  return BadInput(Where(place), "'", absl::CHexEscape(name.substr(0, kLongestName)),
                  "' cannot name ", what, "; use up to ", kLongestName,
                  " letters, digits and underscores that do not read as a number");
}

absl::StatusOr<Dim> Graph::NamedDim(absl::string_view name, Place place) {
  const auto known = std::ranges::find(dim_names_, std::string(name));
  if (known != dim_names_.end()) return Dim::Symbol(known - dim_names_.begin());
  TJ_RETURN_IF_ERROR(CheckName("a dimension", name, place));
  if (HasName(inputs_, name) || HasName(outputs_, name)) {
    return BadInput(Where(place), "'", name, "' is a tensor; give the dimension another name");
  }
  if (dim_names_.size() == kMaxNamedDims) {
    return BadInput(Where(place), "a graph may name at most ", kMaxNamedDims, " dimensions");
  }
  dim_names_.emplace_back(name);
  dynamic_.push_back(false);
  return Dim::Symbol(dim_names_.size() - 1);
}

absl::Status Graph::MarkDynamic(absl::string_view name, Place place) {
  TJ_ASSIGN_OR_RETURN(const Dim dim, NamedDim(name, place));
  dynamic_[*dim.symbol()] = true;
  return absl::OkStatus();
}

absl::Status Graph::CheckTensorName(absl::string_view what, absl::string_view name,
                                    Place place) const {
  TJ_RETURN_IF_ERROR(CheckName(what, name, place));
  if (std::ranges::count(dim_names_, std::string(name)) > 0) {
    return BadInput(Where(place), "'", name, "' is a dimension; give the tensor another name");
  }
  if (inputs_.size() + outputs_.size() == kMaxTensors) {
    return BadInput(Where(place), "a graph may have at most ", kMaxTensors, " inputs and outputs");
  }
  return absl::OkStatus();
}

absl::StatusOr<ValueRef> Graph::AddInput(Input input) {
  TJ_RETURN_IF_ERROR(CheckTensorName("an input", input.name, input.place));
  const std::string where = absl::StrCat(Where(input.place), "input '", input.name, "' ");
  if (HasName(inputs_, input.name)) return BadInput(where, "is declared twice; rename one");
  if (input.shape.empty() || input.shape.size() > kMaxRank) {
    return BadInput(where, "has rank ", input.shape.size(), "; a tensor has 1 to ", kMaxRank,
                    " axes, so merge some or add one of size 1");
  }
  for (const Dim& size : input.shape) {
    if (!Owns(size)) return BadInput(where, "has a dimension of another graph");
    if (size.constant().value_or(0) < 0) {
      return BadInput(where, "has the size ", *size.constant(), "; to leave a size open, name it");
    }
  }
  input.value = {value_count_++};
  inputs_.push_back(std::move(input));
  return inputs_.back().value;
}

absl::StatusOr<std::vector<ValueRef>> Graph::AddCall(absl::string_view op,
                                                     std::vector<NamedArgument> arguments,
                                                     Place place) {
  if (calls_.size() == kMaxCalls) {
    return BadInput(Where(place), "a graph may have at most ", kMaxCalls, " ops; split it");
  }
  for (const NamedArgument& argument : arguments) {
    if (!Owns(argument.value)) {
      return BadInput(Where(place), absl::CHexEscape(op), ": an argument belongs to another graph");
    }
  }
  absl::StatusOr<Call> call = BindCall(op, std::move(arguments));
  if (!call.ok()) return Prefixed(call.status(), Where(place));
  for (size_t i = 0; i < call->arguments.size(); ++i) {
    const ParamDef& param = call->op->params[i];
    if (!param.names_input || !call->arguments[i]) continue;
    const auto* value = std::get_if<ValueRef>(&*call->arguments[i]);
    if (value && std::ranges::count(inputs_, *value, &Input::value) > 0) continue;
    return BadInput(Where(place), op, ": '", param.name, "' must be an input of the graph");
  }
  call->place = place;
  for (ValueRef& result : call->results) result = {value_count_++};
  calls_.push_back(*std::move(call));
  return calls_.back().results;
}

absl::Status Graph::AddOutput(absl::string_view name, ValueRef value, Place place) {
  TJ_RETURN_IF_ERROR(CheckTensorName("an output", name, place));
  const std::string where = absl::StrCat(Where(place), "output '", name, "' ");
  if (HasName(outputs_, name)) return BadInput(where, "is named twice; rename one");
  if (!Owns(value)) return BadInput(where, "belongs to another graph");
  outputs_.push_back({std::string(name), value, place});
  return absl::OkStatus();
}

bool Graph::Owns(const Argument& argument) const {
  if (const auto* value = std::get_if<ValueRef>(&argument)) {
    return value->index >= 0 && value->index < value_count_;
  }
  if (const auto* list = std::get_if<Shape>(&argument)) {
    return std::ranges::all_of(*list, [this](const Dim& dim) { return Owns(dim); });
  }
  const auto* dim = std::get_if<Dim>(&argument);
  return !dim || std::ranges::all_of(dim->terms(), [this](const Dim::Term& term) {
    return term.symbols.empty() ||
           (term.symbols.front() >= 0 && term.symbols.back() < std::ssize(dim_names_));
  });
}

}  // namespace tilejit::ir
