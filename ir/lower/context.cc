#include "ir/lower/context.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

#include "ir/lower/slots.h"

namespace tilejit::ir {
namespace {

// Enough elements for a tensor that does not overlap itself. Unlike its reach, this is not negative
// when the tensor is empty.
Dim RoomFor(const Shape& shape, const Shape& strides) {
  Dim room = shape.empty() ? 1 : 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim span = shape[axis] * strides[axis];
    if (axis == 0 || strides[axis - 1] != span) room = room + span;
  }
  return room;
}

}  // namespace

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
  NodeId owner = view.base;
  while (chained_.contains(owner)) owner = chained_[owner];
  const Node& base = node(owner);
  if (const auto* input = base.As<primitive::Input>()) {
    return {{BufferRef::kInput, input->index}, view.offset, view.strides};
  }
  const auto* scatter = base.As<primitive::Scatter>();
  if (scatter && scatter->home && graph_.results[scatter->home->output] == owner) {
    return {{BufferRef::kOutput, scatter->home->output}, view.offset, view.strides};
  }
  if (!node_temporaries_.contains(owner)) {
    node_temporaries_[owner] = NewTemporary(base.dtype, RoomFor(base.shape, views_[owner].strides));
  }
  return {node_temporaries_[owner], view.offset, view.strides};
}

Placement LoweringContext::Destination(const FusionGroup::Store& store) {
  if (store.part) {
    const primitive::Concat& concat = *node(store.part->concat).As<primitive::Concat>();
    const auto& [start, step] = concat.parts[store.part->index];
    Placement to =
        Destination({.node = store.part->concat, .output = store.output, .copy = store.copy});
    to.offset = to.offset + start * to.strides[concat.axis];
    to.strides[concat.axis] = to.strides[concat.axis] * step;
    return to;
  }
  if (store.copy) {
    const Placement copy = Destination({*store.copy, store.output});
    const Node& view = node(node(*store.copy).operands[0]);
    Placement to = copy;
    if (view.As<primitive::Reshape>()) {
      to.strides = *ReshapedStrides(view.shape, copy.strides, node(view.operands[0]).shape);
      return to;
    }
    for (size_t axis = 0; axis < to.strides.size(); ++axis) {
      to.strides[view.As<primitive::Transpose>()->axes[axis]] = copy.strides[axis];
    }
    return to;
  }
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

void LaunchBuilder::Submit(std::string name, std::optional<Plan::IdCheck> check,
                           std::optional<Alias> copies) && {
  Plan::Launch launch{
      .name = std::move(name), .buffers = std::move(buffers_), .check = check, .copies = copies};
  context_.AddLaunch(std::move(*this).Finish(), std::move(launch));
}

}  // namespace tilejit::ir
