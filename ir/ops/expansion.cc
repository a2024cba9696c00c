#include "ir/ops/expansion.h"

#include <algorithm>

#include "absl/strings/str_join.h"

#include "ir/graph/print.h"
#include "ir/graph/specialize.h"
#include "ir/ops/op_table.h"
#include "ir/support/overloaded.h"

namespace tilejit::ir {
namespace {

int KindOf(DType dtype) { return dtype == DType::kBool ? 0 : IsFloat(dtype) ? 2 : 1; }

}  // namespace

Shape Tensor::shape() const {
  return IsQuantized(dtype) ? ShapeInValues(held.shape(), dtype) : held.shape();
}

DType ResultType(const std::vector<Tensor>& tensors) {
  std::optional<DType> of_tensors;
  DType of_numbers = DType::kBool;
  for (const Tensor& tensor : tensors) {
    if (tensor.rank() == 0) {
      of_numbers = Promote(of_numbers, tensor.dtype);
    } else {
      of_tensors = Promote(of_tensors.value_or(tensor.dtype), tensor.dtype);
    }
  }
  if (!of_tensors) return of_numbers;
  if (KindOf(of_numbers) <= KindOf(*of_tensors)) return *of_tensors;
  // PyTorch's default integer is i64. Ours is i32: i64 is for ids.
  return of_numbers == DType::kI64 ? DType::kI32 : of_numbers;
}

absl::Status CheckComputable(DType dtype) {
  if (dtype != DType::kU8) return absl::OkStatus();
  return BadInput("u8 is a storage type with no arithmetic; cast it first, as in cast(x, i16)");
}

absl::StatusOr<std::vector<Value>> Expansion::Run() {
  builder_.BeginCall(call_.op->name);
  absl::Status status = CheckKinds();
  if (status.ok()) status = call_.op->expand(*this);
  if (status.ok()) status = orders_.Check();
  if (!status.ok()) return Prefixed(status, Describe(), ": ");
  return std::move(results_);
}

absl::Status Expansion::CheckKinds() const {
  for (size_t i = 0; i < call_.arguments.size(); ++i) {
    const auto* value = call_.arguments[i] ? std::get_if<ValueRef>(&*call_.arguments[i]) : nullptr;
    if (!value) continue;
    const ParamDef& param = call_.op->params[i];
    const bool wants_groups = param.kind == ParamKind::kGroups;
    if (wants_groups != std::holds_alternative<Groups>(values_[value->index])) {
      return BadInput(
          "'", param.name, "' must be ",
          wants_groups ? "the last result of dispatch, or that of grouping" : "a tensor",
          " (usage: ", Signature(*call_.op), ")");
    }
    if (!wants_groups && !param.takes_quantized && IsQuantized(tensor(param.name).dtype)) {
      return BadInput("'", param.name, "' cannot have a quantized type; cast(", param.name,
                      ", f32) decodes it");
    }
  }
  return absl::OkStatus();
}

std::string Expansion::Describe() const {
  const std::vector<std::string> names = builder_.graph().SymbolNames();
  const auto describe_value =
      Overloaded{[&](const Tensor& tensor) {
                   return absl::StrCat(": ", Name(tensor.dtype), ToString(tensor.shape(), names));
                 },
                 [&](const Groups& groups) {
                   if (groups.sizes) return absl::StrCat(": ", groups.experts, " sizes");
                   return absl::StrCat(": ", groups.experts, " experts over ids",
                                       ToString(groups.place.shape(), names));
                 }};
  std::vector<std::string> parts;
  for (size_t i = 0; i < call_.arguments.size(); ++i) {
    const ParamDef& param = call_.op->params[i];
    if (!call_.arguments[i] || call_.arguments[i] == param.default_value) continue;
    parts.push_back(absl::StrCat(
        param.name,
        Match(
            *call_.arguments[i],
            [&](ValueRef value) { return std::visit(describe_value, values_[value.index]); },
            [&](const Dim&) { return "=" + Text(integer(param.name)); },
            [&](const Shape&) { return "=" + Text(list(param.name)); },
            [&](const auto& literal) { return "=" + PrintLiteral(literal, names); })));
  }
  return absl::StrCat(call_.op->name, "(", absl::StrJoin(parts, ", "), ")");
}

size_t Expansion::IndexOf(absl::string_view param) const {
  return std::ranges::find(call_.op->params, param, &ParamDef::name) - call_.op->params.begin();
}

bool Expansion::Has(absl::string_view param) const {
  const size_t index = IndexOf(param);
  return index < call_.arguments.size() && call_.arguments[index].has_value();
}

Tensor Expansion::tensor(absl::string_view param) const {
  const Argument& argument = Find(param);
  if (const auto* value = std::get_if<ValueRef>(&argument)) {
    return std::get<Tensor>(values_[value->index]);
  }
  if (const auto* real = std::get_if<double>(&argument)) {
    return {Constant(builder_, *real), DType::kF32};
  }
  if (const auto* truth = std::get_if<bool>(&argument)) {
    return {Constant(builder_, *truth ? 1 : 0, DType::kBool), DType::kBool};
  }
  return {Constant(builder_, integer(param), DType::kI64), DType::kI64};
}

absl::StatusOr<Tensor> Expansion::Rows(absl::string_view param) const {
  const Tensor rows = tensor(param);
  if (rows.rank() == 0) return BadInput("'", param, "' must be a tensor, not a number");
  TJ_RETURN_IF_ERROR(CheckComputable(rows.dtype));
  return rows;
}

const Groups& Expansion::groups(absl::string_view param) const {
  return std::get<Groups>(values_[std::get<ValueRef>(Find(param)).index]);
}

Dim Expansion::integer(absl::string_view param) const {
  return std::get<Dim>(Find(param)).Substitute(dims_);
}

Shape Expansion::list(absl::string_view param) const {
  Shape items = std::get<Shape>(Find(param));
  for (Dim& item : items) item = item.Substitute(dims_);
  return items;
}

absl::StatusOr<int64_t> Expansion::Static(const Dim& size) const {
  if (size.constant()) return *size.constant();
  return absl::FailedPreconditionError(
      absl::StrCat("the value of ", Text(size), " is needed to compile; do not make it dynamic"));
}

absl::StatusOr<int> Expansion::Axis(const Dim& axis, int rank) const {
  TJ_ASSIGN_OR_RETURN(const int64_t index, Static(axis));
  if (index >= -rank && index < rank) return index < 0 ? index + rank : index;
  return BadInput("there is no axis ", index, " in rank ", rank, "; use ", -rank, " to ", rank - 1);
}

bool Expansion::Equal(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [this](const Dim& x, const Dim& y) { return Equal(x, y); });
}

