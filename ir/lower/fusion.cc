#include "ir/lower/fusion.h"

#include <algorithm>

#include "ir/lower/sort_kernels.h"

namespace tilejit::ir {
namespace {

using Kind = FusionGroup::Kind;

// These bound a kernel's compile time, its scratch memory and the depth of every recursion over it.
constexpr size_t kMaxGroupNodes = 192;
constexpr int kMaxSharedMatmuls = 4;
constexpr int kMaxRepeatDepth = 8;

bool SameRows(const Shape& a, const Shape& b) {
  return !a.empty() && a.size() == b.size() && std::equal(a.begin(), a.end() - 1, b.begin());
}

bool ShareLeftOperand(const Node& a, const Node& b) {
  const MatmulOperands first(a), second(b);
  return first.x == second.x && first.offsets == second.offsets && a.op == b.op;
}

// Whether the node can take this operand as a tile in flight. The others it addresses in memory.
bool TakesTile(const Node& node, size_t operand) {
  return node.As<primitive::Map>() || node.As<primitive::Reduce>() || node.As<primitive::TopK>() ||
         node.As<primitive::Scan>() || (node.As<primitive::Gather>() && operand == 1);
}

// Who uses a node. Groups are numbered from the last launch back, so the highest runs first.
struct Uses {
  int first = -1;
  bool first_reads_memory = false;
  bool later = false;
  bool any_reads_memory = false;
  bool any_takes_tile = false;

  bool any() const { return first >= 0; }
  void Add(int group, bool from_memory) {
    later = later || (any() && group != first);
    if (group > first) first_reads_memory = false;
    first = std::max(first, group);
    first_reads_memory = first_reads_memory || (group == first && from_memory);
    (from_memory ? any_reads_memory : any_takes_tile) = true;
  }
};

// Walks from the outputs back. Each node joins the first kernel that uses it if it can, and starts
// a kernel of its own if not. Later kernels load it.
class Fuser {
 public:
  Fuser(const PrimitiveGraph& graph, absl::Span<const View> views,
        const Target::Abilities& abilities)
      : graph_(graph), views_(views), abilities_(abilities), facts_(graph.nodes.size()) {}

  std::vector<FusionGroup> Run() && {
    if (abilities_.fuse_attention) {
      for (const Attention& found : FindAttention(graph_, views_))
        facts_[found.result].attention = found;
    }
    for (NodeId id = 0; id < std::ssize(facts_); ++id) Study(id);
    for (size_t i = 0; i < graph_.results.size(); ++i)
      facts_[graph_.results[i]].outputs.push_back(i);
    for (NodeId id = facts_.size(); id-- > 0;) Place(id);
    for (FusionGroup& group : groups_) AddRepeatedNodes(group);
    std::ranges::reverse(groups_);
    return std::move(groups_);
  }

 private:
  struct Facts {
    // Above 0 if computing it in each kernel is no dearer than loading it: a constant, or a cast of
    // something in memory.
    int repeat_depth = 0;
    NodeId matmul = -1;          // A matmul whose epilogue this group could be.
    bool joins_matmuls = false;  // It is where two that could share a pass meet, or that narrowed.
    bool gathers = false;        // It is made from a gather of its own shape, other than by expert.
    std::optional<Attention> attention;  // That it is the second matmul of.
    std::vector<int> outputs;
    std::vector<FusionGroup::Store> stores_as_copies;
    Uses uses;

    bool is_stored() const { return !outputs.empty() || !stores_as_copies.empty(); }
  };

  const Node& node(NodeId id) const { return graph_.nodes[id]; }
  bool InMemory(NodeId id) const { return node(id).IsView() || node(id).As<primitive::Input>(); }

  Kind OwnKind(const Node& n) const {
    if (n.As<primitive::Matmul>()) return Kind::kMatmul;
    if (n.As<primitive::Dequantize>()) return Kind::kDequantize;
    if (n.As<primitive::Reduce>()) return Kind::kRows;
    if (n.As<primitive::Scan>()) return Kind::kScan;
    if (n.As<primitive::TopK>()) {
      return ChoosesInRowKernel(graph_, n, abilities_) ? Kind::kTopK : Kind::kSort;
    }
    if (n.As<primitive::CheckIds>()) return Kind::kCheckIds;
    if (n.As<primitive::GroupBy>()) return Kind::kGroupBy;
    if (n.As<primitive::Exchange>()) return Kind::kExchange;
    if (n.As<primitive::Scatter>()) return Kind::kScatter;
    const bool stacks = n.As<primitive::Map>() && IsSliced(graph_, views_[n.operands[0]]);
    return stacks ? Kind::kStack : Kind::kElementwise;
  }

