#include "engine/call/operands.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"

#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

template <typename Declaration>
[[gnu::cold]] absl::Status WrongCount(absl::string_view what,
                                      const std::vector<Declaration>& declared, size_t given) {
  const auto name = [](std::string* text, const Declaration& one) { *text += one.name; };
  return BadInput("the graph has ", declared.size(), " ", what, declared.size() == 1 ? "" : "s",
                  ", but the call gives ", given,
                  "; pass, in this order: ", absl::StrJoin(declared, ", ", name));
}

absl::Span<const void* const> Slices(const Tensor& tensor) {
  return {static_cast<const void* const*>(tensor.data), static_cast<size_t>(tensor.shape[0])};
}

}  // namespace

absl::Status CheckInputCount(const ir::Graph& graph, size_t given) {
  if (given == graph.inputs().size()) return absl::OkStatus();
  return WrongCount("input", graph.inputs(), given);
}

absl::Status CheckOutputCount(const ir::Graph& graph, size_t given) {
  if (given == graph.outputs().size()) return absl::OkStatus();
  return WrongCount("output", graph.outputs(), given);
}

absl::Status Operands::BindInputs(absl::Span<const Tensor> inputs) {
  TJ_RETURN_IF_ERROR(CheckInputCount(graph_, inputs.size()));
  TJ_RETURN_IF_ERROR(dims_.BindAll(inputs));
  inputs_ = inputs;
  return AddLayouts(inputs.size());
}

absl::Status Operands::BindOutputs(absl::Span<const Tensor> outputs) {
  TJ_RETURN_IF_ERROR(CheckOutputCount(graph_, outputs.size()));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].sliced || outputs[i].packing) {
      return BadInput("output '", graph_.outputs()[i].name, "' is ",
                      outputs[i].sliced ? "given as a table of slices" : "packed",
                      ", which only an input may be; pass one block in row-major order");
    }
  }
  outputs_ = outputs;
  return AddLayouts(outputs.size());
}

absl::Status Operands::CheckOutputs(const ir::PrimitiveGraph& graph,
                                    absl::Span<const int64_t> symbols) const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Tensor& given = outputs_[i];
    const ir::Parameter& computed = graph.outputs[i];
    const auto [dtype, shape] = TypeOf(computed, symbols);
    if (given.dtype != dtype || given.shape != shape) {
      return BadInput("output '", computed.name, "' is ", Name(given.dtype), ToString(given.shape),
                      ", but for these inputs the graph computes ", Name(dtype), ToString(shape),
                      "; pass a tensor of that type and shape");
    }
  }
  return absl::OkStatus();
}

absl::Status Operands::CheckMemory(absl::Span<const std::byte> workspace) {
  aliases_.erase(aliases_.begin(), aliases_.end());  // Unlike clear(), this keeps its memory.
  for (int i = 0; i < layouts_.size(); ++i) {
    TJ_RETURN_IF_ERROR(CheckData(i));
    if (i >= inputs_.size()) TJ_RETURN_IF_ERROR(CheckWritable(i));
    if (!workspace.empty() && !LiesApart(i, workspace.data(), workspace.size()) &&
        Touches(i, workspace.data(), PlainBytes(workspace.size()))) {
      return BadInput("the workspace overlaps '", name(i), "'; give it memory of its own");
    }
  }
  return absl::OkStatus();
}

absl::Status Operands::CheckAliases(const ir::PrimitiveGraph& graph) const {
  for (const ir::Alias alias : aliases_) {
    if (std::ranges::find(graph.aliases, alias) != graph.aliases.end()) continue;
    return BadInput("output '", graph.outputs[alias.output].name, "' overlaps input '",
                    name(alias.input),
                    "', but is not a scatter into it or an elementwise function of it, such as a "
                    "residual sum; give it memory of its own");
  }
  return absl::OkStatus();
}

absl::Status Operands::CheckOnHost(absl::string_view who) const {
  for (int i = 0; device_ && i < layouts_.size(); ++i) {
    if (IsOnHost(i)) continue;
    return Refused("'", name(i), "' is on Ascend device ", *device_, ", but ", who,
                   " needs host memory; copy it to the host");
  }
  return absl::OkStatus();
}

void Operands::Repoint(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs) {
  inputs_ = inputs;
  outputs_ = outputs;
  Buffer* buffer = buffers_.data();
  for (const Tensor& input : inputs) buffer++->data = const_cast<void*>(input.data);
  for (const Tensor& output : outputs) buffer++->data = const_cast<void*>(output.data);
}

const Tensor& Operands::tensor(int index) const {
  return index < inputs_.size() ? inputs_[index] : outputs_[index - inputs_.size()];
}

absl::string_view Operands::name(int index) const {
  return index < inputs_.size() ? graph_.inputs()[index].name
                                : graph_.outputs()[index - inputs_.size()].name;
}

