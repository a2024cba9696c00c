// Questions about ggml's tensors.
#pragma once

#include <ggml-backend.h>
#include <ggml.h>

#include <bit>
#include <cstddef>

#include "tilejit/ggml.hpp"

namespace tilejit::ggml::backend {

using Node = const ggml_tensor*;
using detail::DTypeOf;

// The tensor that owns the memory.
inline Node RootOf(Node tensor) { return tensor->view_src ? tensor->view_src : tensor; }
inline size_t OffsetInRoot(Node tensor) { return tensor->view_src ? tensor->view_offs : 0; }

inline bool ComputesNothing(Node node) {
  return node->op == GGML_OP_NONE || node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE ||
         node->op == GGML_OP_PERMUTE || node->op == GGML_OP_TRANSPOSE;
}

// Whether an op's result goes to another tensor's memory, such as a cache.
inline bool WritesInPlace(Node node) { return node->view_src != nullptr; }

inline bool HasUsage(Node tensor, ggml_backend_buffer_usage usage) {
  ggml_backend_buffer_t buffer = RootOf(tensor)->buffer;
  return buffer && ggml_backend_buffer_get_usage(buffer) == usage;
}

inline bool IsWeight(Node tensor) { return HasUsage(tensor, GGML_BACKEND_BUFFER_USAGE_WEIGHTS); }

// Whether the host may read a result afterwards. The graph allocator reuses the memory of all but
// outputs; a tensor that the host has placed itself keeps its own.
inline bool OutlivesGraph(Node node) {
  return (node->flags & GGML_TENSOR_FLAG_OUTPUT) ||
         !HasUsage(node, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
}

inline bool IsFloat(Node tensor) {
  return tensor->type == GGML_TYPE_F32 || tensor->type == GGML_TYPE_F16 ||
         tensor->type == GGML_TYPE_BF16;
}

inline bool IsQuantized(Node tensor) {
  return ggml_is_quantized(tensor->type) || DTypeOf(tensor) == e4m3;
}

inline float FloatParam(Node node, int index) {
  return std::bit_cast<float>(node->op_params[index]);
}

}  // namespace tilejit::ggml::backend
