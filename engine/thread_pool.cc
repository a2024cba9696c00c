#include "engine/thread_pool.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "engine/lane_pool.h"

namespace tilejit::engine {
namespace {

// True in a process that was forked after oneTBB had been given work.
std::atomic<bool> threads_lost = false;

class TbbPool final : public LanePool {
 public:
  explicit TbbPool(int threads)
      : LanePool(threads), arena_(std::make_unique<tbb::task_arena>(threads)) {}
  ~TbbPool() override {
    // Ending the arena takes locks that a lost thread may hold.
    if (threads_lost) static_cast<void>(arena_.release());
  }

 private:
  void RunLanes(int count, absl::FunctionRef<void(int)> lane) override {
    static const bool watching = pthread_atfork(nullptr, nullptr, [] { threads_lost = true; }) == 0;
    if (threads_lost || !watching) return lane(0);
    arena_->execute([&] { tbb::parallel_for(0, count, lane, tbb::simple_partitioner()); });
  }

  std::unique_ptr<tbb::task_arena> arena_;
};

}  // namespace

std::unique_ptr<TaskPool> MakeThreadPool(int threads) {
  if (threads == 1 || threads_lost) return std::make_unique<SerialPool>();
  // Asked for more than this, oneTBB prints a warning.
  const int limit = static_cast<int>(
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
  return std::make_unique<TbbPool>(threads == 0 ? limit : std::min(threads, limit));
}

}  // namespace tilejit::engine
