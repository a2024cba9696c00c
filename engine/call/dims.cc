#include "engine/call/dims.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"

#include "engine/call/layout.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"
#include "ir/support/suggest.h"

namespace tilejit::engine {
namespace {

std::set<int> DimsIn(const ir::Shape& shape) {
  std::set<int> dims;
  for (const ir::Dim& size : shape) {
    for (const ir::Dim::Term& term : size.terms()) {
      dims.insert(term.symbols.begin(), term.symbols.end());
    }
  }
  return dims;
}

}  // namespace

Dims::Dims(const ir::Graph& graph)
    : graph_(&graph),
      values_(graph.dim_names().size(), 0),
      origins_(graph.dim_names().size(), kUnknown) {}

absl::Status Dims::Set(absl::string_view name, int64_t value) {
  const std::vector<std::string>& names = graph_->dim_names();
  const size_t dim = std::find(names.begin(), names.end(), name) - names.begin();
  if (dim == names.size()) {
    return BadInput("the graph has no dimension '", name, "' (it has ",
                    names.empty() ? "none" : absl::StrJoin(names, ", "), ")",
                    ir::DidYouMean(name, {names.begin(), names.end()}));
  }
  if (value < 0 || value > ir::kMaxElements) {
    return BadInput("dimension '", name, "' cannot be ", value, "; give a size from 0 to ",
                    ir::kMaxElements);
  }
  if (origins_[dim] != kUnknown && values_[dim] != value) {
    return BadInput("dimension '", name, "' is given as both ", values_[dim], " and ", value,
                    "; keep one of them");
  }
  values_[dim] = value;
  origins_[dim] = kSetByName;
  return absl::OkStatus();
}

absl::Status Dims::Bind(int input, ir::DType dtype, const Extents& shape) {
  TJ_RETURN_IF_ERROR(Learn(input, dtype, shape));
  return Fits(input, shape) ? absl::OkStatus() : ShapeError(input, shape);
}

absl::Status Dims::BindAll(absl::Span<const Tensor> inputs) {
  for (int i = 0; i < inputs.size(); ++i) {
    TJ_RETURN_IF_ERROR(Learn(i, inputs[i].dtype, inputs[i].shape));
  }
  for (int i = 0; i < inputs.size(); ++i) {
    if (!Fits(i, inputs[i].shape)) return ShapeError(i, inputs[i].shape);
  }
  for (int dim = 0; dim < origins_.size(); ++dim) {
    if (origins_[dim] == kUnknown) {
      return BadInput("no input gives the size of dimension '", graph_->dim_names()[dim],
                      "'; use it alone in the shape of an input");
    }
  }
  return absl::OkStatus();
}

std::optional<int64_t> Dims::value(int dim) const {
  if (origins_[dim] == kUnknown) return std::nullopt;
  return values_[dim];
}

absl::StatusOr<Extents> Dims::InputShape(int input) const {
  const ir::Graph::Input& declared = graph_->inputs()[input];
  for (const ir::Dim& size : declared.shape) {
    if (const std::optional<int> dim = FindUnknown(size)) {
      return BadInput("the shape of '", declared.name, "' depends on dimension '",
                      graph_->dim_names()[*dim], "', which has no value; give it one");
    }
  }
  Extents shape = Evaluate(declared.shape, values_);
  TJ_RETURN_IF_ERROR(CheckSizes(declared.name, shape));
  return shape;
}

absl::Status Dims::Learn(int input, ir::DType dtype, const Extents& shape) {
  const ir::Graph::Input& declared = graph_->inputs()[input];
  if (dtype != declared.dtype) {
    return BadInput("'", declared.name, "' is ", Name(dtype), ToString(shape),
                    ", but the graph declares ", Name(declared.dtype),
                    ToString(declared.shape, graph_->dim_names()), "; convert the tensor to ",
                    Name(declared.dtype), ", or declare it as ", Name(dtype));
  }
  if (shape.size() != declared.shape.size()) return ShapeError(input, shape);
  TJ_RETURN_IF_ERROR(CheckSizes(declared.name, shape));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::vector<ir::Dim::Term>& terms = declared.shape[axis].terms();
    if (terms.size() != 1 || terms[0].symbols.size() != 1 || terms[0].coefficient < 0) continue;
    const int dim = terms[0].symbols[0];
    if (origins_[dim] != kUnknown) continue;
    values_[dim] = shape[axis] / terms[0].coefficient;
    origins_[dim] = input;
  }
  return absl::OkStatus();
}

std::optional<int> Dims::FindUnknown(const ir::Dim& size) const {
  for (const ir::Dim::Term& term : size.terms()) {
    for (int dim : term.symbols) {
      if (origins_[dim] == kUnknown) return dim;
    }
  }
  return std::nullopt;
}

bool Dims::Fits(int input, const Extents& shape) const {
  return std::ranges::equal(graph_->inputs()[input].shape, shape,
                            [this](const ir::Dim& declared, int64_t size) {
                              return FindUnknown(declared) || declared.Evaluate(values_) == size;
                            });
}

bool Dims::FitsTransposed(int input, Extents shape) const {
  const ir::Graph::Input& declared = graph_->inputs()[input];
  if (shape.size() < 2 || shape.size() != declared.shape.size()) return false;
  std::swap(shape[shape.size() - 2], shape.back());
  Dims without = *this;
  std::replace(without.origins_.begin(), without.origins_.end(), input, kUnknown);
  return without.Learn(input, declared.dtype, shape).ok() && without.Fits(input, shape);
}

absl::Status Dims::ShapeError(int input, const Extents& shape) const {
  const ir::Graph::Input& declared = graph_->inputs()[input];
  std::string known;
  for (int dim : DimsIn(declared.shape)) {
    const int origin = origins_[dim];
    if (origin == kUnknown || origin == input) continue;
    absl::StrAppend(&known, known.empty() ? ", where " : " and ", graph_->dim_names()[dim], " = ",
                    values_[dim]);
    if (origin != kSetByName) {
      absl::StrAppend(&known, " (from '", graph_->inputs()[origin].name, "')");
    }
  }
  return BadInput("'", declared.name, "' has shape ", ToString(shape), ", but the graph declares ",
                  ToString(declared.shape, graph_->dim_names()), known, "; ",
                  FitsTransposed(input, shape)
                      ? "it looks transposed: swap its last two axes, or those of its declaration "
                        "(linear takes weights as [N, K], matmul as [K, N])"
                      : "pass a tensor of that shape, or change the declaration");
}

std::string AtSizes(const ir::Graph& graph, absl::Span<const int64_t> sizes) {
  std::string text = sizes.empty() ? "" : " at";
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    absl::StrAppend(&text, " ", graph.dim_names()[dim], "=", sizes[dim]);
  }
  return text;
}

}  // namespace tilejit::engine
