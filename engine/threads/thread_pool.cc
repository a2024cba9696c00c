#include "engine/threads/thread_pool.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <mutex>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/debugging/leak_check.h"

#include "backends/memory_claim.h"
#include "engine/threads/cpu_quota.h"
#include "engine/threads/fork_safety.h"
#include "engine/threads/lane_pool.h"
#include "engine/threads/thread.h"

namespace tilejit::engine {
namespace {

// Callers that can share tasks at once. Any further one runs its own.
constexpr int kMaxCallers = 16;
// For loading oneTBB's allocator, its first regions, an arena and a caller's state.
constexpr int64_t kTbbStartBytes = 16 << 20;

using CpuMask = std::array<cpu_set_t, 8>;  // Linux has at most 8,192 CPUs.

// True in a process that was forked after oneTBB had been given work.
std::atomic<bool> threads_lost = false;

// An arena whose threads are ours. oneTBB starts its workers from one another, and ends or hangs
// the process if one fails to start. So every slot is reserved for outside threads, and it starts
// none.
class Team {
 public:
  // With a free slot for every caller to find: a full arena would ask for a worker.
  explicit Team(int most_helpers)
      : arena_(most_helpers + 2 * kMaxCallers, most_helpers + 2 * kMaxCallers) {
    arena_.initialize();
    helpers_.reserve(most_helpers);
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    for (Helper& helper : helpers_) helper.awaited = {};
    for (Helper& helper : helpers_) pthread_join(helper.thread, nullptr);
  }

  tbb::task_arena& arena() { return arena_; }

  bool AddHelper(const CpuMask& cpus) {
    tbb::task_handle awaited;
    const auto help = [&, this](absl::FunctionRef<void()> ready) {
      // The caller may be pinned to one CPU, and a new thread has the mask of its maker.
      sched_setaffinity(0, sizeof(cpus), cpus.data());
      arena_.execute([&] {
        // A thread that waits for a task runs the arena's others, and sleeps when there are none.
        tbb::task_group group;
        awaited = group.defer([] {});
        ready();
        group.wait();
      });
    };
    const std::optional<pthread_t> thread = StartThread("tilejit-worker", help);
    if (thread) helpers_.push_back({*thread, std::move(awaited)});
    return thread.has_value();
  }

 private:
  struct Helper {
    pthread_t thread;
    tbb::task_handle awaited;  // Never run. The thread ends when it is dropped.
  };

  tbb::task_arena arena_;
  std::vector<Helper> helpers_;
};

class TbbPool final : public LanePool {
 public:
  TbbPool(int threads, const CpuMask& cpus) : LanePool(threads), cpus_(cpus) {}
  ~TbbPool() override {
    // Ending the arena takes locks that a lost thread may hold.
    if (threads_lost) absl::IgnoreLeak(team_.release());
  }

 private:
  void RunLanes(int count, absl::FunctionRef<void(int)> lane) override {
    static const bool watching = pthread_atfork(nullptr, nullptr, [] { threads_lost = true; }) == 0;
    const absl::Cleanup leave = [this] { --callers_; };
    if (++callers_ > kMaxCallers || threads_lost || !watching || !Enter()) return lane(0);
    // Left to itself, an arena imposes its first caller's rounding and flush-to-zero on all others.
    using Context = tbb::task_group_context;
    Context context(Context::isolated, Context::default_traits | Context::fp_settings);
    team_->arena().execute(
        [&] { tbb::parallel_for(0, count, lane, tbb::simple_partitioner(), context); });
  }

  // Returns whether there are helpers, and oneTBB has its state for this thread.
  bool Enter() {
    thread_local bool entered = false;
    if (entered && has_helpers_) return true;
    const std::lock_guard lock(starting_);
    // A shortage may pass, but counting the spare threads briefly takes them all.
    if (!has_helpers_ && std::has_single_bit(++attempts_)) StartHelpers();
    if (!has_helpers_) return false;
    const MemoryClaim claim(kTbbStartBytes);
    if (claim.granted()) team_->arena().execute([] {});
    return entered = claim.granted();
  }

  void StartHelpers() {
    int wanted = workers() - 1;
    {
      const MemoryClaim claim(kTbbStartBytes);
      if (!claim.granted()) return;
      if (!team_) team_ = std::make_unique<Team>(wanted);
      using Control = tbb::global_control;
      wanted = std::min<int>(wanted, Control::active_value(Control::max_allowed_parallelism) - 1);
    }
    // Under a container's limit on processes, half of what is left stays the host's.
    int spare = CountSpareThreads(2 * wanted) / 2;
    while (spare-- > 0 && team_->AddHelper(cpus_)) has_helpers_ = true;
  }

  const CpuMask cpus_;
  std::atomic<int> callers_ = 0;
  std::atomic<bool> has_helpers_ = false;
  Mutex starting_;
  uint64_t attempts_ = 0;
  std::unique_ptr<Team> team_;
};

}  // namespace

std::unique_ptr<TaskPool> MakeThreadPool(int threads) {
  CpuMask cpus = {};
  if (threads == 1 || threads_lost || sched_getaffinity(getpid(), sizeof(cpus), cpus.data()) != 0) {
    return std::make_unique<SerialPool>();
  }
  const int count = CPU_COUNT_S(sizeof(cpus), cpus.data());
  const int wanted = threads > 0 ? threads : CpuQuota().value_or(count);
  return std::make_unique<TbbPool>(std::min(wanted, count), cpus);
}

}  // namespace tilejit::engine
