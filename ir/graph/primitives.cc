#include "ir/graph/primitives.h"

#include "ir/support/status.h"

namespace tilejit::ir {

namespace {

constexpr size_t kMxParts = 2;

bool HasMxParts(const Node& node) {
  const auto* matmul = node.As<primitive::Matmul>();
  return matmul && (matmul->left == primitive::Matmul::Left::kMxValues ||
                    matmul->left == primitive::Matmul::Left::kMxElements);
}

}  // namespace

absl::Span<const NodeId> Node::Reads() const {
  const auto* matmul = As<primitive::Matmul>();
  const bool skips_parts = matmul && matmul->left == primitive::Matmul::Left::kMxValues;
  return {operands.data(), operands.size() - (skips_parts ? kMxParts : 0)};
}

WeightOperands::WeightOperands(const Node& node) {
  const auto* matmul = node.As<primitive::Matmul>();
  const std::optional<Quantization> quantization =
      matmul ? matmul->quantization : node.As<primitive::Dequantize>()->quantization;
  const size_t first = matmul ? 1 : 0;
  size_t end = node.operands.size() - (HasMxParts(node) ? kMxParts : 0);
  if (quantization && quantization->has_zeros) zeros = node.operands[--end];
  if (quantization && quantization->scale_depth > 0) scales = node.operands[--end];
  if (end > first + 1) offsets = node.operands[first + 1];
  w = node.operands[first];
}

MatmulOperands::MatmulOperands(const Node& matmul) : WeightOperands(matmul), x(matmul.operands[0]) {
  if (!HasMxParts(matmul)) return;
  mx_elements = matmul.operands.end()[-2];
  mx_scales = matmul.operands.back();
}

std::optional<NodeId> SortBehindGather(const PrimitiveGraph& graph, const Node& node,
                                       primitive::GroupBy::Result by) {
  if (node.op != Primitive(primitive::Gather{0}) || node.shape.size() != 2) return std::nullopt;
  const Node& ids = graph.nodes[node.operands[1]];
  if (ids.op != Primitive(primitive::SortResult{by})) return std::nullopt;
  return ids.operands[0];
}

std::optional<NodeId> SortBehindMask(const PrimitiveGraph& graph, const Node& node) {
  if (node.op != Primitive(primitive::Map{ScalarOp::kSelect})) return std::nullopt;
  const Node& test = graph.nodes[node.operands[0]];
  if (test.op != Primitive(primitive::Map{ScalarOp::kLess})) return std::nullopt;
  const Node& groups = graph.nodes[test.operands[0]];
  const bool is_mask = groups.op == Primitive(primitive::SortResult{primitive::GroupBy::kGroups}) &&
                       graph.nodes[test.operands[1]].op == Primitive(primitive::Constant{Dim(0)});
  return is_mask ? std::optional(groups.operands[0]) : std::nullopt;
}

bool IsBatched(const PrimitiveGraph& graph, const Node& matmul) {
  const MatmulOperands operands(matmul);
  return !operands.offsets && graph.nodes[operands.w].shape.size() > 2;
}

int64_t BatchesPerMatrix(const PrimitiveGraph& graph, const Node& matmul) {
  if (matmul.shape.size() < 3) return 1;
  const Dim matrices =
      IsBatched(graph, matmul) ? graph.nodes[MatmulOperands(matmul).w].shape.end()[-3] : 1;
  const std::optional<int64_t> batches = matmul.shape.end()[-3].constant();
  return batches && matrices.constant() ? *batches / *matrices.constant() : 1;
}

DType WeightType(const PrimitiveGraph& graph, const Node& matmul) {
  const std::optional<Quantization>& quantization = matmul.As<primitive::Matmul>()->quantization;
  return quantization ? quantization->format : graph.nodes[MatmulOperands(matmul).w].dtype;
}

Shape ShapeInValues(Shape bytes, DType format) {
  bytes.back() = *bytes.back().DivideExactly(ByteSize(format)) * BlockValues(format);
  return bytes;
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
  if (op.accumulates) {
    return BadInput(graph.calls[node.call], ": the size ", id, " of group ", position,
                    id < 0 ? " is negative" : absl::StrCat(" takes the sum past ", limit, " rows"),
                    "; give each group's number of rows, and not where it ends");
  }
  Shape shape;
  for (const Dim& size : node.shape) shape.emplace_back(size.Evaluate(symbols));
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t size = std::max<int64_t>(*shape[axis].constant(), 1);
    index[axis] = position % size;
    position /= size;
  }
  return BadInput(graph.calls[node.call], ": the id ", id, " at ", ToString(index, {}), " of ids",
                  ToString(shape, {}), " is out of range; ids must lie in [0, ", limit, ")",
                  op.allow_empty ? absl::StrCat(", or be -1 or ", limit, " for an empty slot") : "",
                  op.keeps_last ? ", or be -1 to skip a row" : "");
}

}  // namespace tilejit::ir
