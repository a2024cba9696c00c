#include "ir/graph/primitives.h"

#include "ir/support/status.h"

namespace tilejit::ir {

MatmulOperands::MatmulOperands(const Node& matmul) : x(matmul.operands[0]), w(matmul.operands[1]) {
  const auto& quantization = matmul.As<primitive::Matmul>()->quantization;
  size_t count = matmul.operands.size();
  if (quantization && quantization->scale_depth > 0) scales = matmul.operands[--count];
  if (quantization && quantization->x_has_scales) x_scales = matmul.operands[--count];
  if (count > 2) offsets = matmul.operands[2];
}

std::vector<int64_t> PrimitiveGraph::TypicalSymbols() const {
  std::vector<int64_t> values;
  for (const Symbol& symbol : symbols) values.push_back(symbol.typical);
  return values;
}

std::vector<std::string> PrimitiveGraph::SymbolNames() const {
  std::vector<std::string> names;
  names.reserve(symbols.size());
  for (const Symbol& symbol : symbols) names.push_back(symbol.name);
  return names;
}

absl::Status BadIdError(const PrimitiveGraph& graph, NodeId check, int64_t position, int64_t id,
                        absl::Span<const int64_t> symbols) {
  const Node& node = graph.nodes[check];
  const auto& op = *node.As<primitive::CheckIds>();
  const int64_t limit = op.limit.Evaluate(symbols);
  Shape shape;
  for (const Dim& size : node.shape) shape.emplace_back(size.Evaluate(symbols));
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t size = std::max<int64_t>(*shape[axis].constant(), 1);
    index[axis] = position % size;
    position /= size;
  }
  return BadInput(
      graph.calls[node.call], ": the id ", id, " at ", ToString(index, {}), " of ids",
      ToString(shape, {}), " is out of range; ids must lie in [0, ", limit, ")",
      op.allow_empty ? absl::StrCat(", or be -1 or ", limit, " for an empty slot") : "");
}

}  // namespace tilejit::ir
