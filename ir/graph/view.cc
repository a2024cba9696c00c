#include "ir/graph/view.h"

namespace tilejit::ir {
namespace {

// A stretch of axes that one stride walks.
struct AxisRun {
  Dim size;
  Dim stride;
};

// Innermost first.
std::vector<AxisRun> Runs(const Shape& shape, const Shape& strides) {
  std::vector<AxisRun> runs;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!runs.empty() && strides[axis] == runs.back().size * runs.back().stride) {
      runs.back().size = runs.back().size * shape[axis];
    } else {
      runs.push_back({shape[axis], strides[axis]});
    }
  }
  return runs;
}

}  // namespace

// A reshape is a view if no new axis straddles two runs.
std::optional<Shape> ReshapedStrides(const Shape& from, const Shape& strides, const Shape& to) {
  const std::vector<AxisRun> runs = Runs(from, strides);
  if (runs.empty() || ElementCount(to) == 0) return DenseStrides(to);
  Shape result(to.size());
  size_t run = 0;
  Dim covered = 1;
  for (size_t axis = to.size(); axis-- > 0;) {
    if (covered == runs[run].size && run + 1 < runs.size()) {
      ++run;
      covered = 1;
    }
    result[axis] = covered * runs[run].stride;
    covered = covered * to[axis];
  }
  if (run + 1 < runs.size()) return std::nullopt;
  return result;
}

NodeId Unreshaped(const PrimitiveGraph& graph, NodeId id) {
  while (graph.nodes[id].As<primitive::Reshape>()) id = graph.nodes[id].operands[0];
  return id;
}

Dim Reach(const Shape& shape, const Shape& strides) {
  Dim reach = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    reach = reach + (shape[axis] - 1) * strides[axis];
  }
  return reach;
}

std::optional<View> ViewOf(const PrimitiveGraph& graph, const Node& node, NodeId id,
                           absl::Span<const View> earlier) {
  if (const auto* input = node.As<primitive::Input>()) {
    return View{id, 0, graph.inputs[input->index].strides};
  }
  if (const auto* scatter = node.As<primitive::Scatter>(); scatter && scatter->home) {
    return View{id, 0, scatter->home->strides};
  }
  if (!node.IsView()) return View{id, 0, DenseStrides(node.shape)};

  const View& source = earlier[node.operands[0]];
  View view = source;
  if (const auto* transpose = node.As<primitive::Transpose>()) {
    for (size_t i = 0; i < view.strides.size(); ++i) {
      view.strides[i] = source.strides[transpose->axes[i]];
    }
  } else if (const auto* slice = node.As<primitive::Slice>()) {
    view.offset = view.offset + slice->start * source.strides[slice->axis];
    view.strides[slice->axis] = source.strides[slice->axis] * slice->step;
  } else if (const auto* result = node.As<primitive::SortResult>()) {
    const Node& sort = graph.nodes[node.operands[0]];
    view.offset = sort.As<primitive::GroupBy>()->Start(result->which);
    view.strides = DenseStrides(node.shape);
  } else if (node.As<primitive::Reshape>()) {
    auto strides = ReshapedStrides(graph.nodes[node.operands[0]].shape, source.strides, node.shape);
    if (!strides) return std::nullopt;
    view.strides = *std::move(strides);
  }
  return view;
}

std::vector<View> AllViews(const PrimitiveGraph& graph) {
  std::vector<View> views;
  views.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) views.push_back(*ViewOf(graph, node, views.size(), views));
  return views;
}

bool IsSliced(const PrimitiveGraph& graph, const View& view) {
  const auto* input = graph.nodes[view.base].As<primitive::Input>();
  return input && graph.inputs[input->index].sliced;
}

}  // namespace tilejit::ir
