// What a warm call costs when there is next to nothing to compute, beside a oneDNN primitive. Both
// go through their shared library's C interface, on one thread, with every descriptor made ahead.
// It is a program because Python cannot time so little. Each line gives a name and both medians.
#include <omp.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <vector>

#include "oneapi/dnnl/dnnl.hpp"

#include "benchmarks/native/contender.h"
#include "tilejit/tilejit.hpp"

namespace {

namespace tj = tilejit;

constexpr int64_t kWidth = 16;
constexpr int kRounds = 201;
constexpr int kCallsPerRound = 2000;

struct Data {
  Data() {
    for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i) - 8;
    for (size_t i = 0; i < w.size(); ++i) w[i] = static_cast<float>(i % 5);
  }

  alignas(64) std::array<float, kWidth> x, ours{}, theirs{};
  alignas(64) std::array<float, kWidth * kWidth> w;
};

template <typename Call>
double NanosecondsPerCall(Call call) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCallsPerRound; ++i) call();
  const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
  return taken.count() / kCallsPerRound;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// The two take turns, so that both meet the same noise. False if either fails or they disagree.
bool Race(const char* name, const char* graph, const std::vector<tj::Tensor>& tensors,
          const dnnl::primitive& primitive, const std::vector<dnnl_exec_arg_t>& arguments,
          const dnnl::stream& stream, const Data& data) {
  const tj::Function function(tj::Engine({.fallback = false,
                                          .threads = 1,
                                          .disk_cache = false,
                                          .cpu_isa = bench::kHeldToAvx2 ? "avx2" : nullptr}),
                              tj::Graph(graph));
  std::vector<tilejit_tensor> views;
  for (const tj::Tensor& tensor : tensors) views.push_back(tensor.view());
  int failed = 0;
  const auto ours = [&] {
    failed |= tilejit_function_call(function.handle(), views.data(), views.size() - 1,
                                    &views.back(), 1, nullptr);
  };
  const auto theirs = [&] {
    failed |= dnnl_primitive_execute(primitive.get(), stream.get(),
                                     static_cast<int>(arguments.size()), arguments.data());
  };
  ours();
  std::vector<double> our_times, their_times;
  for (int round = 0; round < kRounds; ++round) {
    our_times.push_back(NanosecondsPerCall(ours));
    their_times.push_back(NanosecondsPerCall(theirs));
  }
  if (failed != 0 || data.ours != data.theirs) {
    std::fprintf(stderr, "%s: a call failed, or the results differ. %s\n", name,
                 tilejit_last_error());
    return false;
  }
  std::printf("%s,%f,%f\n", name, Median(our_times), Median(their_times));
  return true;
}

}  // namespace

int main() {
  using dnnl::memory;
  omp_set_num_threads(1);  // Or oneDNN would also pay for waking threads.
  Data data;
  const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  const dnnl::stream stream(cpu);
  const memory::desc row({1, kWidth}, memory::data_type::f32, memory::format_tag::ab);
  const memory::desc square({kWidth, kWidth}, memory::data_type::f32, memory::format_tag::ab);
  const memory x(row, cpu, data.x.data()), y(row, cpu, data.theirs.data());
  const memory w_row(row, cpu, data.w.data()), w(square, cpu, data.w.data());
  const tj::Tensor our_x(data.x.data(), {1, kWidth}), our_y(data.ours.data(), {1, kWidth});

  const dnnl::eltwise_forward relu({cpu, dnnl::prop_kind::forward_inference,
                                    dnnl::algorithm::eltwise_relu, row, row, 0.0f, 0.0f});
  const dnnl::binary add({cpu, dnnl::algorithm::binary_add, row, row, row});
  const dnnl::matmul matmul({cpu, row, square, row});
  const bool agreed =
      Race("relu 1x16", "dynamic t\ninput x: f32[t, n]\noutput y = relu(x)", {our_x, our_y}, relu,
           {{DNNL_ARG_SRC, x.get()}, {DNNL_ARG_DST, y.get()}}, stream, data) &&
      Race("add 1x16", "dynamic t\ninput x: f32[t, n]\ninput w: f32[t, n]\noutput y = x + w",
           {our_x, {data.w.data(), {1, kWidth}}, our_y}, add,
           {{DNNL_ARG_SRC_0, x.get()}, {DNNL_ARG_SRC_1, w_row.get()}, {DNNL_ARG_DST, y.get()}},
           stream, data) &&
      Race("matmul 1x16x16",
           "dynamic t\ninput x: f32[t, n]\nweight w: f32[n, n]\noutput y = matmul(x, w)",
           {our_x, {data.w.data(), {kWidth, kWidth}}, our_y}, matmul,
           {{DNNL_ARG_SRC, x.get()}, {DNNL_ARG_WEIGHTS, w.get()}, {DNNL_ARG_DST, y.get()}}, stream,
           data);
  return agreed ? 0 : 1;
}
