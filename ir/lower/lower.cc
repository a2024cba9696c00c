#include "ir/lower/lower.h"

#include <algorithm>

#include "absl/strings/str_join.h"

#include "ir/formats/weight_format.h"
#include "ir/graph/ranks.h"
#include "ir/lower/kernels.h"
#include "ir/lower/plain_operands.h"
#include "ir/support/status.h"
#include "ir/tile/verify.h"

namespace tilejit::ir {
namespace {

constexpr size_t kMaxOpsInName = 4;

// The ops that were fused, such as "linear_silu_mul". Names come from the op table alone, so no
// text of a user's reaches a symbol or a file name.
std::string KernelName(const PrimitiveGraph& graph, const FusionGroup& group) {
  std::vector<absl::string_view> ops;
  for (NodeId id : group.nodes) {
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

void Emit(LoweringContext& context, const FusionGroup& group) {
  using enum FusionGroup::Kind;
  switch (group.kind) {
    case kElementwise:
    case kRows:
    case kTopK:
      return EmitRowKernel(context, group, KernelName(context.graph(), group));
    case kStack:
      return EmitRowKernel(context, group, "stack");
    case kMatmul:
      return EmitMatmulKernel(context, group, KernelName(context.graph(), group));
    case kCheckIds:
      return EmitIdCheck(context, group.nodes[0]);
    case kGroupBy:
      return EmitCountingSort(context, group.nodes[0]);
    case kExchange:
      return EmitExchange(context, group.nodes[0], KernelName(context.graph(), group));
  }
}

absl::StatusOr<Lowered> FuseAndEmit(const PrimitiveGraph& graph, const Target& target) {
  LoweringContext context(graph, target);
  for (const FusionGroup& group : Fuse(graph, context.views(), context.traits())) {
    context.BeginGroup(group.nodes);
    Emit(context, group);
  }
  Lowered lowered = std::move(context).Finish();
  if (const absl::Status status = tile::Verify(lowered.module); !status.ok()) {
    return Bug("lowering wrote invalid tile IR: ", status.message());
  }
  return lowered;
}

absl::Status CheckPackings(const PrimitiveGraph& graph, const Target& target) {
  for (const Node& node : graph.nodes) {
    const auto* matmul = node.As<primitive::Matmul>();
    if (!matmul || !matmul->packing) continue;
    const Packing readable =
        target.PackingFor(graph.nodes[node.operands[0]].dtype, graph.nodes[node.operands[1]].dtype);
    if (matmul->packing == readable) continue;
    return Refused(graph.calls[node.call], ": its weight is packed as ", matmul->packing.ToString(),
                   ", which this ", target.traits().name, " target cannot read; ",
                   readable ? "pack it again, as " + readable.ToString() : "unpack it");
  }
  return absl::OkStatus();
}

absl::Status CheckWeightFormats(const PrimitiveGraph& graph, const Target::Traits& traits) {
  for (const Node& node : graph.nodes) {
    const auto* matmul = node.As<primitive::Matmul>();
    if (!matmul || !matmul->quantization || traits.decodes_weights) continue;
    const bool expands = traits.needs_plain_operands && !matmul->quantization->quantizes_x &&
                         !FindWeightFormat(matmul->quantization->format)->has_offsets();
    if (expands) continue;
    return Refused(graph.calls[node.call], ": ", traits.name, " cannot read weights in ",
                   Name(matmul->quantization->format),
                   "; store them as bf16, f16 or i8, or use the cpu target");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Lowered> Lower(const PrimitiveGraph& graph, const Target& target) {
  TJ_RETURN_IF_ERROR(CheckWeightFormats(graph, target.traits()));
  TJ_RETURN_IF_ERROR(CheckPackings(graph, target));
  if (!target.traits().needs_plain_operands) return FuseAndEmit(graph, target);
  const RewrittenGraph plain = WithPlainOperands(graph);
  TJ_ASSIGN_OR_RETURN(Lowered lowered, FuseAndEmit(plain.graph, target));
  lowered.plan.RenameNodes([&](NodeId node) { return plain.origin[node]; });
  return lowered;
}

}  // namespace tilejit::ir
