#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "backends/backend.h"
#include "engine/call/operands.h"
#include "engine/tensor.h"

namespace tilejit::engine {

// An expert map in a device's memory, which the host must copy in order to check it.
struct DeviceMap {
  using Copy = absl::FunctionRef<absl::Status(std::byte* to, const void* from, int64_t bytes)>;

  int64_t bytes() const { return buffer.bytes * std::max<int64_t>(buffer.slices, 1); }
  // Copies the map to bytes() of host memory, and returns the tensor that lies there.
  absl::StatusOr<Tensor> CopyTo(std::byte* memory, Copy copy) const;

  int input;
  int64_t experts;
  Tensor tensor;
  Buffer buffer;
};

// A call's inputs, with copies in host memory in place of the maps on a device.
struct MapCopies {
  absl::InlinedVector<Tensor, kInlineTensors> inputs;
  std::vector<std::vector<std::byte>> memory;
};

}  // namespace tilejit::engine
