#pragma once

#include <cstdint>
#include <thread>
#include <vector>

#include "backends/task_pool.h"

namespace tilejit::conformance {

// Really uses each of its threads, however few cores there are, and runs the last tasks first.
class ThreadPool final : public TaskPool {
 public:
  explicit ThreadPool(int workers) : workers_(workers) {}

  int workers() const override { return workers_; }
  void Run(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) override {
    if (tasks > 1) ++parallel_runs_;
    std::vector<std::jthread> threads;
    for (int worker = 0; worker < workers_; ++worker) {
      threads.emplace_back([=, this] {
        for (int64_t task = tasks - 1 - worker; task >= 0; task -= workers_) body(task, worker);
      });
    }
  }

  int parallel_runs() const { return parallel_runs_; }

 private:
  const int workers_;
  int parallel_runs_ = 0;
};

}  // namespace tilejit::conformance
