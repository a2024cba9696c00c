#include "ir/lower/lower.h"

#include <algorithm>

#include "absl/strings/str_join.h"

#include "ir/graph/ranks.h"
#include "ir/lower/in_place.h"
#include "ir/lower/kernels.h"
#include "ir/lower/matmul_kernel.h"
#include "ir/lower/sort_kernels.h"
#include "ir/support/status.h"
#include "ir/tile/verify.h"

namespace tilejit::ir {
namespace {

constexpr size_t kMaxOpsInName = 4;

// The nodes that a group works on. A concatenation counts for the group that stores its first part.
std::vector<NodeId> NodesOf(const FusionGroup& group) {
  std::vector<NodeId> nodes = group.nodes;
  for (const FusionGroup::Store& store : group.stores) {
    if (store.part && store.part->index == 0 &&
        std::ranges::count(nodes, store.part->concat) == 0) {
      nodes.push_back(store.part->concat);
    }
  }
  return nodes;
}

// The ops that were fused, such as "linear_silu_mul". Names come from the op table alone, so no
// text of a user's reaches a symbol or a file name.
std::string KernelName(const PrimitiveGraph& graph, const FusionGroup& group) {
  std::vector<absl::string_view> ops;
  for (NodeId id : NodesOf(group)) {
    const Node& node = graph.nodes[id];
    if (node.call < 0 || node.shape.empty() || ops.size() == kMaxOpsInName) continue;
    const absl::string_view op = graph.calls[node.call];
    if (std::ranges::count(ops, op) == 0) ops.push_back(op);
  }
  return ops.empty() ? "copy" : absl::StrJoin(ops, "_");
}

void EmitExchange(LoweringContext& context, NodeId id, const std::string& name) {
  const Node& node = context.node(id);
  tile::Kernel kernel;
  Plan::Launch launch{.name = "exchange_" + name,
                      .exchange = DescribeExchange(context.graph(), node)};
  const auto bind = [&](NodeId stored, tile::Access access) {
    launch.buffers.push_back(context.Stored(stored).buffer);
    kernel.buffers.push_back(context.Describe(launch.buffers.back(), access));
  };
  for (NodeId operand : node.operands) bind(operand, tile::Access::kIn);
  bind(id, tile::Access::kOut);
  context.AddLaunch(std::move(kernel), std::move(launch));
}

void EmitMatmuls(LoweringContext& context, const FusionGroup& group) {
  MatmulKernel kernel(context, group);
  context.target().EmitMatmul(kernel);
  std::move(kernel).Submit(KernelName(context.graph(), group));
}

void Emit(LoweringContext& context, const FusionGroup& group) {
  using enum FusionGroup::Kind;
  switch (group.kind) {
    case kElementwise:
    case kRows:
    case kTopK:
    case kScan:
      return EmitRowKernel(context, group, KernelName(context.graph(), group));
    case kSort:
      return EmitSortKernels(context, group);
    case kStack:
      return EmitRowKernel(context, group, "stack");
    case kMatmul:
      return EmitMatmuls(context, group);
    case kAttention:
      return EmitAttentionKernel(context, group, KernelName(context.graph(), group));
    case kDequantize:
      return EmitDequantizeKernel(context, group);
    case kCheckIds:
      return EmitIdCheck(context, group.nodes[0]);
    case kScatter:
      return EmitScatter(context, group.nodes[0]);
    case kGroupBy:
      return EmitCountingSort(context, group.nodes[0]);
    case kExchange:
      return EmitExchange(context, group.nodes[0], KernelName(context.graph(), group));
  }
}

}  // namespace

absl::StatusOr<Lowered> Lower(const PrimitiveGraph& graph, const Target& target) {
  TJ_RETURN_IF_ERROR(CheckPackings(graph, target));
  LoweringContext context(graph, target);
  const std::vector<FusionGroup> groups = Fuse(graph, context.views(), context.abilities());
  ChainScatters(context, groups);
  std::vector<const FusionGroup*> group_of_launch;
  for (const FusionGroup& group : groups) {
    context.BeginGroup(NodesOf(group));
    Emit(context, group);
    group_of_launch.resize(context.kernel_count(), &group);
  }
  std::vector<Alias> safe_aliases = SafeAliases(context, group_of_launch);
  Lowered lowered = std::move(context).Finish();
  lowered.plan.safe_aliases = std::move(safe_aliases);
  if (const absl::Status status = tile::Verify(lowered.module); !status.ok()) {
    return Bug("lowering wrote invalid tile IR: ", status.message());
  }
  return lowered;
}

absl::Status CheckPackings(const PrimitiveGraph& graph, const Target& target) {
  for (const Node& node : graph.nodes) {
    const auto* matmul = node.As<primitive::Matmul>();
    if (!matmul || !matmul->packing) continue;
    const DType left = graph.nodes[node.operands[0]].dtype, right = WeightType(graph, node);
    if (target.Reads(matmul->packing, left, right)) continue;
    const Packing readable = target.PackingFor(left, right);
    return Refused(graph.calls[node.call], ": its weight is packed as ", matmul->packing.ToString(),
                   ", which this ", target.name(), " target cannot read; ",
                   readable ? "pack it again, as " + readable.ToString() : "unpack it");
  }
  return absl::OkStatus();
}

}  // namespace tilejit::ir
