// How a call runs: the plan, the workspace, the threads and the fallback.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <filesystem>
#include <latch>
#include <thread>

#include "engine/threads/lane_pool.h"
#include "engine/threads/thread_pool.h"
#include "ir/support/status.h"
#include "tests/engine/allocation_watch.h"
#include "tests/engine/fake_backend.h"

namespace tilejit::engine {
namespace {

using absl::StatusCode;
using test::FailsWith;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using RunningTest = EngineTest;

int64_t ThreadCount() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
}

// A thread for each lane, however few CPUs there are.
class ThreadPerLane final : public LanePool {
 public:
  using LanePool::LanePool;

 private:
  void RunLanes(int count, absl::FunctionRef<void(int)> lane) override {
    std::vector<std::jthread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(lane, i);
  }
};

TEST_F(RunningTest, CountsWhatRan) {
  options_.target = Target::kA2a3Sim;
  const auto function = Make();
  for (int tokens : {3, 3, 0}) ASSERT_OK(CallTwice(*function, tokens));
  const Counters counters = function->counters();
  EXPECT_EQ(counters.target, Target::kA2a3Sim);
  EXPECT_EQ(counters.calls, 3);
  EXPECT_EQ(counters.launches, 4);
  EXPECT_EQ(counters.cycles, 40);
  EXPECT_EQ(counters.fallbacks, 0);
  EXPECT_GT(std::min({counters.compile_ms, counters.load_ms, counters.run_ms}), 0);
}

TEST_F(RunningTest, AWarmCallAllocatesNothing) {
  const auto function = Make(absl::StrCat("dynamic tokens\n", kTwice));
  std::vector<float> x(64), y(64);
  const Tensor in = F32(x.data(), {16, 4}), out = F32(y.data(), {16, 4});
  for (int call = 0; call < 4; ++call) {
    const test::AllocationWatch watch;
    const absl::Status status = function->Run({in}, {out});
    EXPECT_EQ(watch.count() == 0, call > 0);
    EXPECT_OK(status);
  }
}

TEST_F(RunningTest, StaysInsideAHostWorkspaceOfAnyAlignment) {
  const auto function = Make();
  ThreadPerLane pool(3);
  ASSERT_OK_AND_ASSIGN(const int64_t bytes,
                       function->Prepare({F32(nullptr, {5, 4})}, {}, {.pool = &pool}));
  EXPECT_EQ(function->counters().calls, 0);
  for (int offset = 0; offset < 64; offset += 7) {
    std::vector<std::byte> memory(offset + bytes);
    const absl::Span<std::byte> lent = absl::MakeSpan(memory).subspan(offset);
    fake_.on_launch = [&](const LaunchRequest& request) {
      const Buffer& temporary = request.buffers[request.kernel == 0];
      EXPECT_GE(temporary.data, lent.data());
      EXPECT_EQ(reinterpret_cast<uintptr_t>(temporary.data) % 64, 0);
      EXPECT_GE(request.scratch, static_cast<std::byte*>(temporary.data) + 5 * 4 * 4);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(request.scratch) % 64, 0);
      EXPECT_LE(request.scratch + 3 * fake_.scratch_bytes, lent.end());
      return absl::OkStatus();
    };
    EXPECT_OK(CallTwice(*function, 5, 4, {&pool, lent}));
    EXPECT_THAT(CallTwice(*function, 5, 4, {&pool, lent.subspan(1)}),
                FailsWith(StatusCode::kInvalidArgument, absl::StrCat("needs ", bytes)));
  }
  EXPECT_EQ(fake_.compiles, 1);
}

TEST_F(RunningTest, RunningOutOfMemoryIsAnError) {
  const auto function = Make();
  fake_.scratch_bytes = int64_t{1} << 60;
  EXPECT_THAT(CallTwice(*function, 3), FailsWith(StatusCode::kResourceExhausted, "workspace"));
  fake_.scratch_bytes = 128;
  EXPECT_OK(CallTwice(*function, 3));
  fake_.on_compile = [](const ir::PrimitiveGraph&) -> absl::Status { throw std::bad_alloc(); };
  EXPECT_THAT(CallTwice(*function, 4), FailsWith(StatusCode::kResourceExhausted, "out of memory"));
}

TEST_F(RunningTest, StopsAfterABadId) {
  const auto function = Make("input x: f32[3, 2]\ninput ids: i32[3]\noutput y = gather(x, ids)");
  const float x[6] = {};
  const int32_t ids[3] = {0, 9, 1};
  std::vector<float> y(6, 7);
  fake_.id_status = {.position = 1, .id = 9};
  EXPECT_THAT(function->Run({F32(x, {3, 2}), {ir::DType::kI32, {3}, ids}}, {F32(y.data(), {3, 2})}),
              FailsWith(StatusCode::kInvalidArgument, "gather: the id 9"));
  EXPECT_EQ(function->counters().launches, 1);
  EXPECT_THAT(y, Each(7));
}

TEST_F(RunningTest, ARefusalFallsBackVisibly) {
  options_.allow_fallback = true;
  fake_.on_compile = [](const ir::PrimitiveGraph& graph) {
    return graph.inputs[0].shape[1] == 4 ? absl::OkStatus() : Refused("the width must be 4");
  };
  const auto function = Make();
  for (int call = 0; call < 2; ++call) ASSERT_OK(CallTwice(*function, 3, 5));
  EXPECT_EQ(function->counters().target, Target::kEigen);
  EXPECT_EQ(function->counters().launches, 0);
  EXPECT_THAT(function->counters().fallback_reason, HasSubstr("the width must be 4"));
  EXPECT_THAT(log_, ElementsAre(HasSubstr("the width must be 4")));
  EXPECT_EQ(fake_.compiles, 1);
  ASSERT_OK(CallTwice(*function, 3, 4));
  EXPECT_EQ(function->counters().target, Target::kCpu);
  EXPECT_EQ(function->counters().fallbacks, 2);
}