  void Study(NodeId id) {
    const Node& n = node(id);
    Facts& facts = facts_[id];
    if (n.As<primitive::CheckIds>() || n.As<primitive::Exchange>()) last_check_ = id;
    if (n.As<primitive::Constant>() || n.As<primitive::Iota>() || n.As<primitive::Table>()) {
      facts.repeat_depth = 1;
    }
    if (n.As<primitive::Matmul>() && abilities_.fuse_epilogues) facts.matmul = id;
    facts.gathers =
        n.As<primitive::Gather>() && !SortBehindGather(graph_, n, primitive::GroupBy::kGroups);
    const auto* map = n.As<primitive::Map>();
    if (!map || OwnKind(n) == Kind::kStack) return;

    bool repeatable = map->op == ScalarOp::kCast || n.shape.empty();
    int depth = 0;
    for (NodeId operand : n.operands) {
      const Facts& source = facts_[operand];
      repeatable = repeatable && (InMemory(operand) || source.repeat_depth > 0);
      depth = std::max(depth, source.repeat_depth);
      facts.gathers |= source.gathers && node(operand).shape == n.shape;
      if (source.matmul < 0 || node(operand).shape != n.shape) continue;
      facts.joins_matmuls |= facts.matmul >= 0 && facts.matmul != source.matmul &&
                             ShareLeftOperand(node(facts.matmul), node(source.matmul));
      facts.joins_matmuls |= source.joins_matmuls && map->op == ScalarOp::kCast &&
                             ByteSize(n.dtype) < ByteSize(node(operand).dtype);
      facts.matmul = source.matmul;
    }
    if (repeatable && depth < kMaxRepeatDepth) facts.repeat_depth = depth + 1;
  }

  bool TakesMatmul(const FusionGroup& group, const Node& matmul) const {
    if (!abilities_.fuse_epilogues || matmul.shape != group.shape) return false;
    int count = 0;
    for (NodeId member : group.nodes) {
      const bool gathers_rows = facts_[member].gathers && node(member).shape == group.shape;
      if (!abilities_.gather_in_epilogues && gathers_rows) return false;
      if (!node(member).As<primitive::Matmul>()) continue;
      if (!ShareLeftOperand(node(member), matmul) || ++count == kMaxSharedMatmuls) return false;
    }
    return true;
  }

  // What the group becomes if the node joins it, or nothing if it cannot.
  std::optional<Kind> Joined(const FusionGroup& group, NodeId id, bool stored) const {
    const Node& n = node(id);
    const bool walks_rows = group.WalksRows();
    if (group.nodes.size() >= kMaxGroupNodes || (walks_rows && facts_[id].joins_matmuls)) return {};
    if (facts_[id].attention) {
      const bool is_epilogue = group.kind == Kind::kElementwise && n.shape == group.shape;
      return is_epilogue ? std::optional(Kind::kAttention) : std::nullopt;
    }
    const Kind kind = OwnKind(n);
    if (group.kind == Kind::kAttention && (kind != Kind::kElementwise || stored)) return {};
    if (kind == Kind::kMatmul) {
      return !walks_rows && TakesMatmul(group, n) ? std::optional(kind) : std::nullopt;
    }
    if (kind == Kind::kElementwise && (!stored || n.shape == group.shape)) return group.kind;
    // A reduction, or a store of another width, needs one task to own each row.
    if (kind != Kind::kElementwise && kind != Kind::kRows) return {};
    if (group.kind == Kind::kMatmul || !SameRows(n.shape, group.shape)) return {};
    return walks_rows ? group.kind : Kind::kRows;
  }

  // A view has no kernel: who uses it reads its base from memory.
  void Use(NodeId id, int group, bool from_memory) {
    facts_[views_[id].base].uses.Add(group, from_memory || node(id).IsView());
  }

  void UseOperands(const Node& n, int group) {
    const Node* gather = FoldedGather(graph_, n, abilities_);
    if (gather) {
      for (NodeId operand : gather->operands) Use(operand, group, true);
    }
    for (size_t i = gather ? 1 : 0; i < n.Reads().size(); ++i) {
      Use(n.operands[i], group, !TakesTile(n, i) || groups_[group].kind == Kind::kSort);
    }
  }