bool Expansion::BroadcastsTo(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [this](const Dim& x, const Dim& y) { return x == 1 || Equal(x, y); });
}

absl::Status Expansion::CheckBroadcast(const std::vector<Shape>& shapes) {
  for (size_t i = 0; i < shapes.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      for (auto a = shapes[j].rbegin(), b = shapes[i].rbegin();
           a != shapes[j].rend() && b != shapes[i].rend(); ++a, ++b) {
        if (*a == 1 || *b == 1 || Equal(*a, *b)) continue;
        return BadInput("the sizes ", Text(*a), " and ", Text(*b),
                        " do not broadcast; from the last axis on, sizes must be equal or 1");
      }
    }
  }
  return absl::OkStatus();
}

std::string Expansion::Text(const Shape& shape) const {
  return ToString(shape, builder_.graph().SymbolNames());
}

absl::Status Expansion::Return(std::vector<Value> results) {
  for (const Value& result : results) {
    const auto* tensor = std::get_if<Tensor>(&result);
    if (!tensor) continue;
    if (tensor->rank() > kMaxRank) {
      return BadInput("the result would be ", Text(tensor->shape()), ", but a tensor has at most ",
                      kMaxRank, " axes; merge some with reshape");
    }
    if (!AtLeast(kMaxElements, ElementCount(tensor->shape()))) {
      return BadInput("the result would be ", Text(tensor->shape()), ", more than the limit of ",
                      kMaxElements, " elements");
    }
  }
  results_ = std::move(results);
  return absl::OkStatus();
}

}  // namespace tilejit::ir
