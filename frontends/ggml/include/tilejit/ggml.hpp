// Graphs as custom ops of ggml's CPU back end: on ggml's threads, and on its tensors where they
// lie. Header-only, so it follows whichever ggml the host builds with.
#pragma once

#include <ggml.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tilejit/tilejit.hpp"

namespace tilejit::ggml {
namespace detail {

// The quantized types go by their numbers, since an older ggml has no names for the newer ones.
inline constexpr std::pair<int, DType> kTypes[] = {
    {GGML_TYPE_F32, f32},
    {GGML_TYPE_F16, f16},
    {GGML_TYPE_BF16, bf16},
    {GGML_TYPE_I8, i8},
    {GGML_TYPE_I16, i16},
    {GGML_TYPE_I32, i32},
    {GGML_TYPE_I64, i64},
    // Generated: the quantized types, by ./dev generate.
    {8, q8_0},
    {2, q4_0},
    {12, q4_k},
    {39, mxfp4},
    {43, e4m3},
    {3, q4_1},
    {6, q5_0},
    {7, q5_1},
    {10, q2_k},
    {11, q3_k},
    {13, q5_k},
    {14, q6_k},
    {20, iq4_nl},
    {23, iq4_xs},
    {16, iq2_xxs},
    {17, iq2_xs},
    {22, iq2_s},
    {18, iq3_xxs},
    {21, iq3_s},
    {19, iq1_s},
    {29, iq1_m},
    {34, tq1_0},
    {35, tq2_0},
    {40, nvfp4},
    {41, q1_0},
    {42, q2_0},
    // End of generated lines.
};

// 0, which the library rejects, if it has no such type.
inline DType DTypeOf(const ggml_tensor* tensor) {
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == tensor->type) return ours;
  }
  return DType{};
}

// ggml lists the innermost axis first, and counts strides in bytes.
inline Tensor ViewOf(const ggml_tensor* tensor, int rank) {
  int64_t shape[GGML_MAX_DIMS];
  int64_t strides[GGML_MAX_DIMS];
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t blocks = tensor->nb[axis] / ggml_type_size(tensor->type);
    shape[rank - 1 - axis] = tensor->ne[axis];
    strides[rank - 1 - axis] = axis == 0 ? blocks : blocks * ggml_blck_size(tensor->type);
  }
  const List<int64_t> sizes(shape, rank);
  return Tensor(tensor->data, DTypeOf(tensor), sizes).with_strides(List<int64_t>(strides, rank));
}

inline Status CheckInput(const ggml_tensor* tensor, const std::string& name, int rank) {
  const auto fail = [&](tilejit_status code, const std::string& why) {
    return Status(code, ("'" + name + "' " + why).c_str());
  };
  if (tensor == nullptr) return fail(TILEJIT_BAD_INPUT, "is null; give a tensor");
  if (DTypeOf(tensor) == DType{}) {
    return fail(TILEJIT_REFUSED, std::string("is ") + ggml_type_name(tensor->type) +
                                     ", which tilejit does not read; leave this layer to ggml");
  }
  if (tensor->extra != nullptr) {
    return fail(TILEJIT_REFUSED,
                "is repacked, or on another back end; keep it in a plain CPU buffer");
  }
  if (ggml_n_dims(tensor) > rank) {
    return fail(TILEJIT_BAD_INPUT,
                "has more axes than the graph's " + std::to_string(rank) + "; reshape it");
  }
  return {};
}

// ggml runs a node on all its threads at once, but keeps its own barrier to itself.
class Barrier {
 public:
  void Wait(int threads) {
    const unsigned round = round_.load();
    if (++waiting_ == threads) {
      waiting_ = 0;
      ++round_;
    }
    for (int spins = 1000; round_.load() == round; spins -= spins > 0) {
      if (spins == 0) std::this_thread::yield();
    }
  }

 private:
  std::atomic<int> waiting_ = 0;
  std::atomic<unsigned> round_ = 0;
};

}  // namespace detail

// A graph with one output, as any number of ggml's nodes. It must outlive them. Computations that
// run at once take turns at its nodes.
class Op {
 public:
  Op(const Engine& engine, const Graph& graph, const char* name = nullptr)
      : function_(engine, graph, name), phases_(function_) {
    views_.reserve(GGML_MAX_SRC);
  }

