// soak CALLS KERNELS [flat]
//
// Eight threads call functions that come and go, on 1 to 4096 tokens, and check every result. New
// kernels are compiled all along, and far more are used than may stay loaded. With "flat", it also
// fails if memory grows in the last two thirds.
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <tilejit/tilejit.hpp>
#include <vector>

namespace {

namespace tj = tilejit;

constexpr int kThreads = 8, kSizeClasses = 5, kSamples = 12;
constexpr int64_t kMaxTokens = 4096, kWidth = 8, kExperts = 4;

// Graph n multiplies by n + 2. Some do so through experts, of which number e multiplies by e + 1.
bool HasExperts(int graph) { return graph % 20 == 1; }

std::string TextOf(int graph) {
  const std::string factor = std::to_string(graph + 2);
  const std::string head = "dynamic t\ninput x: f32[t, 8]\n";
  if (!HasExperts(graph)) return head + "output y = x * " + factor;
  return head +
         "input ids: i32[t, 1]\nweight w: f32[4, 8, 8]\n"
         "rows, groups = dispatch(x, ids, experts=4)\n"
         "output y = combine(linear(rows, w, groups=groups), groups) * " +
         factor;
}

tj::Status CallOnTwoThreads(const tj::Function& function, tj::List<tj::Tensor> inputs,
                            const tj::Tensor& output, bool in_phases) {
  tj::Pool pool;
  pool.threads = 2;
  pool.run = [](void*, int32_t count, tilejit_job job, void* state) {
    std::vector<std::jthread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(job, state, i);
  };
  tj::Context context;
  context.pool = &pool;
  if (!in_phases) return function(inputs, {output}, context);

  tj::Phases phases(function);
  if (tj::Status begun = phases.begin(inputs, {output}, context); !begun.ok()) return begun;
  for (int phase = 0; phase < phases.count(); ++phase) {
    const std::jthread helper([&] { phases.run(phase, 1); });
    phases.run(phase, 0);
  }
  return phases.end();
}

struct Memory {
  double resident_mb;
  double heap_mb;
  double spare_mb;  // Freed, but kept by malloc.
};

Memory MemoryNow() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  const struct mallinfo2 heap = mallinfo2();
  return {pages * getpagesize() / 1e6, (heap.uordblks + heap.hblkhd) / 1e6, heap.fordblks / 1e6};
}

class Soak {
 public:
  Soak(int64_t calls, int graphs, const std::string& cache)
      : calls_(calls),
        max_loaded_(std::max(graphs / 4, 20)),
        engine_({.threads = 1,
                 .cache_dir = cache.c_str(),
                 .max_loaded = max_loaded_,
                 .trace_events = 1000}),
        functions_(graphs) {
    for (size_t i = 0; i < x_.size(); ++i) x_[i] = static_cast<float>(i % 251);
    for (size_t t = 0; t < ids_.size(); ++t) ids_[t] = static_cast<int32_t>(t * t / 3 % kExperts);
    for (int e = 0; e < kExperts; ++e) {
      const auto factor = static_cast<float>(e + 1);
      for (int i = 0; i < kWidth; ++i) w_[(e * kWidth + i) * kWidth + i] = factor;
    }
    for (int graph = 0; graph < graphs; ++graph) Renew(graph);
  }

  void Work(int seed) {
    std::mt19937 random(seed);
    std::uniform_real_distribution<double> log_tokens(0, std::log(kMaxTokens + 1));
    std::vector<float> y(x_.size());
    for (int64_t call; failures_ == 0 && (call = started_++) < calls_;) {
      // Most calls go to the newest few graphs, and a few to any older one.
      const int newest = static_cast<int>(call * std::ssize(functions_) / calls_);
      const int age = static_cast<int>(random() % (random() % 50 == 0 ? newest + 1 : 3));
      const int graph = std::max(newest - age, 0);
      if (random() % 2000 == 0) Renew(graph);
      if (call % 500 == 0) Observe(call);
      if ((call + 1) % (calls_ / kSamples) == 0) Sample(call + 1);
      const int64_t tokens = std::min<int64_t>(std::exp(log_tokens(random)), kMaxTokens);
      Call(graph, tokens, /*shared=*/random() % 100 == 0, y);
    }
  }

  int failures() const { return failures_; }
  const std::vector<Memory>& samples() const { return samples_; }

