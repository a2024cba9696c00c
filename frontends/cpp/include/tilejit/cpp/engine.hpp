#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <new>

#include "tilejit/cpp/graph.hpp"
#include "tilejit/cpp/status.hpp"
#include "tilejit/cpp/tensor.hpp"
#include "tilejit/tilejit.h"

namespace tilejit {

// See tilejit_options.
struct Options {
  const char* target = "cpu";
  bool fallback = true;
  int threads = 0;
  bool disk_cache = true;
  const char* cache_dir = nullptr;
  int cores = 0;
  const char* cpu_isa = nullptr;
  bool batch_invariant = false;
  tilejit_log_callback log = nullptr;
  void* log_user = nullptr;
};

namespace detail {

// A struct of the C interface that starts out zeroed, with its size set.
template <typename Struct>
struct Sized : Struct {
  Sized() : Struct() { this->struct_size = sizeof(Struct); }
};

// Tensors as the C interface takes them. Those of any usual graph need no heap.
class Views {
 public:
  explicit Views(List<Tensor> tensors) {
    if (tensors.size() > std::size(few_)) {
      many_.reset(new (std::nothrow) tilejit_tensor[tensors.size()]);
      if (!many_) status = Status(TILEJIT_OUT_OF_MEMORY, "out of memory");
    }
    for (size_t i = 0; status.ok() && i < tensors.size(); ++i) {
      data()[i] = tensors[i].view();
      if (!tensors[i].has_stride_per_axis()) {
        status = Status(TILEJIT_BAD_INPUT, "with_strides takes one stride for each axis");
      }
    }
  }

  tilejit_tensor* data() { return many_ ? many_.get() : few_; }

  Status status;

 private:
  tilejit_tensor few_[32];
  std::unique_ptr<tilejit_tensor[]> many_;
};

}  // namespace detail

using Pool = detail::Sized<tilejit_pool>;
using Context = detail::Sized<tilejit_context>;
using Counters = detail::Sized<tilejit_counters>;
using TensorType = tilejit_tensor_type;

// A target, with the threads, workspaces and kernels that its functions share.
class Engine : public detail::Owner<tilejit_engine, tilejit_engine_destroy> {
 public:
  explicit Engine(const Options& options = {})
      : Owner([&](tilejit_engine** engine) { return Create(options, engine); }) {}

  // See tilejit_engine_wait.
  Status wait(const Context& context = {}) const { return Use(tilejit_engine_wait, &context); }

 private:
  static Status Create(const Options& options, tilejit_engine** engine) {
    detail::Sized<tilejit_options> sized;
    if (!options.fallback) sized.flags |= TILEJIT_ENGINE_NO_FALLBACK;
    if (!options.disk_cache) sized.flags |= TILEJIT_ENGINE_NO_DISK_CACHE;
    if (options.batch_invariant) sized.flags |= TILEJIT_ENGINE_BATCH_INVARIANT;
    sized.target = options.target;
    sized.cache_dir = options.cache_dir;
    sized.cpu_isa = options.cpu_isa;
    sized.threads = options.threads;
    sized.cores = options.cores;
    sized.log = options.log;
    sized.log_user = options.log_user;
    return Status(tilejit_engine_create(&sized, engine));
  }
};

// A graph that can be called, from many threads at once. It may outlive its engine and its graph.
// The methods are those of tilejit_function.
class Function : public detail::Owner<tilejit_function, tilejit_function_destroy> {
 public:
  Function(const Engine& engine, const Graph& graph)
      : Owner([&](tilejit_function** function) {
          if (!engine.status().ok()) return engine.status();
          if (graph.handle() == nullptr) return graph.status();
          return Status(tilejit_function_create(engine.handle(), graph.handle(), function));
        }) {}

  Status operator()(List<Tensor> inputs, List<Tensor> outputs, const Context& context = {}) const {
    return UseTensors(tilejit_function_call, inputs, outputs, &context);
  }

  Status prepare(List<Tensor> inputs, List<Tensor> outputs = {}, const Context& context = {},
                 size_t* workspace_bytes = nullptr) const {
    return UseTensors(tilejit_function_prepare, inputs, outputs, &context, workspace_bytes);
  }

  // `outputs` has room for one type for each output.
  Status infer(List<Tensor> inputs, TensorType* outputs, size_t output_count = 1) const {
    detail::Views views(inputs);
    if (!views.status.ok()) return views.status;
    return Use(tilejit_function_infer, views.data(), inputs.size(), outputs, output_count);
  }

  const char* input_name(size_t index) const {
    return tilejit_function_input_name(handle(), index);
  }
  const char* output_name(size_t index) const {
    return tilejit_function_output_name(handle(), index);
  }

  Counters counters() const {
    Counters counters;
    counters.target = counters.fallback_reason = "";
    tilejit_function_counters(handle(), &counters);
    return counters;
  }

 private:
  template <typename Call, typename... Rest>
  Status UseTensors(Call call, List<Tensor> inputs, List<Tensor> outputs, Rest... rest) const {
    detail::Views in(inputs);
    detail::Views out(outputs);
    if (!in.status.ok()) return in.status;
    if (!out.status.ok()) return out.status;
    return Use(call, in.data(), inputs.size(), out.data(), outputs.size(), rest...);
  }
};

}  // namespace tilejit
