#include "engine/device/device_map.h"

#include "ir/support/status.h"

namespace tilejit::engine {

absl::StatusOr<Tensor> DeviceMap::CopyTo(std::byte* memory, Copy copy) const {
  Tensor on_host{tensor.dtype, tensor.shape, memory, tensor.strides};
  if (!tensor.sliced) {
    TJ_RETURN_IF_ERROR(copy(memory, buffer.data, buffer.bytes));
    return on_host;
  }
  for (int64_t row = 0; row < buffer.slices; ++row) {
    const void* slice = static_cast<const void* const*>(buffer.data)[row];
    TJ_RETURN_IF_ERROR(copy(memory + row * buffer.bytes, slice, buffer.bytes));
  }
  on_host.strides = {buffer.bytes / ir::ByteSize(tensor.dtype),
                     tensor.strides.empty() ? 1 : tensor.strides[1]};
  return on_host;
}

}  // namespace tilejit::engine
