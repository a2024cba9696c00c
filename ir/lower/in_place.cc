#include "ir/lower/in_place.h"

#include <algorithm>

namespace tilejit::ir {
namespace {

// A node that a group's kernels may read.
struct Source {
  NodeId node;
  bool is_tile;  // Each task reads only the elements at its own positions.
};

std::vector<Source> SourcesOf(const LoweringContext& context, const FusionGroup& group) {
  std::vector<Source> sources;
  for (NodeId id : group.nodes) {
    const Node& user = context.node(id);
    const bool takes_tiles = user.As<primitive::Map>() || user.As<primitive::Reduce>();
    for (NodeId operand : user.operands) sources.push_back({operand, takes_tiles});
    if (const Node* gather = FoldedGather(context.graph(), user, context.abilities())) {
      for (NodeId operand : gather->operands) sources.push_back({operand, false});
    }
  }
  for (const FusionGroup::Store& store : group.stores) {
    if (!group.Computes(store.node)) sources.push_back({store.node, true});
  }
  return sources;
}

// Whether each element of the input is read only by the task that stores the same element of the
// output, and before it does. A back end may load a tile again for each store that needs it, so
// the output's store must be the task's last. Sweeps over rows store in an order of their own.
bool ReadsBeforeItStores(const LoweringContext& context, const FusionGroup& group, Alias alias) {
  using enum FusionGroup::Kind;
  const bool stores_in_order = group.kind == kElementwise || group.kind == kMatmul;
  if (!stores_in_order && (group.kind != kRows || group.stores.size() > 1)) return false;
  // The parts of a concatenation move, and so does what is stored as the copy of a view.
  if (std::ranges::any_of(group.stores,
                          [](const auto& store) { return store.part || store.copy; })) {
    return false;
  }
  const FusionGroup::Store& last = group.stores.back();
  if (last.output != alias.output) return false;

  const auto is_input = [&](NodeId id) {
    return context.node(id).op == Primitive(primitive::Input{alias.input});
  };
  return std::ranges::all_of(SourcesOf(context, group), [&](Source source) {
    return !is_input(context.views()[source.node].base) ||
           (source.is_tile && is_input(Unreshaped(context.graph(), source.node)) &&
            context.node(source.node).shape == context.node(last.node).shape);
  });
}

bool IsSafe(const LoweringContext& context, absl::Span<const FusionGroup* const> group_of_launch,
            Alias alias) {
  bool overwritten = false;
  for (size_t i = 0; i < group_of_launch.size(); ++i) {
    const Plan::Launch& launch = context.plan().launches[i];
    if (launch.copies == alias) continue;
    const auto binds = [&](BufferRef buffer) {
      return std::ranges::count(launch.buffers, buffer) > 0;
    };
    const bool writes = binds({BufferRef::kOutput, alias.output});
    if (binds({BufferRef::kInput, alias.input}) &&
        (overwritten || (writes && !ReadsBeforeItStores(context, *group_of_launch[i], alias)))) {
      return false;
    }
    overwritten |= writes;
  }
  return true;
}

}  // namespace

void ChainScatters(LoweringContext& context, absl::Span<const FusionGroup> groups) {
  const PrimitiveGraph& graph = context.graph();
  const auto output_of = [&](NodeId scatter) {
    const auto& home = context.node(scatter).As<primitive::Scatter>()->home;
    return home ? home->output : -1;
  };
  std::vector<bool> read_later(graph.nodes.size());
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    if (group->kind == FusionGroup::Kind::kScatter) {
      const NodeId later = group->nodes[0];
      const std::vector<NodeId>& operands = context.node(later).operands;
      const NodeId earlier = Unreshaped(graph, operands[0]);
      if (context.node(earlier).As<primitive::Scatter>() && !read_later[earlier] &&
          context.views()[operands[2]].base != earlier && output_of(earlier) == output_of(later)) {
        context.Chain(earlier, later);
      }
    }
    for (Source source : SourcesOf(context, *group)) {
      read_later[context.views()[source.node].base] = true;
    }
  }
}

std::vector<Alias> SafeAliases(const LoweringContext& context,
                               absl::Span<const FusionGroup* const> group_of_launch) {
  std::vector<Alias> safe = context.graph().aliases;
  std::erase_if(safe, [&](Alias alias) { return !IsSafe(context, group_of_launch, alias); });
  return safe;
}

}  // namespace tilejit::ir
