// The two kinds of buffer that hold a model's weights for us.
#pragma once

#include <cstdint>

#include "frontends/ggml/backend/tensors.h"

namespace tilejit::ggml::backend {

// Packs each matrix as it is loaded. It does not count as host memory, so another back end gets a
// copy, through ggml_backend_tensor_get, which unpacks.
ggml_backend_buffer_type_t PackedBufferType(ggml_backend_dev_t device);
bool IsPackedBufferType(ggml_backend_buffer_type_t type);

// Host memory in ggml's layout, such as the mapped file. It keeps ggml from repacking the weights.
ggml_backend_buffer_type_t MappedBufferType(ggml_backend_dev_t device);
ggml_backend_buffer_t MapBuffer(ggml_backend_dev_t device, void* memory, size_t bytes);

// The TILEJIT_TENSOR_PACKED flags of the tensor's memory, or 0.
uint64_t PackingOf(Node tensor);
inline int64_t PanelRows(uint64_t packing) { return packing >> 16 & 0xFFFF; }

// Whether a view of a packed weight is packed matrices too.
bool IsWholePanels(Node view);

// The type in which activations meet this weight.
inline DType ActivationType(Node weight) { return weight->type == GGML_TYPE_BF16 ? bf16 : f32; }

// Whether packing or unpacking has ever failed, which ggml gives a buffer no way to report.
bool WeightsAreDamaged();

}  // namespace tilejit::ggml::backend
