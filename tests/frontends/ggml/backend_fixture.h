// Runs one graph twice through ggml's scheduler, as llama.cpp would: on the CPU alone, and with the
// plug-in ahead of it.
#pragma once

#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <map>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "gmock/gmock.h"

#include "tests/support/temp_folder.h"
#include "tilejit/tilejit.h"

namespace tilejit::ggml::test {

inline ggml_backend_reg_t PlugIn() {
  static const tilejit::test::TempFolder cache;
  static ggml_backend_reg_t registry = [] {
    setenv("TILEJIT_CACHE_DIR", cache.path().c_str(), /*replace=*/1);
    return ggml_backend_load(TILEJIT_PLUG_IN);
  }();
  return registry;
}

inline ggml_backend_dev_t OurDevice() { return ggml_backend_reg_dev_get(PlugIn(), 0); }

template <typename Function>
Function* Lookup(ggml_backend_t backend, const char* name) {
  ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(backend));
  return reinterpret_cast<Function*>(ggml_backend_reg_get_proc_address(registry, name));
}

// The sum of a metric over the plug-in's functions, or those whose lines hold `part`.
inline double Metric(const std::string& name, const std::string& part = "") {
  void* engine = ggml_backend_reg_get_proc_address(PlugIn(), "ggml_backend_tilejit_engine");
  char* text = nullptr;
  EXPECT_EQ(tilejit_engine_metrics(reinterpret_cast<tilejit_engine* (*)()>(engine)(), &text), 0);
  std::istringstream lines(text);
  tilejit_text_destroy(text);
  double sum = 0;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(name + "{") || line.find(part) == std::string::npos) continue;
    sum += std::stod(line.substr(line.rfind(' ')));
  }
  return sum;
}

// One side of a comparison. Both draw the same random numbers.
class Host {
 public:
  using Build = std::function<ggml_tensor*(Host&)>;

  // The last device must be the CPU. Weights go to the first, unless `weights` is given.
  explicit Host(const std::vector<ggml_backend_dev_t>& devices,
                ggml_backend_buffer_type_t weights = nullptr)
      : weight_type_(weights ? weights : ggml_backend_dev_buffer_type(devices[0])) {
    std::vector<ggml_backend_t> handles;
    for (ggml_backend_dev_t device : devices) {
      handles.push_back(backends.emplace_back(ggml_backend_dev_init(device, nullptr)).get());
      const auto set =
          Lookup<void(ggml_backend_t, int)>(handles.back(), "ggml_backend_set_n_threads");
      if (set) set(handles.back(), 2);
    }
    scheduler.reset(ggml_backend_sched_new(handles.data(), nullptr, handles.size(), kNodes,
                                           /*parallel=*/false, /*op_offload=*/true));
  }

  // Each of these two makes its tensor at the first use of a name, and keeps it.
  ggml_tensor* Weight(const std::string& name, ggml_type type, std::vector<int64_t> ne) {
    if (kept_.contains(name)) return kept_[name];
    ggml_tensor* tensor = Keep(name, type, ne, weight_type_);
    ggml_backend_buffer_set_usage(tensor->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    const std::vector<char> bytes = Random(tensor, 1 / std::sqrt(ne.size() > 1 ? ne[0] : 1));
    ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
    return tensor;
  }
  ggml_tensor* Cache(const std::string& name, ggml_type type, std::vector<int64_t> ne) {
    if (kept_.contains(name)) return kept_[name];
    ggml_tensor* tensor = Keep(name, type, ne, ggml_backend_cpu_buffer_type());
    ggml_backend_buffer_clear(tensor->buffer, 0);
    return tensor;
  }

  template <typename T>
  ggml_tensor* Input(ggml_type type, std::vector<int64_t> ne, const std::vector<T>& values) {
    ggml_tensor* tensor = ggml_new_tensor(c, type, ne.size(), ne.data());
    ggml_set_input(tensor);
    const char* bytes = reinterpret_cast<const char*>(values.data());
    inputs_[tensor].assign(bytes, bytes + values.size() * sizeof(T));
    return tensor;
  }
  ggml_tensor* Input(std::vector<int64_t> ne, ggml_type type = GGML_TYPE_F32) {
    ggml_tensor* tensor = Input(type, ne, std::vector<char>());
    inputs_[tensor] = Random(tensor, 1);
    return tensor;
  }

  void Expand(ggml_tensor* tensor) { ggml_build_forward_expand(graph, tensor); }

  void Schedule(const Build& build) {
    ggml_backend_sched_reset(scheduler.get());
    inputs_.clear();
    context_.reset(c = NewContext(kNodes));
    graph = ggml_new_graph_custom(c, kNodes, /*grads=*/false);
    ggml_set_output(result_ = build(*this));
    Expand(result_);
    ASSERT_TRUE(ggml_backend_sched_alloc_graph(scheduler.get(), graph));
  }

  ggml_status Compute() {
    for (const auto& [tensor, bytes] : inputs_) {
      if (tensor->buffer) ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
    }
    return ggml_backend_sched_graph_compute(scheduler.get(), graph);
  }

  std::vector<float> Run(const Build& build) {
    Schedule(build);
    EXPECT_EQ(Compute(), GGML_STATUS_SUCCESS);
    return Read(result_);
  }

  static std::vector<float> Read(const ggml_tensor* tensor) {
    EXPECT_TRUE(tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor));
    std::vector<float> values(ggml_nelements(tensor));
    ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
    return values;
  }

