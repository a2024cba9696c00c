#include "ir/graph/aliases.h"

#include <algorithm>
#include <utility>

namespace tilejit::ir {
namespace {

// Whether each element of `user` updates the operand's element of the same row-major position.
bool Updates(const PrimitiveGraph& graph, const Node& user, size_t operand) {
  if (user.As<primitive::Reshape>() || user.As<primitive::Stored>()) return true;
  if (user.As<primitive::Scatter>()) return operand == 0;
  const auto is_not_broadcast = [](const Dim& from, const Dim& to) { return from != 1 || to == 1; };
  return user.As<primitive::Map>() && std::ranges::equal(graph.nodes[user.operands[operand]].shape,
                                                         user.shape, is_not_broadcast);
}

bool CanLieAlike(const Parameter& input, const Parameter& output) {
  const auto is_dense = [](const Parameter& tensor) {
    return tensor.strides == DenseStrides(tensor.shape);
  };
  return input.dtype == output.dtype && input.format == output.format && !input.sliced &&
         is_dense(input) == is_dense(output);
}

}  // namespace

std::vector<Alias> PermittedAliases(const PrimitiveGraph& graph) {
  std::vector<Alias> aliases;
  std::vector<int> reached_by(graph.nodes.size(), -1);
  for (int output = 0; output < std::ssize(graph.results); ++output) {
    for (std::vector<NodeId> open = {graph.results[output]}; !open.empty();) {
      const NodeId id = open.back();
      open.pop_back();
      if (std::exchange(reached_by[id], output) == output) continue;
      const Node& node = graph.nodes[id];
      const auto* input = node.As<primitive::Input>();
      if (input && CanLieAlike(graph.inputs[input->index], graph.outputs[output])) {
        aliases.push_back({output, input->index});
      }
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (Updates(graph, node, i)) open.push_back(node.operands[i]);
      }
    }
  }
  return aliases;
}

}  // namespace tilejit::ir
