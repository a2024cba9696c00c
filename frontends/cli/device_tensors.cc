#include "frontends/cli/device_tensors.h"

#include <utility>

#include "engine/call/layout.h"
#include "ir/support/status.h"

namespace tilejit::cli {

absl::StatusOr<DeviceTensors> DeviceTensors::Allocate(std::shared_ptr<Accelerator> device,
                                                      absl::Span<const engine::Tensor> on_host) {
  DeviceTensors tensors;
  for (engine::Tensor view : on_host) {
    TJ_ASSIGN_OR_RETURN(const engine::TensorLayout layout, engine::LayoutOf("a tensor", view));
    Copy& copy = tensors.copies_.emplace_back(Copy{layout.bytes});
    for (int64_t slice = 0; slice < (view.sliced ? view.shape[0] : 1); ++slice) {
      TJ_ASSIGN_OR_RETURN(tensors.memory_.emplace_back(), device->Allocate(layout.bytes));
      copy.slices.push_back(tensors.memory_.back().get());
    }
    view.data = view.sliced ? copy.slices.data() : copy.slices[0];
    view.device = {engine::Device::kAscend, device->index()};
    tensors.views_.push_back(std::move(view));
  }
  tensors.device_ = std::move(device);
  tensors.on_host_ = on_host;
  return tensors;
}

absl::Status DeviceTensors::Upload(int index) const {
  const engine::Tensor& tensor = on_host_[index];
  const void* const* from =
      tensor.sliced ? static_cast<const void* const*>(tensor.data) : &tensor.data;
  for (void* to : copies_[index].slices) {
    TJ_RETURN_IF_ERROR(device_->Upload(to, *from++, copies_[index].bytes));
  }
  return absl::OkStatus();
}

}  // namespace tilejit::cli
