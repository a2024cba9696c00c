#include "ir/lower/plain_operands.h"

#include <map>
#include <utility>

#include "ir/formats/weight_format.h"
#include "ir/graph/view.h"

namespace tilejit::ir {
namespace {

// One that holds every value of both operands. Any code times a power of two is a bf16.
DType CommonType(const PrimitiveGraph& graph, const Node& matmul) {
  const MatmulOperands operands(matmul);
  const DType left = graph.nodes[operands.x].dtype;
  const auto& quantization = matmul.As<primitive::Matmul>()->quantization;
  if (!quantization) return left == graph.nodes[operands.w].dtype ? left : matmul.dtype;
  const bool has_float_scales =
      operands.scales ? IsFloat(graph.nodes[*operands.scales].dtype)
                      : FindWeightFormat(quantization->format)->scale == WeightFormat::Scale::kF16;
  return left == DType::kBF16 && !has_float_scales ? left : matmul.dtype;
}

}  // namespace

RewrittenGraph WithPlainOperands(const PrimitiveGraph& source) {
  const std::vector<View> views = AllViews(source);
  RewrittenGraph result{source};
  std::vector<Node>& nodes = result.graph.nodes;
  nodes.clear();
  const auto add = [&](Node node, NodeId origin) {
    nodes.push_back(std::move(node));
    result.origin.push_back(origin);
    return static_cast<NodeId>(nodes.size()) - 1;
  };

  std::vector<NodeId> renamed;
  std::map<std::pair<NodeId, DType>, NodeId> copies;
  for (NodeId id = 0; id < std::ssize(source.nodes); ++id) {
    const Node& original = source.nodes[id];
    Node node = original;
    for (NodeId& operand : node.operands) operand = renamed[operand];
    const auto* matmul = node.As<primitive::Matmul>();
    for (size_t side = 0; matmul && side < (matmul->quantization ? 1 : 2); ++side) {
      const NodeId operand = original.operands[side];
      const DType own = source.nodes[operand].dtype;
      const DType dtype = CommonType(source, original);
      const Shape& strides = views[operand].strides;
      if (own == dtype && (strides.back() == 1 || (side == 1 && strides.end()[-2] == 1))) continue;
      const auto [copy, is_new] = copies.try_emplace({operand, dtype});
      if (is_new) {
        const Shape& shape = source.nodes[operand].shape;
        copy->second =
            add({primitive::Map{ScalarOp::kCast}, {renamed[operand]}, dtype, shape, node.call},
                operand);
      }
      node.operands[side] = copy->second;
    }
    renamed.push_back(add(std::move(node), id));
  }
  for (NodeId& output : result.graph.results) output = renamed[output];
  return result;
}

}  // namespace tilejit::ir
