#include "ir/lower/attention.h"

#include <algorithm>
#include <limits>
#include <set>

namespace tilejit::ir {
namespace {

// Fills in an Attention from its result back. Each step fails if the graph has another shape.
class AttentionFinder {
 public:
  AttentionFinder(const PrimitiveGraph& graph, absl::Span<const View> views, NodeId result)
      : graph_(graph), views_(views), found_{.result = result} {}

  // `uses` counts the operands and outputs that are each node.
  std::optional<Attention> Find(absl::Span<const int> uses) && {
    if (!FindWeights() || !FindStatistics() || !IsPrivate(uses)) return std::nullopt;
    FindValues();
    FindMasks(found_.scores);
    found_.nodes.assign(computed_.begin(), computed_.end());
    return std::move(found_);
  }

 private:
  // A task keeps a whole row of the result, and of each product's left operand.
  static constexpr int64_t kMaxHeadSize = 1024;
  // These bound the kernel's compile time, and the depth of the recursions here.
  static constexpr size_t kMaxNodes = 128;
  static constexpr size_t kMaxMasks = 4;

  const Node& node(NodeId id) const { return graph_.nodes[id]; }
  NodeId operand(NodeId id, int index) const { return node(id).operands[index]; }
  bool Is(NodeId id, ScalarOp op) const { return node(id).op == Primitive(primitive::Map{op}); }
  bool IsColumn(NodeId id) const { return node(id).shape.empty() || node(id).shape.back() == 1; }
  bool HasShapeOfScores(NodeId id) const { return node(id).shape == node(weights_).shape; }
  bool IsFloatCast(NodeId id) const {
    return Is(id, ScalarOp::kCast) && IsFloat(node(id).dtype) &&
           IsFloat(node(operand(id, 0)).dtype);
  }

  std::optional<double> Number(NodeId id) const {
    while (IsFloatCast(id) && node(id).dtype != DType::kF16) id = operand(id, 0);
    const auto* constant = node(id).As<primitive::Constant>();
    const double* value = constant ? std::get_if<double>(&constant->value) : nullptr;
    return value ? std::optional(*value) : std::nullopt;
  }
  bool IsMinusInfinity(NodeId id) const {
    return Number(id) == -std::numeric_limits<double>::infinity();
  }

  bool IsPlainMatmul(const Node& n, const Dim& head_size) const {
    const auto* matmul = n.As<primitive::Matmul>();
    return matmul && n.dtype == DType::kF32 && n.shape.size() >= 2 && !matmul->packing &&
           matmul->left == primitive::Matmul::Left::kAsItIs && !MatmulOperands(n).offsets &&
           head_size.constant().value_or(kOverflow) <= kMaxHeadSize;
  }

  bool FindWeights() {
    const Node& result = node(found_.result);
    if (!IsPlainMatmul(result, result.shape.back()) ||
        result.As<primitive::Matmul>()->quantization) {
      return false;
    }
    NodeId id = weights_ = result.operands[0];
    const Shape& shape = node(id).shape;
    if (!std::equal(shape.begin(), shape.end() - 1, result.shape.begin(), result.shape.end() - 1)) {
      return false;
    }
    // The weights will be rounded before they are normalized, which only a batched matmul allows.
    for (; IsFloatCast(id) && IsBatched(graph_, result); id = operand(id, 0)) {
      if (!HasShapeOfScores(operand(id, 0))) return false;
      found_.roundings.insert(found_.roundings.begin(), node(id).dtype);
    }
    found_.divides = Is(id, ScalarOp::kDiv);
    if (!found_.divides && !Is(id, ScalarOp::kMul)) return false;
    powers_ = operand(id, 0);
    found_.factor = operand(id, 1);
    if (!found_.divides && IsColumn(powers_)) std::swap(powers_, found_.factor);
    if (!Is(powers_, ScalarOp::kExp) || !Is(operand(powers_, 0), ScalarOp::kSub)) return false;
    found_.scores = operand(operand(powers_, 0), 0);
    found_.shift = operand(operand(powers_, 0), 1);
    return HasShapeOfScores(found_.scores) && !IsColumn(found_.scores) && IsColumn(found_.shift) &&
           IsColumn(found_.factor);
  }

  bool FindStatistics() {
    found_.maximum = found_.total = -1;
    return Collect(weights_) && found_.maximum >= 0 && found_.total >= 0 &&
           !found_.products.empty();
  }

  // Has the kernel compute the node if it can, and else load it.
  bool Collect(NodeId id) {
    const Node& n = node(id);
    if (computed_.contains(id)) return true;
    const auto* reduce = n.As<primitive::Reduce>();
    const bool is_maximum =
        reduce && reduce->op == ScalarOp::kMax && n.operands[0] == found_.scores;
    const bool is_total = reduce && reduce->op == ScalarOp::kAdd && n.operands[0] == powers_;
    const bool is_product = n.As<primitive::Matmul>() && HasShapeOfScores(id) &&
                            id <= found_.scores &&
                            IsPlainMatmul(n, node(n.operands[0]).shape.back());
    const bool is_map = n.As<primitive::Map>() && !IsSliced(graph_, views_[n.operands[0]]);
    if (!is_maximum && !is_total && !is_product && !is_map && !n.As<primitive::Gather>() &&
        !n.As<primitive::Constant>() && !n.As<primitive::Iota>()) {
      found_.operands.push_back(id);
      return true;
    }
    computed_.insert(id);
    if (is_maximum) found_.maximum = id;
    if (is_total) found_.total = id;
    if (is_product) found_.products.push_back(id);
    bool varies = is_product;
    for (size_t i = 0; i < n.operands.size(); ++i) {
      if (is_product || (n.As<primitive::Gather>() && i == 0)) {
        found_.operands.push_back(n.operands[i]);
        continue;
      }
      if (computed_.size() > kMaxNodes || !Collect(n.operands[i])) return false;
      varies = varies || of_products_.contains(n.operands[i]);
    }
    if (varies) of_products_.insert(id);
    return true;
  }