  int NewGroup(Kind kind, const Shape& shape) {
    groups_.push_back({kind, shape});
    return groups_.size() - 1;
  }

  // A target that fuses no epilogue can store an accumulator only as it is.
  void DeferConvertingStores(NodeId id) {
    const Node& n = node(id);
    if (abilities_.fuse_epilogues || !n.As<primitive::Matmul>()) return;
    std::erase_if(facts_[id].outputs, [&](int index) {
      const Parameter& output = graph_.outputs[index];
      if (output.dtype == n.dtype && output.strides.back() == 1) return false;
      const int group = NewGroup(Kind::kElementwise, n.shape);
      groups_[group].stores.push_back({id, index});
      Use(id, group, true);
      return true;
    });
  }

  void PlaceExchange(NodeId id) {
    const int group = NewGroup(Kind::kExchange, node(id).shape);
    groups_[group].nodes.push_back(id);
    UseOperands(node(id), group);
  }

  // A concatenation computes nothing: the kernels that compute its parts store them. Parts share a
  // kernel if they have one shape, or make up short rows, unless they are a matmul's epilogue.
  void PlaceConcat(NodeId id) {
    constexpr int64_t kShortRow = 1024;
    const Node& n = node(id);
    const auto has_first_shape = [&](NodeId part) {
      return node(part).shape == node(n.operands[0]).shape;
    };
    const bool alike = std::ranges::all_of(n.operands, has_first_shape);
    const bool in_rows = !alike && n.As<primitive::Concat>()->axis + 1 == std::ssize(n.shape) &&
                         n.shape.back().constant().value_or(kOverflow) <= kShortRow;
    std::optional<int> shared;
    for (int i = std::ssize(n.operands); i-- > 0;) {
      const NodeId part = n.operands[i];
      const bool shares = (alike || in_rows) && facts_[part].matmul < 0;
      const int group = shares && shared    ? *shared
                        : shares && in_rows ? NewGroup(Kind::kRows, n.shape)
                                            : NewGroup(Kind::kElementwise, node(part).shape);
      if (shares) shared = group;
      std::vector<FusionGroup::Store>& stores = groups_[group].stores;
      if (facts_[id].uses.any()) stores.push_back({.node = part, .part = {{id, i}}});
      for (int output : facts_[id].outputs) {
        stores.push_back({.node = part, .output = output, .part = {{id, i}}});
      }
      for (const FusionGroup::Store& whole : facts_[id].stores_as_copies) {
        stores.push_back({part, whole.output, {{id, i}}, whole.copy});
      }
      Use(part, group, false);
    }
  }

  // A copy that only reorders whole rows, as from [heads, tokens, dim] to [tokens, heads, dim],
  // needs no kernel: the one that computes the rows can store them in their new places. If the
  // target transposes tiles, the same goes for any transpose. So it does for a reshape, if strides
  // can say where each element goes.
  bool LeaveToProducer(NodeId id) {
    const Node& n = node(id);
    const Facts& facts = facts_[id];
    if (n.op != Primitive(primitive::Map{ScalarOp::kCast}) || facts.uses.any_takes_tile)
      return false;
    if (!facts.stores_as_copies.empty()) return false;
    const Node& view = node(n.operands[0]);
    const auto* transpose = view.As<primitive::Transpose>();
    const bool reshapes = view.As<primitive::Reshape>();
    if (!(transpose || reshapes) || view.shape != n.shape) return false;
    const NodeId source = view.operands[0];
    Facts& producer = facts_[source];
    const bool keeps_rows = reshapes || transpose->axes.back() + 1 == std::ssize(n.shape);
    if (!keeps_rows && (!abilities_.transpose_tiles || !node(source).As<primitive::Map>()))
      return false;
    const bool is_map = node(source).As<primitive::Map>() &&
                        (reshapes || producer.repeat_depth == 0) &&
                        OwnKind(node(source)) != Kind::kStack;
    const bool may_store = std::ranges::all_of(facts.outputs, [&](int index) {
      const Parameter& output = graph_.outputs[index];
      return source > last_check_ && (n.dtype == view.dtype || n.dtype == output.dtype) &&
             (!reshapes || ReshapedStrides(n.shape, output.strides, node(source).shape));
    });
    if (!(is_map || producer.attention || node(source).As<primitive::Concat>()) || !may_store)
      return false;
    if (facts.uses.any()) producer.stores_as_copies.push_back({.node = source, .copy = id});
    for (int output : facts.outputs) {
      producer.stores_as_copies.push_back({.node = source, .output = output, .copy = id});
    }
    return true;
  }

