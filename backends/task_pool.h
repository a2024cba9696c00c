#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tilejit {

// Runs independent tasks. No task waits for another, so any number of threads will do.
class TaskPool {
 public:
  virtual ~TaskPool() = default;

  virtual int workers() const = 0;
  // Calls body(task, worker) once for each task in [0, tasks), and returns when all have ended.
  // Calls that overlap in time have different `worker`s, each in [0, workers()).
  virtual void Run(int64_t tasks, absl::FunctionRef<void(int64_t task, int worker)> body) = 0;
};

// Runs every task on the calling thread.
class SerialPool final : public TaskPool {
 public:
  int workers() const override { return 1; }
  void Run(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) override {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
  }
};

}  // namespace tilejit