absl::Status Operands::AddLayouts(int count) {
  for (int i = layouts_.size(), end = i + count; i < end; ++i) {
    const Tensor& given = tensor(i);
    if (given.device.kind == Device::kHost) {
      any_on_host_ = true;
    } else if (device_.value_or(given.device.index) == given.device.index) {
      device_ = given.device.index;
    } else {
      return BadInput("'", name(i), "' is on Ascend device ", given.device.index,
                      ", but an earlier tensor is on device ", *device_, "; a call uses one");
    }
    TJ_ASSIGN_OR_RETURN(const TensorLayout layout, LayoutOf(name(i), given));
    layouts_.push_back(layout);
    buffers_.push_back({.data = const_cast<void*>(given.data),
                        .bytes = layout.bytes,
                        .slices = given.sliced ? given.shape[0] : 0});
  }
  return absl::OkStatus();
}

absl::Status Operands::CheckData(int index) const {
  const Tensor& given = tensor(index);
  // Code may read a table of slices even when the slices are empty.
  const bool needs_data = given.sliced ? given.shape[0] > 0 : layouts_[index].bytes > 0;
  if (needs_data && given.data == nullptr) {
    return BadInput("'", name(index), "' has shape ", ToString(given.shape),
                    " but null data; point it at its memory");
  }
  if (!given.sliced || layouts_[index].bytes == 0) return absl::OkStatus();
  const absl::Span<const void* const> slices = Slices(given);
  if (const auto null = std::ranges::find(slices, nullptr); null != slices.end()) {
    return BadInput("slice ", null - slices.begin(), " of '", name(index),
                    "' is null; give a pointer for each of its ", slices.size(), " slices");
  }
  return absl::OkStatus();
}

// Cores that write single elements keep to cache lines of their own, counted from the first.
absl::Status Operands::CheckAlignment() const {
  for (int i = 0; i < layouts_.size(); ++i) {
    if (IsOnHost(i) || layouts_[i].bytes == 0) continue;
    const Tensor& given = tensor(i);
    const int64_t unit = i < inputs_.size() ? layouts_[i].element_bytes : ir::Plan::kAlignment;
    const auto is_aligned = [&](const void* data) {
      return reinterpret_cast<uintptr_t>(data) % unit == 0;
    };
    if (given.sliced ? std::ranges::all_of(Slices(given), is_aligned) : is_aligned(given.data))
      continue;
    return BadInput("'", name(i), "' is on a device, so its address must be a multiple of ", unit);
  }
  return absl::OkStatus();
}

absl::Status Operands::CheckWritable(int index) {
  const Tensor& output = tensor(index);
  if (MayOverlapItself(layouts_[index])) {
    return BadInput("output '", name(index), "' overlaps itself, with shape ",
                    ToString(output.shape), " and strides ", ToString(output.strides),
                    "; make each stride step over all that the smaller ones reach");
  }
  for (int other = 0; other < index; ++other) {
    if (LiesApart(other, output.data, layouts_[index].bytes)) continue;
    if (!Touches(other, output.data, layouts_[index])) continue;
    if (other >= input_count()) {
      return BadInput("output '", name(index), "' overlaps output '", name(other),
                      "'; give it memory of its own");
    }
    if (!IsSameMemory(other, index)) {
      return BadInput("output '", name(index), "' overlaps input '", name(other),
                      "', but differs from it in its start, type, shape or strides; give it memory "
                      "of its own, or to update the input in place, the very same view");
    }
    aliases_.push_back({index - input_count(), other});
  }
  return absl::OkStatus();
}

bool Operands::IsSameMemory(int input, int output) const {
  const Tensor &a = tensor(input), &b = tensor(output);
  return a.data == b.data && a.dtype == b.dtype && a.device == b.device &&
         LieAlike(layouts_[input], layouts_[output]);
}

inline bool Operands::LiesApart(int index, const void* data, int64_t bytes) const {
  const Buffer& own = buffers_[index];
  const auto start = reinterpret_cast<uintptr_t>(own.data);
  const auto other = reinterpret_cast<uintptr_t>(data);
  return own.slices == 0 && (start < other ? other - start >= own.bytes : start - other >= bytes);
}

bool Operands::Touches(int index, const void* data, const TensorLayout& layout) const {
  const Tensor& given = tensor(index);
  const auto overlaps = [&](const void* first) {
    return MayOverlap(first, layouts_[index], data, layout);
  };
  if (!given.sliced) return overlaps(given.data);
  const absl::Span<const void* const> slices = Slices(given);
  return std::ranges::any_of(slices, overlaps) ||
         MayOverlap(slices.data(), PlainBytes(slices.size() * sizeof(void*)), data, layout);
}

}  // namespace tilejit::engine
