#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph/view.h"
#include "ir/lower/fusion.h"
#include "ir/lower/lower.h"
#include "ir/tile/builder.h"

namespace tilejit::ir {

// Some elements of a buffer, as a kernel addresses them.
struct Placement {
  BufferRef buffer;
  Dim offset;
  Shape strides;
};

// The module and the plan while they are written: what the kernels of one graph share.
class LoweringContext {
 public:
  LoweringContext(const PrimitiveGraph& graph, const Target& target);

  const PrimitiveGraph& graph() const { return graph_; }
  const Node& node(NodeId id) const { return graph_.nodes[id]; }
  const Target& target() const { return target_; }
  const Target::Abilities& abilities() const { return abilities_; }
  const std::vector<View>& views() const { return views_; }
  const Plan& plan() const { return lowered_.plan; }
  int kernel_count() const { return static_cast<int>(lowered_.module.kernels.size()); }
  // The value that schedules are chosen for.
  int64_t Typical(const Dim& size) const { return size.Evaluate(typical_); }

  // Where a node that the kernel does not compute is found.
  Placement Stored(NodeId id);
  // The scatter `later` overwrites the scatter `earlier`, so the two share one buffer.
  void Chain(NodeId earlier, NodeId later) { chained_[earlier] = later; }
  Placement Destination(const FusionGroup::Store& store);
  BufferRef NewTemporary(DType dtype, const Dim& elements);
  tile::BufferDecl Describe(BufferRef buffer, tile::Access access) const;

  // The work tables made so far, by the offsets' node, the rows of a task and the groups.
  std::map<std::tuple<NodeId, int64_t, int64_t>, BufferRef>& work_tables() { return work_tables_; }

  // The left operands that a launch has quantized so far, by their node and the weight's format.
  std::map<std::tuple<NodeId, DType, int>, BufferRef>& quantized_rows() { return quantized_rows_; }

  // The launches that follow are for these nodes.
  void BeginGroup(std::vector<NodeId> nodes) { group_nodes_ = std::move(nodes); }
  void AddLaunch(tile::Kernel kernel, Plan::Launch launch);
  Lowered Finish() &&;

 private:
  const PrimitiveGraph& graph_;
  const Target& target_;
  const Target::Abilities abilities_;
  const std::vector<View> views_;
  std::vector<int64_t> typical_;
  std::map<NodeId, BufferRef> node_temporaries_;
  std::map<NodeId, NodeId> chained_;
  std::map<std::tuple<NodeId, int64_t, int64_t>, BufferRef> work_tables_;
  std::map<std::tuple<NodeId, DType, int>, BufferRef> quantized_rows_;
  std::vector<DType> temporary_types_;
  std::vector<NodeId> group_nodes_;
  Lowered lowered_;
};

// One kernel and its launch while they are written.
class LaunchBuilder : public tile::KernelBuilder {
 public:
  explicit LaunchBuilder(LoweringContext& context) : context_(context) {}

  LoweringContext& context() const { return context_; }
  // The kernel's number for a buffer.
  int Bind(BufferRef buffer, tile::Access access);
  void Submit(std::string name, std::optional<Plan::IdCheck> check = std::nullopt,
              std::optional<Alias> copies = std::nullopt) &&;

 private:
  LoweringContext& context_;
  std::vector<BufferRef> buffers_;
};

}  // namespace tilejit::ir
