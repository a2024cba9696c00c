#include "engine/threads/lane_pool.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "engine/threads/task_ranges.h"

namespace tilejit::engine {

void LanePool::Run(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) {
  const int lanes = static_cast<int>(std::min<int64_t>(lanes_, tasks));
  if (lanes <= 1) return SerialPool().Run(tasks, body);

  TaskRanges ranges(tasks, lanes);
  std::atomic_flag failed;
  std::exception_ptr failure;
  const auto lane = [&](int worker) {
    try {
      while (const std::optional<int64_t> task = ranges.Claim(worker)) body(*task, worker);
    } catch (...) {
      ranges.Cancel();
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  };
  RunLanes(lanes, lane);
  // A pool that was cancelled or is shutting down may have run no lane at all.
  lane(0);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tilejit::engine
