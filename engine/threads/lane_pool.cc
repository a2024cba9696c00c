#include "engine/threads/lane_pool.h"

#include <algorithm>
#include <atomic>
#include <exception>

namespace tilejit::engine {

void LanePool::Run(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) {
  const int lanes = static_cast<int>(std::min<int64_t>(lanes_, tasks));
  if (lanes <= 1) return SerialPool().Run(tasks, body);

  alignas(64) std::atomic<int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto lane = [&](int worker) {
    try {
      for (int64_t task; (task = next.fetch_add(1, std::memory_order_relaxed)) < tasks;) {
        body(task, worker);
      }
    } catch (...) {
      next = tasks;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  RunLanes(lanes, lane);
  // A pool that was cancelled or is shutting down may have run no lane at all.
  lane(0);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tilejit::engine
