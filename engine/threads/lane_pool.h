#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

#include "backends/task_pool.h"

namespace tilejit::engine {

// Makes a TaskPool of any way to run a few jobs in parallel. Each job is a lane that claims
// tasks until none is left, so uneven tasks balance, and a lane that starts late finds less to do.
// The threads underneath need no numbers of their own, and never wait for each other.
class LanePool : public TaskPool {
 public:
  explicit LanePool(int lanes) : lanes_(lanes) {}

  int workers() const final { return lanes_; }
  // What a task throws comes out here, never through RunLanes.
  void Run(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) final;

 private:
  // Calls lane(i) for each i in [0, count), and returns when all have ended.
  virtual void RunLanes(int count, absl::FunctionRef<void(int)> lane) = 0;

  int lanes_;
};

}  // namespace tilejit::engine
