// ggml, with the ops that llama.cpp uses for each layer. The variant "packed" puts the weights in
// its repacking buffer, if that takes their type on this processor. entrants.py describes the
// variants of attention.
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpp.h"
#include "ggml-cpu.h"

#include "benchmarks/native/contender.h"

namespace bench {
namespace {

ggml_context_ptr NewContext() {
  const size_t bytes = 1024 * ggml_tensor_overhead() + ggml_graph_overhead();
  return ggml_context_ptr(ggml_init({.mem_size = bytes, .no_alloc = true}));
}

ggml_type TypeOf(const Array& array) {
  if (array.Is("i8")) return GGML_TYPE_Q8_0;  // See WriteAsQ8.
  for (int id = 0; id < GGML_TYPE_COUNT; ++id) {
    const auto type = static_cast<ggml_type>(id);
    if (strcasecmp(ggml_type_name(type), array.type) == 0) return type;
  }
  throw std::runtime_error(std::string("ggml has no type ") + array.type);
}

ggml_tensor* NewTensor(ggml_context* context, const Array& array) {
  return ggml_new_tensor_3d(context, TypeOf(array), array.columns(), array.rows(),
                            array.matrices());
}

ggml_backend_buffer_type_t RepackingBufferType() {
  ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
  const auto extras = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts"));
  for (auto* type = extras(ggml_backend_reg_dev_get(cpu, 0)); *type; ++type) {
    if (ggml_backend_buft_name(*type) == std::string_view("CPU_REPACK")) return *type;
  }
  throw std::runtime_error("this ggml has no repacking buffer");
}

// ggml has no W8A8, but Q8_0 holds the same weights: each block repeats its row's scale.
void WriteAsQ8(const Array& codes, const Array& scales, int64_t copy, ggml_tensor* to) {
  struct Block {
    ggml_fp16_t scale;
    int8_t codes[32];
  };
  Block* block = static_cast<Block*>(to->data);
  for (int64_t row = 0; row < codes.rows(); ++row) {
    const ggml_fp16_t scale = ggml_fp32_to_fp16(scales.Copy(copy)[row]);
    for (int64_t k = 0; k < codes.columns(); k += 32, ++block) {
      block->scale = scale;
      std::copy_n(codes.Row<int8_t>(row, copy) + k, 32, block->codes);
    }
  }
}

// A weight's copies. The graph holds `current`, which each run makes one of them.
struct Weight {
  ggml_context_ptr context = NewContext();
  ggml_backend_buffer_ptr buffer;
  std::vector<ggml_tensor*> copies;
  ggml_tensor* current;

  Weight(const Layer& layer, const std::string& name) {
    const Array& array = layer.weights[name];
    for (int64_t i = 0; i < array.copies; ++i) copies.push_back(NewTensor(context.get(), array));
    const bool packed = layer.variant == "packed";
    if (packed || array.Is("i8")) {
      buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(
          context.get(), packed ? RepackingBufferType() : ggml_backend_cpu_buffer_type()));
    }
    for (int64_t i = 0; i < array.copies; ++i) {
      if (packed) {
        if (!copies[i]->extra) throw Declined();
        ggml_backend_tensor_set(copies[i], array.Copy(i), 0, array.copy_bytes);
      } else if (array.Is("i8")) {
        WriteAsQ8(array, layer.weights[name + "_scale"], i, copies[i]);
      } else {
        copies[i]->data = array.Copy(i);
      }
    }
    current = NewTensor(context.get(), array);
    Select(0);
  }

  void Select(int64_t copy) const {
    current->data = copies[copy]->data;
    current->buffer = copies[copy]->buffer;
    current->extra = copies[copy]->extra;
  }
};

void CheckBuild() {
  bool as_asked = ggml_cpu_has_llamafile();
#ifdef __x86_64__
  const auto allowed = [](bool host_has) { return host_has && !kHeldToAvx2; };
  as_asked &= ggml_cpu_has_avx2() == (__builtin_cpu_supports("avx2") != 0) &&
              ggml_cpu_has_avx512() == allowed(__builtin_cpu_supports("avx512f")) &&
              ggml_cpu_has_avx512_vnni() == allowed(__builtin_cpu_supports("avx512vnni")) &&
              ggml_cpu_has_avx512_bf16() == allowed(__builtin_cpu_supports("avx512bf16"));
#endif
  if (!as_asked) throw std::runtime_error("this ggml was built for another processor; delete it");
}

class Ggml final : public Contender {
 public:
  explicit Ggml(const Layer& layer) : layer_(layer) {
    ggml_log_set(
        [](ggml_log_level level, const char* text, void*) {
          if (level >= GGML_LOG_LEVEL_WARN) std::fputs(text, stderr);
        },
        nullptr);
    ggml_cpu_init();
    CheckBuild();
    for (const char* name : {"gate", "up", "down"}) {
      if (layer.weights.Find(name)) weights_.try_emplace(name, layer, name);
    }
  }

  void Prepare(const Arrays& batch, int threads) override {
    context_ = NewContext();
    caches_.clear();
    ggml_tensor* const y = Build(context_.get(), batch);
    y->data = batch["y"].data;
    graph_ = ggml_new_graph(context_.get());
    ggml_build_forward_expand(graph_, y);
    allocator_.reset(ggml_gallocr_new(ggml_backend_cpu_buffer_type()));
    if (!ggml_gallocr_alloc_graph(allocator_.get(), graph_)) throw std::bad_alloc();
    // So that no run pays for the first touch of a page.
    for (int i = 0; i < ggml_graph_n_nodes(graph_); ++i) {
      const ggml_tensor* const node = ggml_graph_node(graph_, i);
      if (!node->view_src) std::fill_n(static_cast<char*>(node->data), ggml_nbytes(node), 0);
    }
    ggml_threadpool_params parameters = ggml_threadpool_params_default(threads);
    pool_.reset(ggml_threadpool_new(&parameters));
    plan_ = ggml_graph_plan(graph_, threads, pool_.get());
    work_.assign(plan_.work_size, 0);
    plan_.work_data = work_.data();
  }

