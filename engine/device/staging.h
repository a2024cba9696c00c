#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"

#include "backends/device.h"
#include "engine/call/operands.h"

namespace tilejit::engine {

// Stands in, on a device, for those of a call's tensors that are in host memory. Kernels never
// touch the originals, so a fault cannot harm them. It refers to the operands and the device.
class Staging {
 public:
  Staging(const Operands& operands, Accelerator& device) : operands_(operands), device_(device) {}

  int64_t bytes() const;
  // Places the copies in bytes() of the device's memory, and fills those of the inputs.
  absl::Status Upload(std::byte* memory);
  // All the call's tensors, as kernels are to see them.
  absl::Span<const Buffer> buffers() const { return buffers_; }
  // Writes the elements of the outputs, and nothing between them.
  absl::Status Download() const;

 private:
  const Operands& operands_;
  Accelerator& device_;
  Buffers buffers_;
  std::vector<std::vector<void*>> tables_;
};

}  // namespace tilejit::engine
