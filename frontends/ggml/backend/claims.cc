#include "frontends/ggml/backend/claims.h"

#include "frontends/ggml/backend/rules/rules.h"
#include "frontends/ggml/backend/weights.h"

namespace tilejit::ggml::backend {

std::vector<ggml_backend_dev_t> Gpus() {
  std::vector<ggml_backend_dev_t> gpus;
  for (size_t i = 0; i < ggml_backend_dev_count(); ++i) {
    ggml_backend_dev_t device = ggml_backend_dev_get(i);
    const auto type = ggml_backend_dev_type(device);
    if (type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU) {
      gpus.push_back(device);
    }
  }
  return gpus;
}

const char* Claims::WhyNot(Node node) {
  if (const char* why = WhyDeclined(node)) return why;
  if (node->op == GGML_OP_FLASH_ATTN_EXT && IsProbe(node)) {
    return "it may be llama.cpp's probe, which would turn flash attention off";
  }
  // The scheduler offers a GPU only those large batches that would otherwise be the CPU's.
  for (ggml_backend_dev_t gpu : gpus_) {
    if (!ComputesNothing(node) && ggml_backend_dev_offload_op(gpu, node) &&
        ggml_backend_dev_supports_op(gpu, node)) {
      return "a GPU asks for it";
    }
  }
  return nullptr;
}

// A new context first schedules graphs that it never computes, with one query for each sequence. It
// turns flash attention off unless that lands on its layer's own device, which for us is the CPU.
// The first graph with another number of queries is no such probe, nor is any after it.
bool Claims::IsProbe(Node attention) {
  constexpr int64_t kMostSequences = 256;
  const int64_t queries = attention->ne[2] * attention->ne[3];
  if (probed_queries_ == 0) probed_queries_ = std::min(queries, kMostSequences);
  computed_ |= probing_ && queries != probed_queries_;
  return probing_ && !computed_;
}

}  // namespace tilejit::ggml::backend