TEST_F(RunningTest, TheFallbackCanBeForbidden) {
  fake_.on_compile = [](const ir::PrimitiveGraph&) { return Refused("too wide"); };
  const auto function = Make();
  EXPECT_THAT(CallTwice(*function, 3), FailsWith(StatusCode::kUnimplemented, "too wide"));
  EXPECT_THAT(function->Prepare({F32(nullptr, {3, 4})}, {}),
              FailsWith(StatusCode::kUnimplemented, "forbidden"));
  EXPECT_EQ(function->counters().fallbacks, 0);
}

TEST_F(RunningTest, NothingButARefusalFallsBack) {
  options_.allow_fallback = true;
  const auto function = Make();
  fake_.on_compile = [](const ir::PrimitiveGraph&) { return Bug("oops"); };
  EXPECT_THAT(CallTwice(*function, 3), FailsWith(StatusCode::kInternal, "oops"));
  fake_.on_compile = nullptr;
  EXPECT_OK(CallTwice(*function, 3));
  fake_.on_launch = [](const LaunchRequest&) { return Fault("it hung"); };
  EXPECT_THAT(CallTwice(*function, 3), FailsWith(StatusCode::kAborted, "it hung"));
  EXPECT_EQ(function->counters().fallbacks, 0);
}

TEST_F(RunningTest, OneThreadStartsNoOther) {
  const int64_t before = ThreadCount();
  const auto function = Make();
  ASSERT_OK(CallTwice(*function, 1000));
  EXPECT_LE(ThreadCount(), before);
}

TEST_F(RunningTest, RunsInAForkedChild) {
  options_.threads = 2;
  const auto function = Make();
  ASSERT_OK(CallTwice(*function, 1000));
  if (fork() == 0) {
    _exit(!CallTwice(*function, 1000).ok() || !CallTwice(*Make(), 1000).ok() ||
          MakeThreadPool(2)->workers() > 1);
  }
  int status = -1;
  wait(&status);
  EXPECT_EQ(status, 0);
}

TEST(PoolTest, RunsEachTaskOnceAndNeverSharesAWorker) {
  const std::unique_ptr<TaskPool> pools[] = {MakeThreadPool(0), MakeThreadPool(kMaxThreads),
                                             std::make_unique<ThreadPerLane>(5)};
  for (const auto& pool : pools) {
    for (int tasks : {0, 1, 2, 7, 10'000}) {
      std::vector<int> runs(tasks);
      std::vector<std::atomic<bool>> busy(pool->workers());
      pool->Run(tasks, [&](int64_t task, int worker) {
        EXPECT_FALSE(busy.at(worker).exchange(true));
        ++runs.at(task);
        busy[worker] = false;
      });
      EXPECT_THAT(runs, Each(1));
    }
  }
}

TEST(PoolTest, ASlowTaskHoldsUpNoOther) {
  const auto pool = MakeThreadPool(2);
  if (pool->workers() < 2) GTEST_SKIP() << "needs two CPUs";
  std::atomic<int> done = 0;
  // With tasks dealt out in advance, this would never end.
  pool->Run(100, [&](int64_t task, int) {
    while (task == 0 && done < 99) std::this_thread::yield();
    ++done;
  });
  EXPECT_EQ(done, 100);
}

TEST(PoolTest, TasksRoundAsTheirOwnCallerDoes) {
  const auto pool = MakeThreadPool(2);
  for (int mode : {FE_UPWARD, FE_DOWNWARD, FE_TONEAREST}) {
    std::vector<int> seen(2, -1);
    std::atomic<int> begun = 0;
    std::fesetround(mode);
    pool->Run(2, [&](int64_t task, int) {
      seen[task] = std::fegetround();
      for (++begun; begun < pool->workers();) std::this_thread::yield();
    });
    EXPECT_THAT(seen, Each(mode));
  }
}

TEST(PoolTest, RunsWhereNoThreadMayStart) {
  const auto run_twice = [] {
    alarm(20);
    constexpr uid_t kNobody = 65534;  // The limit does not bind root.
    [[maybe_unused]] const int changed = setuid(kNobody);
    const rlimit none = {};
    setrlimit(RLIMIT_NPROC, &none);
    std::atomic<int> done = 0;
    const auto pool = MakeThreadPool(2);
    for (int run = 0; run < 2; ++run) pool->Run(10, [&](int64_t, int) { ++done; });
    _exit(done);
  };
  GTEST_FLAG_SET(death_test_style,
                 "threadsafe");  // A new process, in which oneTBB is yet to start.
  EXPECT_EXIT(run_twice(), testing::ExitedWithCode(20), "");
}

TEST(PoolTest, ServesManyCallersWithoutMoreThreads) {
  const int64_t before = ThreadCount();
  const auto pool = MakeThreadPool(2);
  constexpr int kCallers = 80;
  std::latch all_inside(kCallers);
  std::atomic<int> done = 0;
  {
    std::vector<std::jthread> callers(kCallers);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        pool->Run(10, [&](int64_t task, int) {
          if (task == 0) all_inside.arrive_and_wait();
          ++done;
        });
      });
    }
  }
  EXPECT_EQ(done, 10 * kCallers);
  // A thread that has been joined may still be listed for a moment.
  while (ThreadCount() > before + 1) std::this_thread::yield();
}

TEST(PoolTest, WhatATaskThrowsReachesTheCaller) {
  ThreadPerLane pool(3);
  EXPECT_THROW(pool.Run(10, [](int64_t, int) { throw std::bad_alloc(); }), std::bad_alloc);
}

}  // namespace
}  // namespace tilejit::engine
