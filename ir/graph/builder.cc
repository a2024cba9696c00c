#include "ir/graph/builder.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "absl/hash/hash.h"

namespace tilejit::ir {
namespace {

// A float constant's bits, which unlike == tell 0 from -0, and match a NaN with itself.
std::optional<uint64_t> FloatBits(const Node& node) {
  const auto* constant = node.As<primitive::Constant>();
  const double* value = constant ? std::get_if<double>(&constant->value) : nullptr;
  return value ? std::optional(std::bit_cast<uint64_t>(*value)) : std::nullopt;
}

size_t Hash(const Node& node) {
  const auto* constant = node.As<primitive::Constant>();
  const Dim* whole = constant ? std::get_if<Dim>(&constant->value) : nullptr;
  const uint64_t value = whole ? whole->constant().value_or(0) : FloatBits(node).value_or(0);
  return absl::HashOf(node.op.index(), node.operands, node.dtype, value);
}

bool Same(const Node& a, const Node& b) {
  return a.operands == b.operands && a.dtype == b.dtype && a.shape == b.shape &&
         FloatBits(a) == FloatBits(b) && (FloatBits(a) || a.op == b.op);
}

// Marks everything that the marked nodes are computed from.
void MarkAncestors(const std::vector<Node>& nodes, std::vector<bool>& marked) {
  for (size_t id = nodes.size(); id-- > 0;) {
    if (!marked[id]) continue;
    for (NodeId operand : nodes[id].operands) marked[operand] = true;
  }
}

// The id checks and the exchanges, and all that they need. They stay even if no result reads them,
// as when it is empty.
std::vector<bool> NodesUpToChecks(const PrimitiveGraph& graph) {
  std::vector<bool> marked(graph.nodes.size());
  for (size_t id = 0; id < marked.size(); ++id) {
    const Node& node = graph.nodes[id];
    marked[id] = node.As<primitive::CheckIds>() || node.As<primitive::Exchange>();
  }
  MarkAncestors(graph.nodes, marked);
  return marked;
}

}  // namespace

NodeId PrimitiveBuilder::Append(Node node, View view) {
  by_hash_[Hash(node)].push_back(graph_.nodes.size());
  graph_.nodes.push_back(std::move(node));
  views_.push_back(std::move(view));
  return graph_.nodes.size() - 1;
}

NodeId PrimitiveBuilder::AddInput(Parameter input) {
  Node node{
      primitive::Input{static_cast<int>(graph_.inputs.size())}, {}, input.dtype, input.shape, -1};
  View view{static_cast<NodeId>(graph_.nodes.size()), 0, input.strides};
  graph_.inputs.push_back(std::move(input));
  return Append(std::move(node), std::move(view));
}

void PrimitiveBuilder::AddOutput(Parameter output, NodeId result) {
  graph_.outputs.push_back(std::move(output));
  graph_.results.push_back(result);
}

// Schedules are chosen for the rows in use, and a rank can expect only its share of those that it
// has room for.
Dim PrimitiveBuilder::AddCapacity(const Dim& tokens, int64_t ranks) {
  if (!graph_.capacity) {
    const std::vector<int64_t> typical = graph_.TypicalSymbols();
    const int64_t share = std::max<int64_t>(CeilDiv(tokens.Evaluate(typical), ranks), 1);
    graph_.capacity = Capacity{*AddSymbol({"ranks.capacity", share}).symbol()};
  }
  graph_.capacity->tokens.push_back(tokens);
  return Dim::Symbol(graph_.capacity->symbol);
}

NodeId PrimitiveBuilder::Copy(NodeId id) {
  return Add(primitive::Map{ScalarOp::kCast}, {id}, graph_.nodes[id].dtype, graph_.nodes[id].shape);
}

bool PrimitiveBuilder::FillsItsMemory(NodeId id) const {
  return views_[id].offset == 0 && views_[id].strides == DenseStrides(graph_.nodes[id].shape);
}

// A pointer table is followed only by a grouped matmul and by a cast, which stacks the slices.
// Views pass it on if they leave its axis alone.
bool PrimitiveBuilder::CanRead(const Node& user, size_t operand) const {
  if (user.As<primitive::Exchange>() && !FillsItsMemory(user.operands[operand])) return false;
  if (!IsSliced(graph_, views_[user.operands[operand]])) return true;
  if (const auto* transpose = user.As<primitive::Transpose>()) return transpose->axes[0] == 0;
  if (const auto* slice = user.As<primitive::Slice>()) return slice->axis != 0;
  if (const auto* map = user.As<primitive::Map>()) return map->op == ScalarOp::kCast;
  const bool is_weight =
      user.As<primitive::Dequantize>() || (user.As<primitive::Matmul>() && operand > 0);
  return is_weight && WeightOperands(user).offsets;
}

NodeId PrimitiveBuilder::Add(Primitive op, std::vector<NodeId> operands, DType dtype, Shape shape) {
  Node node{std::move(op), std::move(operands), dtype, std::move(shape),
            static_cast<int>(graph_.calls.size()) - 1};
  const bool exchanges = node.As<primitive::Exchange>();
  if (ElementCount(node.shape) == 0 && !exchanges) {
    node.op = primitive::Map{ScalarOp::kCast};
    node.operands = {Add(primitive::Constant{Dim(0)}, {}, DType::kI32, {})};
  }
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (!CanRead(node, i)) node.operands[i] = Copy(node.operands[i]);
  }
  for (NodeId twin : by_hash_[Hash(node)]) {
    if (Same(graph_.nodes[twin], node) && !exchanges) return twin;
  }
  std::optional<View> view = ViewOf(graph_, node, graph_.nodes.size(), views_);
  if (!view) return Add(node.op, {Copy(node.operands[0])}, node.dtype, node.shape);
  return Append(std::move(node), *std::move(view));
}

bool PrimitiveBuilder::Assume(Guard fact) {
  if (const std::optional<int64_t> value = fact.value.constant()) return fact.HoldsFor(*value);
  if (std::ranges::count(graph_.guards, fact) == 0) graph_.guards.push_back(std::move(fact));
  return true;
}

PrimitiveGraph PrimitiveBuilder::Finish() && {
  std::vector<bool> early = NodesUpToChecks(graph_);
  for (NodeId& result : graph_.results) {
    const Node& node = graph_.nodes[result];
    if (!early[result] && !node.IsView() && !node.As<primitive::Input>()) continue;
    // Never shared with an equal node, which might itself be early.
    const NodeId copy = graph_.nodes.size();
    result = Append({primitive::Map{ScalarOp::kCast}, {result}, node.dtype, node.shape, node.call},
                    {copy, 0, DenseStrides(node.shape)});
  }
  early.resize(graph_.nodes.size());

  std::vector<bool> live = early;
  for (NodeId result : graph_.results) live[result] = true;
  MarkAncestors(graph_.nodes, live);
  std::vector<NodeId> renamed(live.size());
  std::vector<Node> ordered;
  for (const bool first_pass : {true, false}) {
    for (size_t id = 0; id < live.size(); ++id) {
      if (!live[id] || early[id] != first_pass) continue;
      renamed[id] = ordered.size();
      ordered.push_back(std::move(graph_.nodes[id]));
      for (NodeId& operand : ordered.back().operands) operand = renamed[operand];
    }
  }
  graph_.nodes = std::move(ordered);
  for (NodeId& result : graph_.results) result = renamed[result];
  return std::move(graph_);
}

}  // namespace tilejit::ir
