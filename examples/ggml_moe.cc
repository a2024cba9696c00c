// A mixture-of-experts layer as one custom op of ggml, on ggml's threads and its quantized tensors.
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <cstdio>
#include <tilejit/ggml.hpp>
#include <vector>

int main() {
  constexpr int kExperts = 8, kHidden = 512, kInner = 256, kSlots = 2, kTokens = 3, kThreads = 2;
  const ggml_context_ptr context(ggml_init({.mem_size = 16 << 20}));
  ggml_context* const c = context.get();

  // These stand in for a model's tensors. With their values, each y is about silu(1) = 0.73.
  const auto experts_of = [&](ggml_type type, int columns, int rows) {
    ggml_tensor* const w = ggml_new_tensor_3d(c, type, columns, rows, kExperts);
    const std::vector<float> values(ggml_nelements(w), 1.0f / columns);
    ggml_quantize_chunk(type, values.data(), w->data, 0, ggml_nrows(w), columns, nullptr);
    return w;
  };
  ggml_tensor* const gate = experts_of(GGML_TYPE_Q4_0, kHidden, kInner);
  ggml_tensor* const up = experts_of(GGML_TYPE_Q4_0, kHidden, kInner);
  ggml_tensor* const down = experts_of(GGML_TYPE_Q8_0, kInner, kHidden);
  ggml_tensor* const x = ggml_set_f32(ggml_new_tensor_2d(c, GGML_TYPE_F32, kHidden, kTokens), 1);
  ggml_tensor* const weights =
      ggml_set_f32(ggml_new_tensor_2d(c, GGML_TYPE_F32, kSlots, kTokens), 1.0f / kSlots);
  ggml_tensor* const ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, kSlots, kTokens);
  for (int i = 0; i < kSlots * kTokens; ++i) ggml_set_i32_1d(ids, i, i % kExperts);

  const tilejit::Engine engine({.fallback = false});
  tilejit::ggml::Op experts(engine, tilejit::ggml::experts_graph(gate, up, down));
  ggml_tensor* y = nullptr;
  tilejit::Status status = experts.add(c, {x, ids, weights, gate, up, down}, &y);
  if (status.ok()) {
    ggml_cgraph* const graph = ggml_new_graph(c);
    ggml_build_forward_expand(graph, y);
    ggml_graph_compute_with_ctx(c, graph, kThreads);
    status = experts.take_failure();
  }
  if (!status.ok()) {
    std::fprintf(stderr, "%s\n", status.message());
    return 1;
  }
  std::printf("y = %.2f\n", ggml_get_f32_1d(y, 0));
}
