#include "ir/graph/primitives.h"

#include "ir/support/status.h"

namespace tilejit::ir {

ProductOperands::ProductOperands(const Node& product)
    : x(product.operands[0]), w(product.operands[1]) {
  const auto& coding = product.As<primitive::Matmul>()->coding;
  size_t count = product.operands.size();
  if (coding && coding->scale_depth > 0) scales = product.operands[--count];
  if (coding && coding->x_has_scales) x_scales = product.operands[--count];
  if (count > 2) offsets = product.operands[2];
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