  void Run(int64_t copy) override {
    for (const auto& [name, weight] : weights_) weight.Select(copy);
    for (const auto& [tensor, array] : caches_) tensor->data = array.Copy(copy);
    if (ggml_graph_compute(graph_, &plan_) != GGML_STATUS_SUCCESS) {
      throw std::runtime_error("ggml could not compute the graph");
    }
  }

 private:
  static ggml_tensor* View(ggml_context* c, const Array& array) {
    ggml_tensor* const tensor = NewTensor(c, array);
    tensor->data = array.data;
    return tensor;
  }

  ggml_tensor* Build(ggml_context* c, const Arrays& batch) {
    if (layer_.op == Op::kAttention) return BuildAttention(c, batch);
    ggml_tensor* const x = View(c, batch["x"]);
    if (layer_.op == Op::kExperts) return BuildExperts(c, x, batch);
    if (layer_.op == Op::kSoftmax) return ggml_soft_max(c, x);
    if (layer_.op == Op::kLinear) {
      ggml_tensor* const matmul = ggml_mul_mat(c, weights_.at("up").current, x);
      return ggml_gelu(c, ggml_add(c, matmul, View(c, layer_.weights["up_bias"])));
    }
    ggml_tensor* const sum = ggml_add(c, x, View(c, batch["residual"]));
    sum->data = batch["sum"].data;
    return ggml_mul(c, ggml_rms_norm(c, sum, 1e-6f), View(c, layer_.weights["gamma"]));
  }

  ggml_tensor* BuildExperts(ggml_context* c, ggml_tensor* x, const Arrays& batch) const {
    const int64_t hidden = x->ne[0], tokens = x->ne[1], top_k = batch["ids"].columns();
    ggml_tensor* const ids = View(c, batch["ids"]);
    const auto project = [&](const std::string& name, ggml_tensor* in) {
      ggml_tensor* const out = ggml_mul_mat_id(c, weights_.at(name).current, in, ids);
      const Array* const bias = layer_.weights.Find(name + "_bias");
      return bias ? ggml_add_id(c, out, View(c, *bias), ids) : out;
    };
    ggml_tensor* const rows = ggml_reshape_3d(c, x, hidden, 1, tokens);
    ggml_tensor* const g = project("gate", rows);
    ggml_tensor* const u = project("up", rows);
    ggml_tensor* const h = layer_.weights.Find("up_bias") ? ggml_swiglu_oai(c, g, u, 1.702f, 7)
                                                          : ggml_swiglu_split(c, g, u);
    ggml_tensor* const shares = ggml_reshape_3d(c, View(c, batch["weights"]), 1, top_k, tokens);
    ggml_tensor* const out = ggml_mul(c, project("down", h), shares);
    const auto slot = [&](int64_t i) {
      return ggml_view_2d(c, out, hidden, tokens, out->nb[2], i * out->nb[1]);
    };
    ggml_tensor* y = slot(0);
    for (int64_t i = 1; i < top_k; ++i) y = ggml_add(c, y, slot(i));
    return y;
  }

  ggml_tensor* BuildAttention(ggml_context* c, const Arrays& batch) {
    const auto cache = [&](const Array& array) {
      ggml_tensor* const tensor = caches_.emplace_back(View(c, array), array).first;
      return layer_.Has("widened") ? ggml_cast(c, tensor, GGML_TYPE_F32) : tensor;
    };
    ggml_tensor* const q = View(c, batch["q"]);
    ggml_tensor* const k = cache(batch["k"]);
    ggml_tensor* const v = cache(batch["v"]);
    const int64_t dim = q->ne[0], queries = q->ne[1], heads = q->ne[2], kv_heads = k->ne[2];
    const auto attend = [&](ggml_tensor* rows, ggml_tensor* mask) {
      return ggml_flash_attn_ext(c, rows, k, v, mask, 1 / std::sqrt(float(dim)), 0, 0);
    };
    if (!layer_.Has("grouped")) return attend(q, queries > 1 ? CausalMask(c, queries) : nullptr);
    ggml_tensor* const y = attend(ggml_reshape_3d(c, q, dim, heads / kv_heads, kv_heads), nullptr);
    return ggml_cont(c, ggml_permute(c, y, 0, 2, 1, 3));
  }

  ggml_tensor* CausalMask(ggml_context* c, int64_t tokens) {
    mask_.assign(tokens * tokens, ggml_fp32_to_fp16(-INFINITY));
    for (int64_t row = 0; row < tokens; ++row) std::fill_n(&mask_[row * tokens], row + 1, 0);
    ggml_tensor* const mask = ggml_new_tensor_2d(c, GGML_TYPE_F16, tokens, tokens);
    mask->data = mask_.data();
    return mask;
  }

  const Layer layer_;
  std::map<std::string, Weight> weights_;
  std::vector<std::pair<ggml_tensor*, Array>> caches_;  // Each run points them at one copy.
  std::vector<ggml_fp16_t> mask_;
  ggml_context_ptr context_;
  ggml_gallocr_ptr allocator_;
  std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> pool_{nullptr, ggml_threadpool_free};
  ggml_cgraph* graph_ = nullptr;
  ggml_cplan plan_{};
  std::vector<uint8_t> work_;
};

}  // namespace

std::unique_ptr<Contender> MakeContender(const Layer& layer) {
  return std::make_unique<Ggml>(layer);
}

std::string Version() { return ggml_version(); }

}  // namespace bench
