#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/graph/primitives.h"
#include "ir/graph/view.h"

namespace tilejit::ir {

// Appends nodes to a PrimitiveGraph. It checks nothing: the op that calls it has. It shares equal
// nodes, folds what is empty, and copies where a view cannot do.
class PrimitiveBuilder {
 public:
  const PrimitiveGraph& graph() const { return graph_; }
  const View& view(NodeId id) const { return views_[id]; }

  Dim AddSymbol(Symbol symbol) {
    graph_.symbols.push_back(std::move(symbol));
    return Dim::Symbol(graph_.symbols.size() - 1);
  }
  // The graph's one capacity, which is now at least `tokens`.
  Dim AddCapacity(const Dim& tokens, int64_t ranks);
  // Nodes added from now on belong to a call of this op.
  void BeginCall(absl::string_view op) { graph_.calls.emplace_back(op); }
  NodeId AddInput(Parameter input);
  NodeId Add(Primitive op, std::vector<NodeId> operands, DType dtype, Shape shape);
  void AddOutput(Parameter output, NodeId result);

  // Whether the fact can hold. If that depends on the symbols, it becomes a guard.
  bool Assume(Guard fact);

  // Drops dead nodes and establishes the order that PrimitiveGraph promises.
  PrimitiveGraph Finish() &&;

 private:
  NodeId Copy(NodeId id);
  Node CopyOf(NodeId id, int call) const;
  NodeId Append(Node node, View view);
  NodeId AppendUnshared(Node node);
  bool CanRead(const Node& user, size_t operand) const;
  bool FillsItsMemory(NodeId id) const;
  NodeId CloneScatters(NodeId id);
  std::optional<NodeId> ScatterInto(int output, const std::vector<bool>& early);
  bool GiveHome(NodeId id, int output);
  void Reorder(const std::vector<bool>& early);

  PrimitiveGraph graph_;
  std::vector<View> views_;
  std::unordered_map<size_t, std::vector<NodeId>> by_hash_;
};

}  // namespace tilejit::ir