  void Place(NodeId id) {
    const Node& n = node(id);
    if (n.As<primitive::Exchange>()) return PlaceExchange(id);
    if (InMemory(id) || ElementCount(n.shape) == 0 || LeaveToProducer(id)) return;
    if (n.As<primitive::Concat>()) {
      if (facts_[id].uses.any() || facts_[id].is_stored()) PlaceConcat(id);
      return;
    }
    DeferConvertingStores(id);
    const Facts& facts = facts_[id];
    const Uses& uses = facts.uses;
    const bool repeated = facts.repeat_depth > 0;
    if (repeated && uses.any()) UseOperands(n, uses.first);
    const bool loaded = repeated ? uses.any_reads_memory : uses.any();

    if (!loaded && !facts.is_stored() && !n.As<primitive::CheckIds>()) return;

    std::optional<Kind> joined;
    if (!repeated && uses.any() && !uses.first_reads_memory) {
      joined = Joined(groups_[uses.first], id, uses.later || facts.is_stored());
    }
    const int index = joined ? uses.first : NewGroup(OwnKind(n), n.shape);
    FusionGroup& group = groups_[index];
    group.kind = joined.value_or(group.kind);
    group.nodes.push_back(id);
    if (joined ? uses.later : loaded) group.stores.push_back({id});
    for (int output : facts.outputs) group.stores.push_back({id, output});
    group.stores.insert(group.stores.end(), facts.stores_as_copies.begin(),
                        facts.stores_as_copies.end());
    facts.attention ? AddAttention(*facts.attention, index) : UseOperands(n, index);
  }

  // The group computes the scores and all that they are made of, even what others need too.
  void AddAttention(const Attention& attention, int index) {
    FusionGroup& group = groups_[index];
    group.kind = Kind::kAttention;
    group.attention = attention;
    group.nodes.insert(group.nodes.end(), attention.nodes.begin(), attention.nodes.end());
    for (NodeId operand : attention.operands) Use(operand, index, /*from_memory=*/true);
  }

  void AddRepeatedNodes(FusionGroup& group) const {
    if (group.kind == Kind::kSort) return;
    const auto add = [&](NodeId id) {
      if (facts_[id].repeat_depth > 0 && std::ranges::count(group.nodes, id) == 0) {
        group.nodes.push_back(id);
      }
    };
    for (const FusionGroup::Store& store : group.stores) add(store.node);
    for (size_t next = 0; next < group.nodes.size(); ++next) {
      const Node& n = node(group.nodes[next]);
      for (size_t i = 0; i < n.operands.size(); ++i) {
        if (TakesTile(n, i)) add(n.operands[i]);
      }
    }
    std::ranges::sort(group.nodes);
    group.nodes.erase(std::unique(group.nodes.begin(), group.nodes.end()), group.nodes.end());
    std::ranges::stable_sort(group.stores, {}, &FusionGroup::Store::node);
  }

  const PrimitiveGraph& graph_;
  absl::Span<const View> views_;
  const Target::Abilities& abilities_;
  std::vector<Facts> facts_;
  std::vector<FusionGroup> groups_;
  NodeId last_check_ = -1;  // No output may be written before it.
};

}  // namespace

bool FusionGroup::Computes(NodeId id) const { return std::ranges::binary_search(nodes, id); }

const Node* FoldedGather(const PrimitiveGraph& graph, const Node& matmul,
                         const Target::Abilities& abilities) {
  if (!abilities.gather_left_operands || !matmul.As<primitive::Matmul>()) return nullptr;
  const Node& left = graph.nodes[matmul.operands[0]];
  const auto* gather = left.As<primitive::Gather>();
  const bool picks_rows = gather && gather->axis == 0 && matmul.shape.size() == 2 &&
                          graph.nodes[left.operands[1]].shape[1] == 1;
  return picks_rows ? &left : nullptr;
}

std::vector<FusionGroup> Fuse(const PrimitiveGraph& graph, absl::Span<const View> views,
                              const Target::Abilities& abilities) {
  return Fuser(graph, views, abilities).Run();
}

}  // namespace tilejit::ir