  // The ops of the latest graph that the device of this name was given, views aside.
  std::vector<std::string> OpsOn(const std::string& device) const {
    std::vector<std::string> ops;
    for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
      ggml_tensor* node = ggml_graph_node(graph, i);
      if (node->op >= GGML_OP_RESHAPE && node->op <= GGML_OP_TRANSPOSE) continue;
      ggml_backend_t given = ggml_backend_sched_get_tensor_backend(scheduler.get(), node);
      if (ggml_backend_name(given) == device) ops.emplace_back(ggml_op_desc(node));
    }
    return ops;
  }

  std::vector<ggml_backend_ptr> backends;
  ggml_backend_sched_ptr scheduler;
  ggml_context* c = nullptr;
  ggml_cgraph* graph = nullptr;

 private:
  static constexpr int kNodes = 1024;

  static ggml_context* NewContext(int nodes) {
    const size_t bytes = nodes * ggml_tensor_overhead() + ggml_graph_overhead_custom(nodes, false);
    return ggml_init({.mem_size = bytes, .no_alloc = true});
  }

  ggml_tensor* Keep(const std::string& name, ggml_type type, const std::vector<int64_t>& ne,
                    ggml_backend_buffer_type_t buffer_type) {
    ggml_context* context = contexts_.emplace_back(NewContext(1)).get();
    ggml_tensor* tensor = ggml_new_tensor(context, type, ne.size(), ne.data());
    buffers_.emplace_back(ggml_backend_alloc_ctx_tensors_from_buft(context, buffer_type));
    return kept_[name] = tensor;
  }

  // The tests' ggml is not optimized, so only a few rows are quantized, and then drawn many times.
  std::vector<char> Random(const ggml_tensor* tensor, float spread) {
    const int64_t rows = ggml_nrows(tensor), row_bytes = tensor->nb[1];
    const int64_t drawn = ggml_is_quantized(tensor->type) ? std::min<int64_t>(rows, 37) : rows;
    std::vector<float> values(drawn * tensor->ne[0]);
    for (float& value : values) value = (random_() / 1073741824.0f - 1) * 1.7f * spread;
    std::vector<char> bytes(ggml_nbytes(tensor));
    ggml_quantize_chunk(tensor->type, values.data(), bytes.data(), 0, drawn, tensor->ne[0],
                        nullptr);
    for (int64_t row = drawn; row < rows; ++row) {
      std::copy_n(&bytes[random_() % drawn * row_bytes], row_bytes, &bytes[row * row_bytes]);
    }
    return bytes;
  }

  ggml_backend_buffer_type_t weight_type_;
  std::minstd_rand random_;
  std::vector<ggml_context_ptr> contexts_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  std::map<std::string, ggml_tensor*> kept_;
  std::map<ggml_tensor*, std::vector<char>> inputs_;
  ggml_context_ptr context_;
  ggml_tensor* result_ = nullptr;
};

inline ggml_backend_dev_t Cpu() { return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU); }

inline double RelativeError(const std::vector<float>& actual, const std::vector<float>& expected) {
  EXPECT_EQ(actual.size(), expected.size());
  double difference = 0, norm = 1e-30;
  for (size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(actual.at(i) - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(difference / norm);
}

class GgmlBackend : public testing::Test {
 protected:
  // Both sides round to 8 bits, but ggml's K-quants share one scale among 256 activations.
  static constexpr double kExact = 1e-5, kHalf = 2e-3, kQuantized = 3e-2;

  // Until a context has computed, attention is taken for llama.cpp's probe.
  void SetUp() override {
    ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
    const ggml_context_ptr context(ggml_init({.mem_size = ggml_graph_overhead()}));
    ggml_backend_graph_compute(ours_.backends[0].get(), ggml_new_graph(context.get()));
  }
  void TearDown() override { EXPECT_EQ(Metric("tilejit_fallbacks_total"), 0); }

  // `declined` are the only ops that the CPU may be left with.
  void ExpectSame(const Host::Build& build, double tolerance = kExact,
                  const std::vector<std::string>& declined = {}) {
    const double launches = Metric("tilejit_launches_total");
    EXPECT_LT(RelativeError(ours_.Run(build), stock_.Run(build)), tolerance);
    EXPECT_EQ(ours_.OpsOn("CPU"), declined);
    EXPECT_GT(Metric("tilejit_launches_total"), launches);
  }

  Host ours_{{OurDevice(), Cpu()}};
  Host stock_{{Cpu()}};
};

}  // namespace tilejit::ggml::test
