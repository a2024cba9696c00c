// A small decoder, in the ops that llama.cpp spells one with.
#pragma once

#include <numeric>

#include "tests/frontends/ggml/backend_fixture.h"

namespace tilejit::ggml::test {

struct Decoder {
  static constexpr int kHidden = 256, kHeads = 8, kKvHeads = 2, kHead = 32, kInner = 64;
  static constexpr int kExperts = 6, kSlots = 3, kCells = 64;

  ggml_type weights = GGML_TYPE_F32;
  ggml_type cache = GGML_TYPE_F16;
  int layers = 2;
  bool flash = true;
  bool biased = false;   // As gpt-oss: biases on the experts, its gate, and attention sinks.
  bool merged = false;   // The gate and up are one tensor.
  bool adapted = false;  // The experts have a LoRA adapter.

  ggml_tensor* Project(Host& h, const std::string& name, ggml_tensor* x, ggml_tensor* ids,
                       int64_t width) const {
    const int64_t depth = x->ne[0];
    const ggml_type type = depth % ggml_blck_size(weights) == 0 ? weights : GGML_TYPE_Q8_0;
    if (ids == nullptr) return ggml_mul_mat(h.c, h.Weight(name, type, {depth, width}), x);
    ggml_tensor* y = ggml_mul_mat_id(h.c, h.Weight(name, type, {depth, width, kExperts}), x, ids);
    if (adapted) {
      ggml_tensor* a = h.Weight(name + "a", GGML_TYPE_F32, {depth, 4, kExperts});
      ggml_tensor* b = h.Weight(name + "b", GGML_TYPE_F32, {4, width, kExperts});
      ggml_tensor* change = ggml_mul_mat_id(h.c, b, ggml_mul_mat_id(h.c, a, x, ids), ids);
      y = ggml_add(h.c, y, ggml_scale(h.c, change, 0.5));
    }
    if (!biased) return y;
    return ggml_add_id(h.c, y, h.Weight(name + "bias", GGML_TYPE_F32, {width, kExperts}), ids);
  }

  // One row for each slot of each token.
  ggml_tensor* ExpertRows(Host& h, const std::string& name, ggml_tensor* x,
                          ggml_tensor* ids) const {
    x = ggml_reshape_3d(h.c, x, kHidden, 1, x->ne[1]);
    ggml_tensor *gate, *up;
    if (merged) {
      ggml_tensor* both = Project(h, name + "gate_up", x, ids, 2 * kInner);
      const auto half = [&](int start) {
        return ggml_view_3d(h.c, both, kInner, both->ne[1], both->ne[2], both->nb[1], both->nb[2],
                            start * sizeof(float));
      };
      gate = half(0);
      up = half(kInner);
    } else {
      up = Project(h, name + "up", x, ids, kInner);
      gate = Project(h, name + "gate", x, ids, kInner);
    }
    x = biased ? ggml_swiglu_oai(h.c, gate, up, 1.702, 1) : ggml_swiglu_split(h.c, gate, up);
    return Project(h, name + "down", x, ids, kHidden);
  }

  static ggml_tensor* SumOfSlots(Host& h, ggml_tensor* rows) {
    std::vector<ggml_tensor*> slots;
    for (int i = 0; i < rows->ne[1]; ++i) {
      slots.push_back(ggml_view_2d(h.c, rows, kHidden, rows->ne[2], rows->nb[2], i * rows->nb[1]));
      h.Expand(slots.back());
    }
    return std::accumulate(slots.begin() + 1, slots.end(), slots[0],
                           [&](auto sum, auto slot) { return ggml_add(h.c, sum, slot); });
  }

  ggml_tensor* Experts(Host& h, const std::string& name, ggml_tensor* x) const {
    const int64_t tokens = x->ne[1];
    ggml_tensor* router = h.Weight(name + "router", GGML_TYPE_F32, {kHidden, kExperts});
    ggml_tensor* scores = ggml_soft_max(h.c, ggml_mul_mat(h.c, router, x));
    ggml_tensor* ids = ggml_argsort_top_k(h.c, scores, kSlots);
    ggml_tensor* shares =
        ggml_get_rows(h.c, ggml_reshape_3d(h.c, scores, 1, kExperts, tokens), ids);
    shares = ggml_reshape_2d(h.c, shares, kSlots, tokens);
    shares = ggml_div(h.c, shares, ggml_clamp(h.c, ggml_sum_rows(h.c, shares), 6e-5, INFINITY));
    shares = ggml_reshape_3d(h.c, shares, 1, kSlots, tokens);
    h.Expand(shares);
    return SumOfSlots(h, ggml_mul(h.c, ExpertRows(h, name, x, ids), shares));
  }

