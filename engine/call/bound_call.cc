#include "engine/call/bound_call.h"

#include <algorithm>
#include <utility>

namespace tilejit::engine {
namespace {

// For so few numbers, a loop beats the memcmp that == would call.
[[gnu::always_inline]] inline bool SameExtents(const Extents& a, const Extents& b) {
  return std::ranges::equal(a, b, [](int64_t x, int64_t y) { return x == y; });
}

bool SameButForData(const Tensor& a, const Tensor& b) {
  // A new field fails to compile here until it is compared.
  const auto& [dtype, shape, data, strides, sliced, device, packing] = a;
  return dtype == b.dtype && SameExtents(shape, b.shape) && SameExtents(strides, b.strides) &&
         sliced == b.sliced && device == b.device && packing == b.packing;
}

}  // namespace

Operands& BoundCall::Restart(const ir::Graph& graph) {
  slot_ = nullptr;
  untimed_repeats = 0;
  execution.reset();
  return operands.emplace(graph);
}

void BoundCall::Remember(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs) {
  tensors_.assign(inputs.begin(), inputs.end());
  tensors_.insert(tensors_.end(), outputs.begin(), outputs.end());
  input_count_ = inputs.size();
  slot_ = choice.pin.get();
  serial_ = slot_->serial();
}

bool BoundCall::Repeat(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs) {
  const absl::Span<const Tensor> known = tensors_;
  if (slot_ == nullptr || !std::ranges::equal(inputs, known.first(input_count_), SameButForData) ||
      !std::ranges::equal(outputs, known.subspan(input_count_), SameButForData)) {
    return false;
  }
  Slot::Pin pin = slot_->TryPin(slot_->hash());
  if (pin == nullptr || pin->serial() != serial_) return false;
  choice.pin = std::move(pin);
  operands->Repoint(inputs, outputs);
  return true;
}

}  // namespace tilejit::engine
