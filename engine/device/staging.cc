#include "engine/device/staging.h"

#include <algorithm>
#include <utility>

#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

// Transfers are fastest from such a boundary, and CANN asks for a spare block after each tensor.
int64_t RoomFor(int64_t bytes) { return ir::RoundUp(bytes + 32, 512); }

}  // namespace

int64_t Staging::bytes() const {
  int64_t total = 0;
  for (int i = 0; i < operands_.buffers().size(); ++i) {
    if (!operands_.IsOnHost(i)) continue;
    const Buffer& buffer = operands_.buffers()[i];
    total = ir::SaturatingAdd(
        total, ir::SaturatingMultiply(RoomFor(buffer.bytes), std::max<int64_t>(buffer.slices, 1)));
  }
  return total;
}

absl::Status Staging::Upload(std::byte* memory) {
  buffers_.assign(operands_.buffers().begin(), operands_.buffers().end());
  for (int i = 0; i < buffers_.size(); ++i) {
    if (!operands_.IsOnHost(i)) continue;
    Buffer& buffer = buffers_[i];
    // Points `data` at its copy.
    const auto move = [&](void*& data) {
      const void* original = std::exchange(data, memory);
      memory += RoomFor(buffer.bytes);
      return i < operands_.input_count() ? device_.Upload(data, original, buffer.bytes)
                                         : absl::OkStatus();
    };
    if (buffer.slices == 0) {
      TJ_RETURN_IF_ERROR(move(buffer.data));
      continue;
    }
    void* const* slices = static_cast<void* const*>(buffer.data);
    std::vector<void*>& table = tables_.emplace_back(slices, slices + buffer.slices);
    for (void*& slice : table) TJ_RETURN_IF_ERROR(move(slice));
    buffer.data = table.data();
  }
  return absl::OkStatus();
}

absl::Status Staging::Download() const {
  for (int i = operands_.input_count(); i < buffers_.size(); ++i) {
    const TensorLayout& layout = operands_.layouts()[i];
    if (!operands_.IsOnHost(i) || layout.bytes == 0) continue;
    auto* original = static_cast<std::byte*>(operands_.buffers()[i].data);
    std::vector<std::byte> with_gaps(layout.storage.strided_axes == 0 ? 0 : layout.bytes);
    TJ_RETURN_IF_ERROR(device_.Download(with_gaps.empty() ? original : with_gaps.data(),
                                        buffers_[i].data, layout.bytes));
    if (!with_gaps.empty()) CopyElements(layout, with_gaps.data(), original);
  }
  return absl::OkStatus();
}

}  // namespace tilejit::engine
