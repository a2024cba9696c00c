#include "frontends/c/graph_builder.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "frontends/c/boundary.h"
#include "frontends/text/bounds.h"
#include "ir/ops/op_table.h"
#include "ir/support/status.h"

namespace tilejit::c {
namespace {

uint64_t NextSerial() {
  static std::atomic<uint64_t> graphs = 0;
  return graphs++ % UINT32_MAX + 1;
}

// Arithmetic on sizes gives a size, as in graph text, so that a shape can hold it.
std::optional<ir::Dim> FoldSizes(absl::string_view op,
                                 const std::vector<ir::NamedArgument>& arguments) {
  std::vector<ir::Dim> sizes;
  for (const ir::NamedArgument& argument : arguments) {
    const auto* size = std::get_if<ir::Dim>(&argument.value);
    if (size == nullptr || !argument.name.empty()) return std::nullopt;
    sizes.push_back(*size);
  }
  if (sizes.size() == 1 && op == "neg") return sizes[0] * -1;
  if (sizes.size() == 2 && op == "add") return sizes[0] + sizes[1];
  if (sizes.size() == 2 && op == "sub") return sizes[0] - sizes[1];
  if (sizes.size() == 2 && op == "mul") return sizes[0] * sizes[1];
  return std::nullopt;
}

// Graph text has the same bounds, so whatever is built can be printed and read back.
absl::Status CheckBounds(const ir::Dim& size) {
  const auto too_large = [](const ir::Dim::Term& term) {
    return term.coefficient == ir::kOverflow || term.coefficient <= -ir::kOverflow ||
           term.symbols.size() > text::kMaxSizeDegree;
  };
  if (size.terms().size() > text::kMaxSizeTerms || std::ranges::any_of(size.terms(), too_large)) {
    return BadInput("a size is too large: multiplied out, it may have ", text::kMaxSizeTerms,
                    " terms of ", text::kMaxSizeDegree, " dimensions, and numbers below 2^63 - 1");
  }
  return absl::OkStatus();
}

absl::Status CheckResultCount(absl::string_view op, size_t given, size_t wanted) {
  if (given == wanted) return absl::OkStatus();
  return BadInput(op, " gives ", given, given == 1 ? " result" : " results", " here, not ", wanted);
}

}  // namespace

GraphBuilder::GraphBuilder(ir::Graph graph) : graph_(std::move(graph)), serial_(NextSerial()) {}

absl::StatusOr<tilejit_value> GraphBuilder::Dim(absl::string_view name, bool dynamic) {
  TJ_ASSIGN_OR_RETURN(ir::Dim dim, graph_.NamedDim(name));
  if (dynamic) TJ_RETURN_IF_ERROR(graph_.MarkDynamic(name));
  return Keep(std::move(dim));
}

absl::StatusOr<tilejit_value> GraphBuilder::Input(absl::string_view name, ir::DType dtype,
                                                  const tilejit_argument& shape, bool is_weight) {
  absl::StatusOr<ir::Shape> sizes = ReadList(shape);
  if (!sizes.ok()) return Prefixed(sizes.status(), "the shape of '", name, "': ");
  TJ_ASSIGN_OR_RETURN(const ir::ValueRef input, graph_.AddInput({.name = std::string(name),
                                                                 .dtype = dtype,
                                                                 .shape = *std::move(sizes),
                                                                 .is_weight = is_weight}));
  return Keep(input);
}

absl::Status GraphBuilder::Op(absl::string_view op, absl::Span<const tilejit_argument> arguments,
                              absl::Span<tilejit_value> results) {
  TJ_ASSIGN_OR_RETURN(std::vector<ir::NamedArgument> read, ReadAll(op, arguments));
  if (std::optional<ir::Dim> size = FoldSizes(op, read)) {
    TJ_RETURN_IF_ERROR(CheckBounds(*size));
    TJ_RETURN_IF_ERROR(CheckResultCount(op, 1, results.size()));
    results[0] = Keep(*std::move(size));
    return absl::OkStatus();
  }
  TJ_ASSIGN_OR_RETURN(const std::vector<ir::ValueRef> made, graph_.AddCall(op, std::move(read)));
  TJ_RETURN_IF_ERROR(CheckResultCount(op, made.size(), results.size()));
  for (size_t i = 0; i < made.size(); ++i) results[i] = Keep(made[i]);
  return absl::OkStatus();
}

absl::Status GraphBuilder::Output(absl::string_view name, tilejit_value value) {
  const absl::StatusOr<ir::Argument> found = Find(value);
  if (!found.ok()) return Prefixed(found.status(), "output '", name, "': ");
  const auto* tensor = std::get_if<ir::ValueRef>(&*found);
  if (tensor == nullptr) return BadInput("output '", name, "' must be a tensor, not a size");
  return graph_.AddOutput(name, *tensor);
}

tilejit_value GraphBuilder::Keep(ir::Argument value) {
  values_.push_back(std::move(value));
  return serial_ << 32 | (values_.size() - 1);
}

absl::StatusOr<ir::Argument> GraphBuilder::Find(tilejit_value value) const {
  const uint32_t index = static_cast<uint32_t>(value);
  if (value >> 32 != serial_ || index >= values_.size()) {
    return BadInput("the value was not made by this graph; a graph can use only its own");
  }
  return values_[index];
}

absl::StatusOr<ir::Argument> GraphBuilder::Read(const tilejit_argument& argument) {
  switch (argument.kind) {
    case TILEJIT_ARGUMENT_VALUE:
      return Find(argument.as.value);
    case TILEJIT_ARGUMENT_INTEGER:
      TJ_RETURN_IF_ERROR(CheckBounds(argument.as.integer));
      return ir::Argument(ir::Dim(argument.as.integer));
    case TILEJIT_ARGUMENT_NUMBER:
      return ir::Argument(argument.as.number);
    case TILEJIT_ARGUMENT_BOOL:
      return ir::Argument(argument.as.integer != 0);
    case TILEJIT_ARGUMENT_WORD:
      return ir::Argument(ir::Word{std::string(OrEmpty(argument.as.word))});
    case TILEJIT_ARGUMENT_DTYPE: {
      TJ_ASSIGN_OR_RETURN(const ir::DType dtype, ReadDType("dtype", argument.as.integer));
      return ir::Argument(ir::Word{std::string(Name(dtype))});
    }
    case TILEJIT_ARGUMENT_LIST:
      return ReadList(argument);
  }
  return BadInput("the kind ", argument.kind,
                  " is not known; use a constant such as TILEJIT_ARGUMENT_VALUE");
}

absl::StatusOr<ir::Shape> GraphBuilder::ReadList(const tilejit_argument& list) {
  if (list.kind != TILEJIT_ARGUMENT_LIST) return BadInput("it must be a list of sizes");
  if (list.count < 0 || list.count > TILEJIT_RANK_CAPACITY) {
    return BadInput("a list has 0 to ", TILEJIT_RANK_CAPACITY, " items, not ", list.count);
  }
  TJ_RETURN_IF_ERROR(CheckArray("as.list", list.as.list, list.count));
  ir::Shape sizes;
  for (const tilejit_argument& item : absl::MakeSpan(list.as.list, list.count)) {
    TJ_ASSIGN_OR_RETURN(sizes.emplace_back(), ReadSize(item));
  }
  return sizes;
}

absl::StatusOr<ir::Dim> GraphBuilder::ReadSize(const tilejit_argument& size) {
  if (size.kind == TILEJIT_ARGUMENT_WORD) return graph_.NamedDim(OrEmpty(size.as.word));
  if (size.kind == TILEJIT_ARGUMENT_INTEGER || size.kind == TILEJIT_ARGUMENT_VALUE) {
    TJ_ASSIGN_OR_RETURN(const ir::Argument read, Read(size));
    if (const auto* dim = std::get_if<ir::Dim>(&read)) return *dim;
  }
  return BadInput("a list holds sizes: whole numbers and dimensions, joined by +, - and *");
}

absl::StatusOr<std::vector<ir::NamedArgument>> GraphBuilder::ReadAll(
    absl::string_view op, absl::Span<const tilejit_argument> arguments) {
  const ir::OpDef* definition = ir::FindOp(op);
  std::vector<ir::NamedArgument> read;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].kind == TILEJIT_ARGUMENT_NONE) continue;
    absl::string_view name = OrEmpty(arguments[i].name);
    // After a gap, only its name can keep an argument in its position.
    if (name.empty() && read.size() < i && definition != nullptr) {
      if (i >= definition->params.size()) {
        return BadInput(op, " takes at most ", definition->params.size(), " arguments");
      }
      name = definition->params[i].name;
    }
    absl::StatusOr<ir::Argument> value = Read(arguments[i]);
    if (!value.ok()) return Prefixed(value.status(), op, ": argument ", i + 1, ": ");
    read.push_back({std::string(name), *std::move(value)});
  }
  return read;
}

absl::Status CheckUsable(const tilejit_graph* graph) {
  TJ_RETURN_IF_ERROR(CheckNotNull("graph", graph));
  return graph->first_error;
}

}  // namespace tilejit::c
