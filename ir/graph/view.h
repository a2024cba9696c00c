#pragma once

#include <optional>

#include "ir/graph/primitives.h"

namespace tilejit::ir {

// Where a node's elements lie, if it is stored or is a view of something stored.
struct View {
  NodeId base;  // An input, or a computed node, which is dense unless it has a Scatter::Home.
  Dim offset;   // In elements, as are the strides.
  Shape strides;
};

// The view of `node`, which is or will be graph.nodes[id], given the views of the nodes before it.
// Empty for a reshape that no strides can express. A finished graph has none of those.
std::optional<View> ViewOf(const PrimitiveGraph& graph, const Node& node, NodeId id,
                           absl::Span<const View> earlier);

// The view of every node of a finished graph.
std::vector<View> AllViews(const PrimitiveGraph& graph);

// The strides of the same elements in the shape `to`, if any can express that.
std::optional<Shape> ReshapedStrides(const Shape& from, const Shape& strides, const Shape& to);

// The node that `id` is a reshape of, or else `id`.
NodeId Unreshaped(const PrimitiveGraph& graph, NodeId id);

// The elements from a tensor's first to the end of its last, if it has any.
Dim Reach(const Shape& shape, const Shape& strides);

// Whether the view's first axis picks a pointer from a table.
bool IsSliced(const PrimitiveGraph& graph, const View& view);

}  // namespace tilejit::ir