  bool IsPrivate(absl::Span<const int> uses) const {
    std::multiset<NodeId> inside = {weights_};
    for (NodeId id : computed_) inside.insert(node(id).operands.begin(), node(id).operands.end());
    return std::ranges::none_of(found_.operands,
                                [&](NodeId id) { return of_products_.contains(id); }) &&
           std::ranges::all_of(of_products_,
                               [&](NodeId id) { return inside.count(id) == uses[id]; });
  }

  void FindValues() {
    const NodeId values = operand(found_.result, 1);
    const auto* transpose = node(values).As<primitive::Transpose>();
    if (transpose && std::is_sorted(transpose->axes.begin(), transpose->axes.end() - 2) &&
        transpose->axes.back() + 2 == std::ssize(transpose->axes) &&
        transpose->axes.end()[-2] + 1 == std::ssize(transpose->axes)) {
      const Node& source = node(operand(values, 0));
      if (source.As<primitive::Dequantize>() && source.operands.size() == 1 &&
          !IsSliced(graph_, views_[source.operands[0]])) {
        found_.decoded = operand(values, 0);
      }
    }
    found_.operands.push_back(found_.decoded ? operand(*found_.decoded, 0) : values);
  }

  // Finds what makes the node -inf.
  void FindMasks(NodeId id) {
    const Node& n = node(id);
    if (IsColumn(id) || !visited_.insert(id).second) return;
    if (!computed_.contains(id)) {
      if (IsFloat(n.dtype)) AddMask({id, Attention::Mask::kNotMinusInfinity});
    } else if (IsFloatCast(id) || Is(id, ScalarOp::kAdd)) {
      for (NodeId term : n.operands) FindMasks(term);
    } else if ((Is(id, ScalarOp::kMul) || Is(id, ScalarOp::kDiv)) && Number(n.operands[1]) > 0.0) {
      FindMasks(n.operands[0]);
    } else if (Is(id, ScalarOp::kSelect) && !of_products_.contains(n.operands[0])) {
      const bool keeps_true = IsMinusInfinity(n.operands[2]);
      if (!keeps_true && !IsMinusInfinity(n.operands[1])) return;
      FindConditions(n.operands[0], keeps_true);
      FindMasks(n.operands[keeps_true ? 1 : 2]);
    }
  }

  // A query sees only keys at which the node has this value.
  void FindConditions(NodeId id, bool value) {
    if (!visited_.insert(id).second) return;
    if (computed_.contains(id) && Is(id, value ? ScalarOp::kAnd : ScalarOp::kOr)) {
      for (NodeId part : node(id).operands) FindConditions(part, value);
      return;
    }
    if (Is(id, ScalarOp::kLess) || Is(id, ScalarOp::kLessEqual)) {
      const NodeId low = operand(id, value ? 0 : 1), high = operand(id, value ? 1 : 0);
      const bool strict = Is(id, ScalarOp::kLess) == value;
      const auto is_key = [&](NodeId side) {
        return node(side).As<primitive::Iota>() && !IsColumn(side);
      };
      if (is_key(low) && IsColumn(high)) return found_.bounds.push_back({high, !strict, true});
      if (is_key(high) && IsColumn(low)) return found_.bounds.push_back({low, strict, false});
    }
    AddMask({id, value ? Attention::Mask::kTrue : Attention::Mask::kFalse});
  }

  void AddMask(Attention::Mask mask) {
    if (found_.masks.size() < kMaxMasks) found_.masks.push_back(mask);
  }

  const PrimitiveGraph& graph_;
  absl::Span<const View> views_;
  Attention found_;
  NodeId weights_ = -1;  // The result's left operand.
  NodeId powers_ = -1;   // exp(scores - shift)
  std::set<NodeId> computed_;
  std::set<NodeId> of_products_;  // The computed nodes that depend on a product.
  std::set<NodeId> visited_;      // In the search for masks.
};

}  // namespace

std::vector<Attention> FindAttention(const PrimitiveGraph& graph, absl::Span<const View> views) {
  std::vector<int> uses(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (NodeId operand : node.operands) ++uses[operand];
  }
  for (NodeId result : graph.results) ++uses[result];

  std::vector<Attention> all;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (!graph.nodes[id].As<primitive::Matmul>()) continue;
    if (std::optional<Attention> found = AttentionFinder(graph, views, id).Find(uses)) {
      all.push_back(*std::move(found));
    }
  }
  return all;
}

std::vector<bool> SymbolsOfKeys(const PrimitiveGraph& graph) {
  std::vector<bool> of_keys(graph.symbols.size());
  const auto mark = [&](const Dim& size, bool value) {
    for (const Dim::Term& term : size.terms()) {
      for (int symbol : term.symbols) of_keys[symbol] = value;
    }
  };
  std::set<NodeId> products, results;
  for (const Attention& attention : FindAttention(graph, AllViews(graph))) {
    mark(graph.nodes[attention.scores].shape.back(), true);
    products.insert(attention.products.begin(), attention.products.end());
    results.insert(attention.result);
  }
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (!node.As<primitive::Matmul>() || products.contains(id)) continue;
    mark(ElementCount(node.shape), false);
    if (!results.contains(id)) mark(graph.nodes[node.operands[0]].shape.back(), false);
  }
  return of_keys;
}

}  // namespace tilejit::ir
