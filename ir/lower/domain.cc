#include "ir/lower/domain.h"

#include <algorithm>

namespace tilejit::ir {
namespace {

// The strides of everything that the group loads or stores along its own axes.
std::vector<Shape> AllStrides(LoweringContext& context, const FusionGroup& group) {
  const size_t rank = group.shape.size();
  std::vector<Shape> all;
  const auto add = [&](const Placement& placement, NodeId id) {
    all.push_back(Aligned(placement, context.node(id).shape, rank).strides);
  };
  const auto add_loaded = [&](NodeId id) {
    if (!group.Computes(id)) add(context.Stored(id), id);
  };
  for (NodeId id : group.nodes) {
    const Node& node = context.node(id);
    if (node.As<primitive::Gather>()) {
      all.push_back(GatherSource(context, node, rank).strides);
      add_loaded(node.operands[1]);
    } else if (!node.As<primitive::Matmul>()) {
      std::ranges::for_each(node.operands, add_loaded);
    } else if (!FoldedGather(context.graph(), node, context.abilities())) {
      add(context.Stored(node.operands[0]), node.operands[0]);
    }
  }
  for (const FusionGroup::Store& store : group.stores) {
    add(context.Destination(store), store.node);
    add_loaded(store.node);
  }
  return all;
}

// Whether a matmul of the group has other weights at other indices of the axis.
bool WeightsVary(const LoweringContext& context, const FusionGroup& group, int axis) {
  const int back = std::ssize(group.shape) - axis;
  return std::ranges::any_of(group.nodes, [&](NodeId id) {
    const Node& node = context.node(id);
    if (!node.As<primitive::Matmul>() || !IsBatched(context.graph(), node)) return false;
    const Shape& shape = context.node(MatmulOperands(node).w).shape;
    return back > 2 && back <= std::ssize(shape) && shape.end()[-back] != 1;
  });
}

template <typename... Ops>
bool HasAny(const LoweringContext& context, const FusionGroup& group) {
  return std::ranges::any_of(group.nodes,
                             [&](NodeId id) { return (context.node(id).As<Ops>() || ...); });
}

// How far apart the elements of an access typically lie, along one axis and along the columns.
struct Spacing {
  int64_t along;
  int64_t across;

  bool IsTransposed() const { return along != 0 && along < across; }
  bool NeedsColumns() const { return across != 0 && across <= along; }
};

// If an access runs along one of `axes` rather than along the columns, makes that axis the last,
// for the tile's rows. If no access runs along the columns, it takes their place instead.
void FollowMemory(LoweringContext& context, const FusionGroup& group, std::vector<Shape> all,
                  std::vector<Domain::Axis>& axes, Domain& domain) {
  constexpr int64_t kLeastColumns = 4;
  using enum RowProblem::Form;
  // Ids move along their source too.
  for (NodeId id : group.nodes) {
    if (!context.node(id).As<primitive::Gather>()) continue;
    const NodeId source = context.node(id).operands[0];
    all.push_back(
        Aligned(context.Stored(source), context.node(source).shape, group.shape.size()).strides);
  }
  const auto spacing = [&](const Shape& strides, const Domain::Axis& axis) {
    return Spacing{context.Typical(strides[axis.source]),
                   context.Typical(strides[domain.cols.source])};
  };
  const auto closeness = [&](const Domain::Axis& axis) {
    int64_t least = kOverflow;
    for (const Shape& strides : all) {
      if (const Spacing own = spacing(strides, axis); own.IsTransposed())
        least = std::min(least, own.along);
    }
    return least;
  };
  const auto found = std::ranges::min_element(axes, {}, closeness);
  if (found == axes.end() || closeness(*found) == kOverflow) return;
  std::rotate(found, found + 1, axes.end());
  Domain::Axis& fastest = axes.back();

  const bool is_elementwise = group.kind == FusionGroup::Kind::kElementwise;
  const bool may_swap = is_elementwise || (group.kind == FusionGroup::Kind::kRows &&
                                           context.abilities().reduce_columns &&
                                           !HasAny<primitive::Gather>(context, group));
  const auto needs_columns = [&](const Shape& it) { return spacing(it, fastest).NeedsColumns(); };
  if (may_swap && !HasAny<primitive::Iota, primitive::Table>(context, group) &&
      context.Typical(fastest.extent) >= kLeastColumns &&
      std::ranges::none_of(all, needs_columns)) {
    std::swap(fastest, domain.cols);
    domain.form = is_elementwise ? kPlain : kColumns;
  } else {
    domain.form = is_elementwise ? kTransposes : kTransposesRows;
  }
}

// Whether the last of `axes` has few rows, and the one before it would give a tile many more.
bool IsTallerBefore(const LoweringContext& context, const std::vector<Domain::Axis>& axes) {
  constexpr int64_t kFewRows = 16;
  constexpr int64_t kManyRows = 64;
  return axes.size() > 1 && axes.back().extent.constant().value_or(kOverflow) <= kFewRows &&
         context.Typical(axes.end()[-2].extent) >= kManyRows;
}

}  // namespace

Placement Aligned(Placement placement, const Shape& shape, size_t rank) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) placement.strides[axis] = 0;
  }
  placement.strides.insert(placement.strides.begin(), rank - shape.size(), 0);
  return placement;
}

