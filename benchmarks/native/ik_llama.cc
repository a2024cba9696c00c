// ik_llama.cpp's expert layer, with the fused ops that its models use. The variant "packed" is its
// flag -rtr, which interleaves rows, and "merged" is -muge, which joins each expert's gate and up.
#include <strings.h>

#include <algorithm>
#include <map>

#include "ggml.h"

#include "benchmarks/native/contender.h"

// Its library exports these, but its public headers do not declare them.
extern "C" {
bool iqk_has_fancy_simd();
void iqk_repack_tensor(ggml_tensor* tensor);
}

namespace bench {
namespace {

using Context = std::unique_ptr<ggml_context, decltype(&ggml_free)>;

Context NewContext() {
  const size_t bytes = 1024 * ggml_tensor_overhead() + ggml_graph_overhead();
  return {ggml_init({.mem_size = bytes, .no_alloc = true}), ggml_free};
}

ggml_type TypeOf(const Array& array) {
  for (int id = 0; id < GGML_TYPE_COUNT; ++id) {
    const auto type = static_cast<ggml_type>(id);
    const char* const name = ggml_type_name(type);
    if (name && strcasecmp(name, array.type) == 0) return type;
  }
  throw Declined();
}

ggml_tensor* View(ggml_context* context, const Array& array) {
  ggml_tensor* const tensor =
      ggml_new_tensor_3d(context, TypeOf(array), array.columns(), array.rows(), array.matrices());
  tensor->data = array.data;
  return tensor;
}

// A tensor with several copies. It has the rows of each of `parts` in turn, for each expert.
class Weight {
 public:
  Weight(ggml_context* context, const std::vector<Array>& parts, bool packs) : array_(parts[0]) {
    if (parts.size() > 1 || packs) Join(parts);
    tensor_ = View(context, array_);
    const ggml_type stored = tensor_->type;
    for (int64_t copy = 0; packs && copy < array_.copies; ++copy) {
      Select(copy);
      tensor_->type = stored;
      iqk_repack_tensor(tensor_);
      if (tensor_->type == stored) throw Declined();
    }
  }

  ggml_tensor* tensor() const { return tensor_; }
  void Select(int64_t copy) const { tensor_->data = array_.Copy(copy); }

 private:
  void Join(const std::vector<Array>& parts) {
    const int64_t experts = array_.shape[0], expert_bytes = array_.copy_bytes / experts;
    array_.shape[1] *= std::ssize(parts);
    array_.copy_bytes *= std::ssize(parts);
    memory_.resize(array_.copies * array_.copy_bytes / sizeof(CacheLine) + 1);
    std::byte* to = array_.data = memory_[0].bytes;
    for (int64_t expert = 0; expert < array_.copies * experts; ++expert) {
      for (const Array& part : parts)
        to = std::copy_n(part.data + expert * expert_bytes, expert_bytes, to);
    }
  }

  Array array_;
  std::vector<CacheLine> memory_;
  ggml_tensor* tensor_;
};

void CheckBuild() {
#ifdef __x86_64__
  if (iqk_has_fancy_simd() != (__builtin_cpu_supports("avx512vnni") && !kHeldToAvx2)) {
    throw std::runtime_error("this ik_llama.cpp was built for another instruction set");
  }
#endif
}

class IkLlama final : public Contender {
 public:
  explicit IkLlama(const Layer& layer) {
    CheckBuild();
    for (const std::string suffix : {"", "_bias"}) {
      if (!layer.weights.Find("up" + suffix)) continue;
      const auto add = [&](const std::string& name, const std::vector<std::string>& parts) {
        std::vector<Array> arrays;
        for (const std::string& part : parts) arrays.push_back(layer.weights[part + suffix]);
        weights_.try_emplace(name + suffix, weight_context_.get(), arrays,
                             suffix.empty() && layer.Has("packed"));
      };
      add("down", {"down"});
      if (layer.Has("merged")) {
        add("up", {"gate", "up"});
      } else {
        add("gate", {"gate"});
        add("up", {"up"});
      }
    }
  }

  void Prepare(const Arrays& batch, int threads) override {
    context_ = NewContext();
    ggml_tensor* const y = Build(context_.get(), batch);
    y->data = batch["y"].data;
    graph_ = ggml_new_graph(context_.get());
    ggml_build_forward_expand(graph_, y);
    results_.clear();
    for (ggml_tensor* node : std::span(graph_->nodes, graph_->n_nodes)) {
      if (node->data) continue;
      node->data = results_.emplace_back(ggml_nbytes(node) / sizeof(CacheLine) + 1).data();
    }
    plan_ = ggml_graph_plan(graph_, threads);
    work_.assign(plan_.work_size / sizeof(CacheLine) + 1, {});
    plan_.work_data = reinterpret_cast<uint8_t*>(work_.data());
  }

  void Run(int64_t copy) override {
    for (const auto& [name, weight] : weights_) weight.Select(copy);
    if (ggml_graph_compute(graph_, &plan_) != GGML_STATUS_SUCCESS) {
      throw std::runtime_error("ik_llama.cpp could not compute the graph");
    }
  }

 private:
  ggml_tensor* Find(const std::string& name) const {
    return weights_.contains(name) ? weights_.at(name).tensor() : nullptr;
  }

  ggml_tensor* Build(ggml_context* c, const Arrays& batch) const {
    const int64_t tokens = batch["x"].rows(), top_k = batch["ids"].columns();
    ggml_tensor* const ids = View(c, batch["ids"]);
    ggml_tensor* const x = ggml_reshape_3d(c, View(c, batch["x"]), batch["x"].columns(), 1, tokens);
    ggml_tensor* const h = ggml_moe_up_gate_ext(
        c, Find("up"), Find("gate"), x, ids, Find("up_bias"), Find("gate_bias"),
        Find("up_bias") ? GGML_UNARY_OP_SWIGLU_OAI : GGML_UNARY_OP_SILU);
    ggml_tensor* out = ggml_mul_mat_id(c, Find("down"), h, ids);
    if (Find("down_bias")) out = ggml_add_id(c, out, Find("down_bias"), ids);
    return ggml_mul_multi_add(c, out,
                              ggml_reshape_3d(c, View(c, batch["weights"]), 1, top_k, tokens));
  }

  const Context weight_context_ = NewContext();
  std::map<std::string, Weight> weights_;
  Context context_ = NewContext();
  std::vector<std::vector<CacheLine>> results_;
  ggml_cgraph* graph_ = nullptr;
  ggml_cplan plan_{};
  std::vector<CacheLine> work_;
};

}  // namespace

std::unique_ptr<Contender> MakeContender(const Layer& layer) {
  return std::make_unique<IkLlama>(layer);
}

std::string Version() { return iqk_has_fancy_simd() ? "with AVX-512" : "without AVX-512"; }

}  // namespace bench
