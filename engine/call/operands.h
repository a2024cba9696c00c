#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "backends/backend.h"
#include "engine/call/dims.h"
#include "engine/call/layout.h"
#include "engine/tensor.h"
#include "ir/graph/graph.h"

namespace tilejit::engine {

// A call keeps its lists on the stack, up to this many tensors.
inline constexpr int kInlineTensors = 32;

using Buffers = absl::InlinedVector<Buffer, kInlineTensors>;

absl::Status CheckInputCount(const ir::Graph& graph, size_t given);
absl::Status CheckOutputCount(const ir::Graph& graph, size_t given);

// The tensors of one call, and the checks on them. It refers to the graph and the tensors.
class Operands {
 public:
  explicit Operands(const ir::Graph& graph) : graph_(graph), dims_(graph) {}

  // These check the count, types, shapes, strides and devices, and read no data. BindInputs comes
  // first. Without BindOutputs, the outputs are taken to be dense.
  absl::Status BindInputs(absl::Span<const Tensor> inputs);
  absl::Status BindOutputs(absl::Span<const Tensor> outputs);

  // Checks the bound outputs against what the graph computes.
  absl::Status CheckOutputs(const ir::PrimitiveGraph& graph,
                            absl::Span<const int64_t> symbols) const;
  // Checks that there is data wherever there are elements, and that nothing that the call writes
  // overlaps anything else, unless it is an input's very elements.
  absl::Status CheckMemory(absl::Span<const std::byte> workspace);
  // Checks that the graph permits each such alias that CheckMemory has found.
  absl::Status CheckAliases(const ir::PrimitiveGraph& graph) const;

  // The device that holds the tensors, if any is on one.
  absl::Status CheckAlignment() const;
  // Refuses a tensor that is on a device. `who` cannot reach it.
  absl::Status CheckOnHost(absl::string_view who) const;

  // Takes these tensors in place of all the bound ones, which they match in all but their data.
  void Repoint(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs);

  const Dims& dims() const { return dims_; }
  // Inputs, then the bound outputs.
  absl::Span<const TensorLayout> layouts() const { return layouts_; }
  absl::Span<const Buffer> buffers() const { return buffers_; }
  int input_count() const { return inputs_.size(); }
  bool IsOnHost(int index) const { return tensor(index).device.kind == Device::kHost; }
  bool any_on_host() const { return any_on_host_; }
  // The one that holds all the tensors that are not in host memory.
  std::optional<int> device() const { return device_; }

 private:
  const Tensor& tensor(int index) const;
  absl::string_view name(int index) const;
  absl::Status AddLayouts(int count);
  absl::Status CheckData(int index) const;
  absl::Status CheckWritable(int index);
  bool IsSameMemory(int input, int output) const;
  // Settles most pairs by their ends alone, which shows in a small call.
  bool LiesApart(int index, const void* data, int64_t bytes) const;
  bool Touches(int index, const void* data, const TensorLayout& layout) const;

  const ir::Graph& graph_;
  Dims dims_;
  absl::Span<const Tensor> inputs_;
  absl::Span<const Tensor> outputs_;
  absl::InlinedVector<TensorLayout, kInlineTensors> layouts_;
  Buffers buffers_;
  absl::InlinedVector<ir::Alias, kInlineTensors> aliases_;
  bool any_on_host_ = false;
  std::optional<int> device_;
};

}  // namespace tilejit::engine