  static ggml_tensor* Norm(Host& h, const std::string& name, ggml_tensor* x) {
    return ggml_mul(h.c, ggml_rms_norm(h.c, x, 1e-6), h.Weight(name, GGML_TYPE_F32, {x->ne[0]}));
  }

  struct Batch {
    ggml_tensor *positions, *cells, *mask;
  };

  ggml_tensor* Attention(Host& h, const std::string& name, ggml_tensor* x, Batch batch) const {
    const int64_t tokens = x->ne[1], keys = batch.mask->ne[0], width = kKvHeads * kHead;
    const auto heads = [&](const char* which, int count, bool turned) {
      ggml_tensor* y = Project(h, name + which, x, nullptr, count * kHead);
      y = ggml_reshape_3d(h.c, y, kHead, count, tokens);
      if (turned) y = ggml_rope(h.c, Norm(h, name + which + "norm", y), batch.positions, kHead, 2);
      h.Expand(y);
      return y;
    };
    const auto store = [&](const char* which, ggml_tensor* rows) {
      ggml_tensor* all = h.Cache(name + which + "cache", cache, {width, kCells});
      rows = ggml_view_2d(h.c, rows, width, tokens, rows->nb[2], 0);
      h.Expand(ggml_set_rows(h.c, all, rows, batch.cells));
      all =
          ggml_view_3d(h.c, all, kHead, kKvHeads, keys, ggml_row_size(cache, kHead), all->nb[1], 0);
      return ggml_permute(h.c, all, 0, 2, 1, 3);
    };
    ggml_tensor* q = ggml_permute(h.c, heads("q", kHeads, true), 0, 2, 1, 3);
    ggml_tensor* v = heads("v", kKvHeads, false);
    ggml_tensor* k = store("k", heads("k", kKvHeads, true));
    v = store("v", v);
    ggml_tensor* sinks = biased ? h.Weight(name + "sinks", GGML_TYPE_F32, {kHeads}) : nullptr;
    if (flash) {
      x = ggml_flash_attn_ext(h.c, q, k, v, batch.mask, 0.2, 0, 0);
      ggml_flash_attn_ext_add_sinks(x, sinks);
    } else {
      x = ggml_soft_max_ext(h.c, ggml_mul_mat(h.c, k, q), batch.mask, 0.2, 0);
      ggml_soft_max_add_sinks(x, sinks);
      x = ggml_mul_mat(h.c, ggml_cont(h.c, ggml_transpose(h.c, v)), x);
      x = ggml_cont(h.c, ggml_permute(h.c, x, 0, 2, 1, 3));
    }
    return Project(h, name + "out", ggml_reshape_2d(h.c, x, kHidden, tokens), nullptr, kHidden);
  }

  // The step that adds `tokens` to the `past` ones in the cache.
  Host::Build Step(int past, int tokens) const {
    return [=, this](Host& h) {
      const int keys = std::max(past + tokens, 20);
      std::vector<int32_t> positions(tokens);
      std::iota(positions.begin(), positions.end(), past);
      std::vector<ggml_fp16_t> mask;
      for (int i = 0; i < tokens * keys; ++i) {
        mask.push_back(ggml_fp32_to_fp16(i % keys <= past + i / keys ? 0 : -INFINITY));
      }
      const Batch batch = {h.Input(GGML_TYPE_I32, {tokens}, positions),
                           h.Input(GGML_TYPE_I64, {tokens},
                                   std::vector<int64_t>(positions.begin(), positions.end())),
                           h.Input(GGML_TYPE_F16, {keys, tokens}, mask)};
      ggml_tensor* x = h.Input({kHidden, tokens});
      for (int layer = 0; layer < layers; ++layer) {
        const std::string name = std::to_string(layer);
        ggml_tensor* normed = Norm(h, name + "before", x);
        // llama.cpp pins these to the CPU, which the scheduler overrules if the buffers are alike.
        ggml_backend_sched_set_tensor_backend(h.scheduler.get(), normed->src[0],
                                              h.backends.back().get());
        x = ggml_add(h.c, Attention(h, name, normed, batch), x);
        h.Expand(x);
        x = ggml_add(h.c, Experts(h, name, Norm(h, name + "after", x)), x);
      }
      return x;
    };
  }
};

}  // namespace tilejit::ggml::test
