#include "ir/lower/context.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

#include "ir/lower/slots.h"

namespace tilejit::ir {

LoweringContext::LoweringContext(const PrimitiveGraph& graph, const Target& target)
    : graph_(graph),
      target_(target),
      abilities_(target.abilities()),
      views_(AllViews(graph)),
      typical_(graph.TypicalSymbols()) {
  lowered_.module = {target.name(), graph.SymbolNames()};
}

Placement LoweringContext::Stored(NodeId id) {
  const View& view = views_[id];
  const Node& base = node(view.base);
  if (const auto* input = base.As<primitive::Input>()) {
    return {{BufferRef::kInput, input->index}, view.offset, view.strides};
  }
  if (!node_temporaries_.contains(view.base)) {
    node_temporaries_[view.base] = NewTemporary(base.dtype, ElementCount(base.shape));
  }
  return {node_temporaries_[view.base], view.offset, view.strides};
}

Placement LoweringContext::Destination(const FusionGroup::Store& store) {
  if (!store.output) return Stored(store.node);
  return {{BufferRef::kOutput, *store.output}, 0, graph_.outputs[*store.output].strides};
}

BufferRef LoweringContext::NewTemporary(DType dtype, const Dim& elements) {
  temporary_types_.push_back(dtype);
  lowered_.plan.temporaries.push_back({elements * ByteSize(dtype)});
  return {BufferRef::kTemporary, static_cast<int>(temporary_types_.size()) - 1};
}

tile::BufferDecl LoweringContext::Describe(BufferRef buffer, tile::Access access) const {
  // No name of a user's has a dot in it.
  if (buffer.kind == BufferRef::kTemporary) {
    return {absl::StrCat("tmp.", buffer.index), temporary_types_[buffer.index], access};
  }
  const bool is_input = buffer.kind == BufferRef::kInput;
  const Parameter& tensor = (is_input ? graph_.inputs : graph_.outputs)[buffer.index];
  const bool clashes =
      !is_input && std::ranges::count(graph_.inputs, tensor.name, &Parameter::name);
  return {clashes ? tensor.name + ".out" : tensor.name, tensor.dtype, access, tensor.sliced};
}

void LoweringContext::AddLaunch(tile::Kernel kernel, Plan::Launch launch) {
  kernel.name = launch.name = absl::StrCat(launch.name, "_", lowered_.plan.launches.size());
  launch.grid = kernel.grid;
  launch.nodes = group_nodes_;
  lowered_.module.kernels.push_back(std::move(kernel));
  lowered_.plan.launches.push_back(std::move(launch));
}

Lowered LoweringContext::Finish() && {
  for (const auto& [id, buffer] : node_temporaries_) {
    if (node(id).As<primitive::GroupBy>()) lowered_.plan.sorts.push_back({id, buffer.index});
  }
  AssignSlots(typical_, lowered_.plan);
  return std::move(lowered_);
}

int LaunchBuilder::Bind(BufferRef buffer, tile::Access access) {
  const auto known = std::ranges::find(buffers_, buffer);
  if (known != buffers_.end()) return known - buffers_.begin();
  buffers_.push_back(buffer);
  kernel().buffers.push_back(context_.Describe(buffer, access));
  return buffers_.size() - 1;
}

void LaunchBuilder::Submit(std::string name, std::optional<Plan::IdCheck> check) && {
  Plan::Launch launch{std::move(name), std::move(buffers_), {}, check};
  context_.AddLaunch(std::move(*this).Finish(), std::move(launch));
}

}  // namespace tilejit::ir