Placement GatherSource(LoweringContext& context, const Node& gather, size_t rank) {
  Shape shape = context.node(gather.operands[0]).shape;
  shape[gather.As<primitive::Gather>()->axis] = 1;
  return Aligned(context.Stored(gather.operands[0]), shape, rank);
}

Domain ChooseDomain(LoweringContext& context, const FusionGroup& group) {
  const std::vector<Shape> all = AllStrides(context, group);
  const bool is_elementwise = group.kind == FusionGroup::Kind::kElementwise;
  // Nothing in a flat group cares where a row ends.
  const bool flat = is_elementwise &&
                    !HasAny<primitive::Iota, primitive::Table, primitive::Gather>(context, group);
  // A pointer table's axis stays on the grid: each tile reads through one pointer.
  const int first = group.kind == FusionGroup::Kind::kStack ? 1 : 0;
  const int end = std::ssize(group.shape) - (flat ? 0 : 1);

  std::vector<Domain::Axis> axes;
  for (int axis = first; axis < end; ++axis) {
    const Dim& extent = group.shape[axis];
    if (extent == 1) continue;
    const bool merges = !axes.empty() && !WeightsVary(context, group, axis) &&
                        !WeightsVary(context, group, axes.back().source) &&
                        std::ranges::all_of(all, [&](const Shape& strides) {
                          return strides[axes.back().source] == strides[axis] * extent;
                        });
    if (!merges) axes.emplace_back();
    axes.back() = {axes.back().extent * extent, axis};
  }
  const auto take_last = [&axes] {
    if (axes.empty()) return Domain::Axis{};
    const Domain::Axis last = axes.back();
    axes.pop_back();
    return last;
  };

  Domain domain;
  domain.cols = flat || end < 0 ? take_last() : Domain::Axis{group.shape.back(), end};
  const auto has_dense_rows = [](const Shape& strides) {
    return strides.back() == 0 || strides.back() == 1;
  };
  if (!context.abilities().run_small_tasks && group.kind != FusionGroup::Kind::kMatmul &&
      IsTallerBefore(context, axes) && std::ranges::all_of(all, has_dense_rows)) {
    std::swap(axes.back(), axes.end()[-2]);
  }
  if (context.abilities().transpose_tiles && (is_elementwise || group.WalksRows()))
    FollowMemory(context, group, all, axes, domain);
  if (axes.empty() || !WeightsVary(context, group, axes.back().source)) domain.rows = take_last();
  domain.outer = std::move(axes);
  if (first == 1) domain.outer.insert(domain.outer.begin(), {group.shape[0], 0});
  return domain;
}

}  // namespace tilejit::ir
