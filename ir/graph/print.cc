#include "ir/graph/print.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "ir/ops/op_table.h"
#include "ir/support/overloaded.h"
#include "ir/support/print_float.h"

namespace tilejit::ir {
namespace {

std::string Quote(absl::string_view text) {
  std::string quoted = "\"";
  for (const unsigned char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += absl::ascii_isprint(c) ? std::string(1, c) : absl::StrFormat("\\x%02x", c);
  }
  return quoted + '"';
}

class GraphPrinter {
 public:
  GraphPrinter(const Graph& graph, absl::Span<const DimBinding> bindings)
      : graph_(graph), names_(graph.value_count()) {
    // Numbered by name, so that the order of terms does not depend on the order of first use.
    for (size_t i = 0; i < graph.dim_names().size(); ++i) dim_names_.push_back(DimName(i));
    std::ranges::sort(dim_names_);
    for (size_t i = 0; i < dim_names_.size(); ++i) {
      const int rank = std::ranges::find(dim_names_, DimName(i)) - dim_names_.begin();
      const bool bound = !bindings.empty() && !bindings[i].dynamic;
      dims_.push_back(bound ? Dim(bindings[i].value) : Dim::Symbol(rank));
      if (!bound && graph.is_dynamic(i)) dynamic_.push_back(DimName(i));
    }
    std::ranges::sort(dynamic_);
    for (const std::string& name : dim_names_) AvoidClashWith(name);
    for (const Graph::Input& input : graph.inputs()) AvoidClashWith(input.name);
    for (const Graph::Output& output : graph.outputs()) AvoidClashWith(output.name);
  }

  std::string Print() {
    if (!dynamic_.empty()) absl::StrAppend(&text_, "dynamic ", absl::StrJoin(dynamic_, ", "), "\n");
    for (const Graph::Input& input : graph_.inputs()) PrintInput(input);
    for (const Graph::Call& call : graph_.calls()) PrintCall(call);
    for (const Graph::Output& output : graph_.outputs()) {
      absl::StrAppend(&text_, "output ", output.name, " = ", names_[output.value.index], "\n");
    }
    return std::move(text_);
  }

 private:
  const std::string& DimName(size_t index) const { return graph_.dim_names()[index]; }

  // Intermediate values are v0, v1, ...; a user's own "v3" moves them to v_0, v_1, ...
  void AvoidClashWith(absl::string_view name) {
    if (!absl::StartsWith(name, "v") || !absl::ascii_isdigit(name.back())) return;
    const size_t length = name.find_first_not_of('_', 1);
    if (absl::ascii_isdigit(name[length]) && length >= prefix_.size()) {
      prefix_.resize(length + 1, '_');
    }
  }

  Shape Bind(Shape shape) const {
    for (Dim& size : shape) size = size.Substitute(dims_);
    return shape;
  }

  std::string Text(const Argument& argument) const {
    return Match(
        argument, [&](ValueRef value) { return names_[value.index]; },
        [&](const Dim& dim) { return PrintLiteral(dim.Substitute(dims_), dim_names_); },
        [&](const Shape& list) { return PrintLiteral(Bind(list), dim_names_); },
        [&](const auto&) { return PrintLiteral(argument, dim_names_); });
  }

  void PrintInput(const Graph::Input& input) {
    names_[input.value.index] = input.name;
    absl::StrAppend(&text_, input.is_weight ? "weight " : "input ", input.name, ": ",
                    Name(input.dtype), ToString(Bind(input.shape), dim_names_),
                    input.source.empty() ? "" : " from " + Quote(input.source), "\n");
  }

  void PrintCall(const Graph::Call& call) {
    std::vector<std::string> arguments;
    bool by_position = true;
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      const ParamDef& param = call.op->params[i];
      by_position = by_position && param.required && param.kind == ParamKind::kTensor;
      if (!call.arguments[i]) continue;
      const std::string text = Text(*call.arguments[i]);
      arguments.push_back(by_position ? text : absl::StrCat(param.name, "=", text));
    }
    std::vector<std::string> results;
    for (ValueRef result : call.results) {
      results.push_back(names_[result.index] = absl::StrCat(prefix_, next_value_++));
    }
    absl::StrAppend(&text_, absl::StrJoin(results, ", "), " = ", call.op->name, "(",
                    absl::StrJoin(arguments, ", "), ")\n");
  }

  const Graph& graph_;
  std::vector<std::string> dim_names_;
  std::vector<Dim> dims_;
  std::vector<std::string> dynamic_;
  std::vector<std::string> names_;
  std::string prefix_ = "v";
  int next_value_ = 0;
  std::string text_;
};

}  // namespace

std::string PrintLiteral(const Argument& literal, absl::Span<const std::string> dim_names) {
  return Match(
      literal, [](ValueRef) { return std::string("a tensor"); },
      [&](const Dim& dim) { return dim.ToString(dim_names); },
      [](double number) { return PrintFloat(number); },
      [](bool flag) { return std::string(flag ? "true" : "false"); },
      [](const Word& word) { return word.text; },
      [&](const Shape& list) { return ToString(list, dim_names); });
}

std::string PrintGraph(const Graph& graph, absl::Span<const DimBinding> dims) {
  return GraphPrinter(graph, dims).Print();
}

}  // namespace tilejit::ir