 private:
  void Fail(const std::string& what) {
    if (failures_++ == 0) std::fprintf(stderr, "%s\n", what.c_str());
  }

  void Renew(int graph) {
    auto function = std::make_shared<tj::Function>(engine_, tj::Graph(TextOf(graph)), "soak");
    const std::lock_guard lock(mutex_);
    functions_[graph].swap(function);
  }

  void Call(int graph, int64_t tokens, bool shared, std::vector<float>& y) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<tj::Function> function = functions_[graph];
    lock.unlock();
    const tj::Tensor inputs[] = {{x_.data(), {tokens, kWidth}},
                                 {ids_.data(), {tokens, 1}},
                                 {w_.data(), {kExperts, kWidth, kWidth}}};
    const tj::List<tj::Tensor> used(inputs, HasExperts(graph) ? 3 : 1);
    const tj::Tensor output(y.data(), {tokens, kWidth});
    std::fill_n(y.begin(), tokens * kWidth, -1);
    const tj::Status status =
        shared ? CallOnTwoThreads(*function, used, output, /*in_phases=*/tokens % 2 == 0)
               : (*function)(used, {output});
    if (!status.ok()) return Fail(status.message());
    for (int64_t i = 0; i < tokens * kWidth; ++i) {
      const int factor = (graph + 2) * (HasExperts(graph) ? ids_[i / kWidth] + 1 : 1);
      if (y[i] != x_[i] * static_cast<float>(factor)) {
        return Fail("wrong result of " + TextOf(graph));
      }
    }
  }

  // What an operator does to a running server.
  void Observe(int64_t call) {
    const tj::OnMiss on_miss = call / 500 % 8 == 7 ? tj::OnMiss::background : tj::OnMiss::compile;
    for (const tj::Status& status :
         {engine_.set_on_miss(on_miss), engine_.metrics().status(), engine_.trace().status()}) {
      if (!status.ok()) Fail(status.message());
    }
    if (engine_.counters().loaded > max_loaded_ + kThreads) Fail("too much code is loaded");
  }

  void Sample(int64_t calls) {
    const tj::SharedCounters counters = engine_.counters();
    const std::lock_guard lock(mutex_);
    const Memory& memory = samples_.emplace_back(MemoryNow());
    std::printf(
        "%8ld calls: %6.1f MB resident, %6.1f in use, %6.1f spare; %ld loaded, %ld unloads\n",
        calls, memory.resident_mb, memory.heap_mb, memory.spare_mb, counters.loaded,
        counters.unloads);
  }

  const int64_t calls_;
  const int64_t max_loaded_;
  const tj::Engine engine_;
  std::vector<float> x_ = std::vector<float>(kMaxTokens * kWidth);
  std::vector<int32_t> ids_ = std::vector<int32_t>(kMaxTokens);
  std::vector<float> w_ = std::vector<float>(kExperts * kWidth * kWidth);
  std::atomic<int64_t> started_ = 0;
  std::atomic<int> failures_ = 0;
  std::mutex mutex_;
  std::vector<std::shared_ptr<tj::Function>> functions_;
  std::vector<Memory> samples_;
};

}  // namespace

int main(int argc, char** argv) {
  const int64_t calls = argc > 2 ? std::atol(argv[1]) : 0;
  const int kernels = argc > 2 ? std::atoi(argv[2]) : 0;
  std::string cache = std::filesystem::temp_directory_path() / "tilejit-soak-XXXXXX";
  if (calls < kSamples || kernels < kSizeClasses || mkdtemp(cache.data()) == nullptr) {
    std::fputs("usage: soak CALLS KERNELS [flat]\n", stderr);
    return 2;
  }
  auto soak = std::make_unique<Soak>(calls, kernels / kSizeClasses, cache);
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < kThreads; ++seed) threads.emplace_back(&Soak::Work, soak.get(), seed);
  threads.clear();
  const bool failed = soak->failures() > 0;
  const std::vector<Memory> samples = soak->samples();
  soak.reset();
  const auto compiled = static_cast<int>(std::filesystem::remove_all(cache)) - 1;
  if (failed) return 1;

  const double growth = samples.back().resident_mb / samples[kSamples / 3 - 1].resident_mb - 1;
  std::printf("%d distinct kernels; resident memory grew by %.1f%% in the last two thirds\n",
              compiled, 100 * growth);
  return compiled == kernels && (argc < 4 || growth < 0.05) ? 0 : 1;
}