  // Makes a node of the graph's inputs, whose axes are in ggml's order. It compiles the node's
  // code. On failure `node` is null, and ggml's own ops can stand in.
  Status add(ggml_context* context, List<ggml_tensor*> inputs, ggml_tensor** node) {
    *node = nullptr;
    if (!phases_.status().ok()) return phases_.status();
    if (inputs.size() == 0 || inputs.size() >= GGML_MAX_SRC ||
        !function_.input_name(inputs.size() - 1) || function_.input_name(inputs.size())) {
      return {TILEJIT_BAD_INPUT, "give one tensor for each input of the graph, and at most 9"};
    }
    std::array<ggml_tensor*, GGML_MAX_SRC> sources = {};
    for (size_t i = 0; i < inputs.size(); ++i) {
      sources[i] = inputs[i];
      Status usable = detail::CheckInput(inputs[i], function_.input_name(i), RankOf(i));
      if (!usable.ok()) return usable;
    }
    std::vector<Tensor> views;
    View(sources.data(), views);
    TensorType type;
    Status status = function_.infer(views, &type);
    if (status.ok()) status = function_.prepare(views);
    if (!status.ok()) return status;
    const auto* known =
        std::find_if(std::begin(detail::kTypes), std::end(detail::kTypes),
                     [&](const auto& it) { return it.second == DType{type.dtype}; });
    if (known == std::end(detail::kTypes)) {
      return {TILEJIT_REFUSED, "ggml has no type for the graph's output; cast it to i8"};
    }
    int64_t ne[GGML_MAX_DIMS] = {1, 1, 1, 1};
    std::reverse_copy(type.shape, type.shape + type.rank, ne);
    output_rank_ = type.rank;
    *node = ggml_custom_4d(context, static_cast<ggml_type>(known->first), ne[0], ne[1], ne[2],
                           ne[3], sources.data(), static_cast<int>(inputs.size()), &Compute,
                           GGML_N_TASKS_MAX, this);
    return {};
  }

  // A node cannot tell ggml that it failed, as on an id out of range. It fills its output with NaN,
  // or -1, and this gives the first such failure since it was last asked.
  Status take_failure() {
    const std::lock_guard lock(failure_mutex_);
    return std::exchange(failure_, Status());
  }

  const Function& function() const { return function_; }

 private:
  int RankOf(size_t input) const { return tilejit_function_input_rank(function_.handle(), input); }

  void View(ggml_tensor* const* sources, std::vector<Tensor>& views) const {
    views.clear();
    for (size_t i = 0; sources[i]; ++i) views.push_back(detail::ViewOf(sources[i], RankOf(i)));
  }

  Status Begin(const ggml_tensor* node, int threads) {
    for (size_t i = 0; node->src[i]; ++i) {
      // A weight may have been given its buffer since the node was made.
      if (node->src[i]->extra == nullptr) continue;
      return detail::CheckInput(node->src[i], function_.input_name(i), RankOf(i));
    }
    Pool pool;
    pool.threads = threads;
    Context context;
    context.pool = &pool;
    View(node->src, views_);
    return phases_.begin(views_, {detail::ViewOf(node, output_rank_)}, context);
  }

  void WaitForTurn(const ggml_tensor* node, int thread) {
    while (turn_.load() != node) {
      const ggml_tensor* nobody = nullptr;
      if (thread != 0 || !turn_.compare_exchange_weak(nobody, node)) std::this_thread::yield();
    }
  }

  static void Compute(ggml_tensor* node, int thread, int threads, void* user) {
    Op& op = *static_cast<Op*>(user);
    op.WaitForTurn(node, thread);
    Status status;
    if (thread == 0) {
      status = op.Begin(node, threads);
      // With no phase, no barrier would keep the count until every thread has read it.
      op.phase_count_ = std::max(op.phases_.count(), 1);
    }
    op.barrier_.Wait(threads);
    for (int phase = 0, count = op.phase_count_; phase < count; ++phase) {
      op.phases_.run(phase, thread);
      op.barrier_.Wait(threads);
    }
    if (thread != 0) return;
    if (status.ok()) status = op.phases_.end();
    op.turn_ = nullptr;
    if (status.ok()) return;
    std::memset(node->data, 0xFF, ggml_nbytes(node));
    const std::lock_guard lock(op.failure_mutex_);
    if (op.failure_.ok()) op.failure_ = std::move(status);
  }

  Function function_;
  Phases phases_;
  std::vector<Tensor> views_;
  int output_rank_ = 0;
  int phase_count_ = 0;
  detail::Barrier barrier_;
  std::atomic<const ggml_tensor*> turn_ = nullptr;  // The node that is being computed.
  std::mutex failure_mutex_;
  Status failure_;
};

// What llama.cpp builds from three ggml_mul_mat_id: SwiGLU experts, and their weighted sum. In
// ggml's order, its inputs are x [hidden, tokens], ids and weights [k, tokens], and these three.
inline Graph experts_graph(const ggml_tensor* gate, const ggml_tensor* up,
                           const ggml_tensor* down) {
  Graph graph;
  const Value tokens = graph.dynamic("tokens");
  const Value x = graph.input("x", f32, {tokens, gate->ne[0]});
  const Value ids = graph.input("ids", i32, {tokens, "k"});
  const Value weights = graph.input("weights", f32, {tokens, "k"});
  const std::array<Value, 2> dispatched = dispatch(x, ids, gate->ne[2]);
  const Value groups = dispatched[1];
  const auto project = [&](Value rows, const char* name, const ggml_tensor* w) {
    // Op::add refuses a type that we lack, by its name.
    const bool known = detail::DTypeOf(w) != DType{};
    const Value matrices =
        graph.weight(name, known ? detail::DTypeOf(w) : f32, {w->ne[2], w->ne[1], w->ne[0]});
    // Like ggml, quantize the activations for quantized weights.
    return linear(rows, matrices, "groups"_a = groups,
                  "quantize_x"_a = known && ggml_is_quantized(w->type));
  };
  const Value g = project(dispatched[0], "gate", gate);
  const Value u = project(dispatched[0], "up", up);
  graph.output("y", combine(project(silu(g) * u, "down", down), groups, weights));
  return graph;
}

}  // namespace tilejit::ggml
