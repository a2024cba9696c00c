#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstddef>

#include "frontends/c/boundary.h"

namespace {

// Later versions of DLPack added these to the same struct.
enum : uint8_t { kDLPackBool = 6, kDLPackE4M3 = 10, kDLPackE8M0 = 14, kDLPackE2M1 = 17 };

struct DLPackType {
  uint8_t code;
  uint8_t bits;
  tilejit_dtype dtype;
};

constexpr DLPackType kDLPackTypes[] = {
    {kDLFloat, 32, TILEJIT_F32},    {kDLFloat, 16, TILEJIT_F16},    {kDLBfloat, 16, TILEJIT_BF16},
    {kDLInt, 8, TILEJIT_I8},        {kDLInt, 16, TILEJIT_I16},      {kDLInt, 32, TILEJIT_I32},
    {kDLInt, 64, TILEJIT_I64},      {kDLUInt, 8, TILEJIT_U8},       {kDLPackBool, 8, TILEJIT_BOOL},
    {kDLPackE4M3, 8, TILEJIT_E4M3}, {kDLPackE8M0, 8, TILEJIT_E8M0}, {kDLPackE2M1, 4, TILEJIT_E2M1},
};

absl::StatusOr<tilejit_tensor> ViewOf(const DLTensor& tensor) {
  // Memory that is pinned for a device is the host's too.
  if (const int kind = tensor.device.device_type;
      kind != kDLCPU && kind != kDLCUDAHost && kind != kDLROCMHost) {
    return tilejit::Refused("the DLPack tensor is on a device of type ", kind,
                            ", but only host memory can be used; copy it to the host");
  }
  const auto [code, bits, lanes] = tensor.dtype;
  const DLPackType* type = std::ranges::find_if(kDLPackTypes, [&](const DLPackType& known) {
    return known.code == tensor.dtype.code && known.bits == tensor.dtype.bits;
  });
  if (type == std::end(kDLPackTypes) || lanes != 1) {
    return tilejit::Refused("tilejit has no type for the DLPack code ", code + 0, " with ",
                            bits + 0, " bits and ", lanes, " lanes; convert the tensor");
  }
  void* first = tensor.data ? static_cast<std::byte*>(tensor.data) + tensor.byte_offset : nullptr;
  return tilejit_tensor{first, type->dtype, tensor.ndim, tensor.shape, tensor.strides};
}

}  // namespace

tilejit_status tilejit_tensor_from_dlpack(const void* dl_tensor, tilejit_tensor* view) {
  return tilejit::c::Report([&] {
    TJ_RETURN_IF_ERROR(tilejit::c::ClearResult("view", view));
    TJ_RETURN_IF_ERROR(tilejit::c::CheckNotNull("dl_tensor", dl_tensor));
    TJ_ASSIGN_OR_RETURN(*view, ViewOf(*static_cast<const DLTensor*>(dl_tensor)));
    return absl::OkStatus();
  });
}
