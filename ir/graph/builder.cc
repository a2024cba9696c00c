#include "ir/graph/builder.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "absl/hash/hash.h"

#include "ir/graph/aliases.h"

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

Node PrimitiveBuilder::CopyOf(NodeId id, int call) const {
  const Node& node = graph_.nodes[id];
  return {primitive::Map{ScalarOp::kCast}, {id}, node.dtype, node.shape, call};
}

// No node that is added later is found to equal this one.
NodeId PrimitiveBuilder::AppendUnshared(Node node) {
  std::optional<View> view = ViewOf(graph_, node, graph_.nodes.size(), views_);
  if (!view) {
    node.operands[0] = AppendUnshared(CopyOf(node.operands[0], node.call));
    return AppendUnshared(std::move(node));
  }
  graph_.nodes.push_back(std::move(node));
  views_.push_back(*std::move(view));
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

// Repeats the scatters and reshapes that end in `id`, as nodes that nothing else reads.
NodeId PrimitiveBuilder::CloneScatters(NodeId id) {
  std::vector<NodeId> chain;
  while (graph_.nodes[Unreshaped(graph_, id)].As<primitive::Scatter>()) {
    chain.push_back(id);
    id = graph_.nodes[id].operands[0];
  }
  for (auto link = chain.rbegin(); link != chain.rend(); ++link) {
    Node clone = graph_.nodes[*link];
    clone.operands[0] = id;
    id = AppendUnshared(std::move(clone));
  }
  return id;
}

// Returns whether `id` is a scatter that had no home, and can have this one.
bool PrimitiveBuilder::GiveHome(NodeId id, int output) {
  auto* scatter = std::get_if<primitive::Scatter>(&graph_.nodes[id].op);
  if (!scatter || scatter->home) return false;
  const Parameter& tensor = graph_.outputs[output];
  const Shape& shape = graph_.nodes[id].shape;
  const std::optional<Shape> strides =
      shape == tensor.shape ? tensor.strides : ReshapedStrides(tensor.shape, tensor.strides, shape);
  if (strides) scatter->home = {output, *strides};
  return strides.has_value();
}

// The scatter that writes the output directly, if there is one. A scatter that a check needs
// cannot, so it is made again after the checks.
std::optional<NodeId> PrimitiveBuilder::ScatterInto(int output, const std::vector<bool>& early) {
  NodeId id = Unreshaped(graph_, graph_.results[output]);
  const auto* scatter = graph_.nodes[id].As<primitive::Scatter>();
  if (!scatter) return std::nullopt;
  if (scatter->home && scatter->home->output == output) return id;
  if (early[id]) id = CloneScatters(id);
  return GiveHome(id, output) ? std::optional(id) : std::nullopt;
}

// Keeps the live nodes, in three runs: the early ones, those that need no scatter into an output,
// and the rest. So what reads a cache as it was comes before the cache is written, if it can.
void PrimitiveBuilder::Reorder(const std::vector<bool>& early) {
  enum Run : uint8_t { kEarly, kBeforeScatters, kRest };
  std::vector<bool> live = early;
  for (NodeId result : graph_.results) live[result] = true;
  MarkAncestors(graph_.nodes, live);
  std::vector<Node> nodes = std::exchange(graph_.nodes, {});
  views_.clear();
  std::vector<Run> runs;
  for (const Node& node : nodes) {
    const auto* scatter = node.As<primitive::Scatter>();
    Run run = early[runs.size()] ? kEarly : scatter && scatter->home ? kRest : kBeforeScatters;
    for (NodeId operand : node.operands) run = std::max(run, runs[operand]);
    runs.push_back(run);
  }
  std::vector<NodeId> renamed(nodes.size());
  for (const Run run : {kEarly, kBeforeScatters, kRest}) {
    for (size_t id = 0; id < nodes.size(); ++id) {
      if (!live[id] || runs[id] != run) continue;
      for (NodeId& operand : nodes[id].operands) operand = renamed[operand];
      renamed[id] = AppendUnshared(std::move(nodes[id]));
    }
  }
  for (NodeId& result : graph_.results) result = renamed[result];
}

PrimitiveGraph PrimitiveBuilder::Finish() && {
  std::vector<bool> early = NodesUpToChecks(graph_);
  for (int output = 0; output < std::ssize(graph_.results); ++output) {
    NodeId& result = graph_.results[output];
    if (const std::optional<NodeId> scatter = ScatterInto(output, early)) {
      result = *scatter;
    } else if (const Node& node = graph_.nodes[result]; early[result] || node.IsView() ||
                                                        node.As<primitive::Input>() ||
                                                        node.As<primitive::Scatter>()) {
      // An equal node might itself be early.
      result = AppendUnshared(CopyOf(result, node.call));
    }
  }
  early.resize(graph_.nodes.size());
  for (int output = 0; output < std::ssize(graph_.results); ++output) {
    for (NodeId id = graph_.results[output]; graph_.nodes[id].As<primitive::Scatter>();) {
      id = Unreshaped(graph_, graph_.nodes[id].operands[0]);
      if (early[id] || !GiveHome(id, output)) break;
    }
  }
  Reorder(early);
  graph_.aliases = PermittedAliases(graph_);
  return std::move(graph_);
}

}  // namespace tilejit::ir
