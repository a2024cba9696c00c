// Short of memory or of threads, a call may fail, but the process lives and the next call works.
// Each trial runs in a child of a process that has not used the library.

#include <dlfcn.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <fstream>
#include <functional>
#include <latch>
#include <string>
#include <thread>
#include <tilejit/tilejit.hpp>
#include <vector>

#include "gtest/gtest.h"

#include "tests/support/temp_folder.h"

namespace {

std::atomic<int> threads_left = INT_MAX;

}  // namespace

// As if others took the last of a container's processes at any moment.
extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread,
                                                             const pthread_attr_t* attributes,
                                                             void* (*run)(void*), void* argument) {
  static const auto create =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return threads_left-- > 0 ? create(thread, attributes, run, argument) : EAGAIN;
}

namespace {

namespace tj = tilejit;

constexpr int64_t kMiB = 1 << 20;
enum StatmField : uint8_t { kSize = 0, kResident = 1, kData = 5 };

int64_t BytesInUse(StatmField field) {
  std::ifstream statm("/proc/self/statm");
  int64_t pages = 0;
  for (int i = 0; i <= field; ++i) statm >> pages;
  return pages * getpagesize();
}

// While it lives, the process may take only `spare` more bytes.
class Limit {
 public:
  Limit(int resource, int64_t spare) : resource_(resource) {
    getrlimit(resource, &usual_);
    const rlim_t bytes = BytesInUse(resource == RLIMIT_AS ? kSize : kData) + spare;
    const rlimit tight = {bytes, usual_.rlim_max};
    setrlimit(resource, &tight);
  }
  ~Limit() { setrlimit(resource_, &usual_); }

 private:
  int resource_;
  rlimit usual_;
};

// With ones for x, every element of y is kWidth + `shift`.
class Layer {
 public:
  explicit Layer(const tj::Options& options, int shift = 0)
      : function_(tj::Engine(options),
                  tj::Graph("input x: f32[n, n]\noutput y = abs(linear(x, x)) + " +
                            std::to_string(shift))),
        expected_(kWidth + shift) {}

  bool Prepares() { return function_.prepare({{x_.data(), {kWidth, kWidth}}}).ok(); }
  bool Works() { return Call() == TILEJIT_OK; }
  bool WorksOrRunsOut() {
    const tilejit_status code = Call();
    return code == TILEJIT_OK || code == TILEJIT_OUT_OF_MEMORY;
  }

 private:
  static constexpr int64_t kWidth = 512;  // Enough for several tasks.

  tilejit_status Call() {
    std::ranges::fill(y_, 0);
    const tilejit_status code =
        function_({{x_.data(), {kWidth, kWidth}}}, {{y_.data(), {kWidth, kWidth}}}).code();
    const bool right = std::ranges::count(y_, expected_) == std::ssize(y_);
    return code != TILEJIT_OK || right ? code : TILEJIT_FAULT;
  }

  tj::Function function_;
  float expected_;
  std::vector<float> x_ = std::vector<float>(kWidth * kWidth, 1), y_ = x_;
};

// The wait status: 0 if the trial returns true, and SIGALRM if it hangs.
int InChild(const std::function<bool()>& trial) {
  if (fork() == 0) {
    alarm(30);
    _exit(trial() ? 0 : 1);
  }
  int status = -1;
  wait(&status);
  return status;
}

// From nothing to plenty, in steps of a third.
std::vector<int64_t> SpareSizes(int64_t most) {
  std::vector<int64_t> sizes = {0};
  for (int64_t bytes = kMiB / 8; bytes < most; bytes += bytes / 3) sizes.push_back(bytes);
  return sizes;
}

bool Survives(Layer& layer, int resource, int64_t spare) {
  {
    const Limit limit(resource, spare);
    if (!layer.WorksOrRunsOut()) return false;
  }
  return layer.Works();
}

constexpr tj::Options kSerial = {.fallback = false, .threads = 1, .disk_cache = false};
constexpr tj::Options kThreaded = {.fallback = false, .threads = 2, .disk_cache = false};

TEST(ShortOfMemory, ACompileIsRefusedOrSucceeds) {
  for (const int resource : {RLIMIT_AS, RLIMIT_DATA}) {
    for (const int64_t spare : SpareSizes(32 * kMiB)) {
      const auto trial = [&] {
        Layer layer(kSerial);
        return Survives(layer, resource, spare);
      };
      ASSERT_EQ(InChild(trial), 0) << spare << " bytes of resource " << resource;
    }
  }
}

TEST(ShortOfMemory, ACompileSucceedsWithRoomToSpare) {
  const auto trial = [] {
    Layer layer(kSerial);
    const Limit limit(RLIMIT_AS, 64 * kMiB);
    return layer.Works();
  };
  EXPECT_EQ(InChild(trial), 0);
}

// Threads that have no heap of their own yet take a page for each allocation.
TEST(ShortOfMemory, NewThreadsCompileAtOnce) {
  for (const int64_t spare : SpareSizes(512 * kMiB)) {
    const auto trial = [&] {
      Layer layers[] = {Layer(kSerial, 1), Layer(kSerial, 2)};
      std::atomic<int> survived = 0;
      std::latch limited(1);
      std::vector<std::jthread> threads;
      for (Layer& layer : layers) {
        threads.emplace_back([&] {
          limited.wait();
          survived += layer.WorksOrRunsOut();
        });
      }
      {
        const Limit limit(RLIMIT_AS, spare);
        limited.count_down();
        threads.clear();
      }
      return survived == 2 && layers[0].Works() && layers[1].Works();
    };
    ASSERT_EQ(InChild(trial), 0) << spare;
  }
}

TEST(ShortOfMemory, CachedCodeLoadsOrIsRefused) {
  const tilejit::test::TempFolder cache;
  const tj::Options options = {.fallback = false, .threads = 1, .cache_dir = cache.path().c_str()};
  ASSERT_EQ(InChild([&] { return Layer(options).Works(); }), 0);
  for (const int64_t spare : SpareSizes(4 * kMiB)) {
    const auto trial = [&] {
      Layer layer(options);
      return Survives(layer, RLIMIT_AS, spare);
    };
    ASSERT_EQ(InChild(trial), 0) << spare;
  }
}

TEST(ShortOfMemory, TheFirstThreadedCallLeavesTheNextOneWorking) {
  for (int64_t spare = 0; spare < 64 * kMiB; spare += spare < 20 * kMiB ? kMiB : 4 * kMiB) {
    const auto trial = [&] {
      Layer layer(kThreaded);
      return layer.Prepares() && Survives(layer, RLIMIT_AS, spare);
    };
    ASSERT_EQ(InChild(trial), 0) << spare;
  }
}

TEST(ShortOfThreads, ACallUsesThoseThatStart) {
  for (int allowed = 0; allowed < 5; ++allowed) {
    const auto trial = [&] {
      threads_left = allowed;
      Layer layer(kThreaded);
      return layer.Works() && layer.Works();
    };
    ASSERT_EQ(InChild(trial), 0) << allowed;
  }
}

// The first matmul's result takes 128 MiB of workspace.
TEST(ALargeCall, GivesItsMemoryBack) {
  constexpr int64_t kRows = 32768, kWidth = 1024;
  const tj::Function function(tj::Engine(kSerial), tj::Graph(R"(
      dynamic t
      input x: f32[t, 8]
      weight up: f32[1024, 8]
      weight down: f32[8, 1024]
      output y = linear(linear(x, up), down))"));
  std::vector<float> x(kRows * 8, 1), y = x, w(kWidth * 8, 1);
  const auto call = [&](int64_t rows) {
    ASSERT_TRUE(function({{x.data(), {rows, 8}}, {w.data(), {kWidth, 8}}, {w.data(), {8, kWidth}}},
                         {{y.data(), {rows, 8}}})
                    .ok());
    ASSERT_EQ(y[rows * 8 - 1], 8 * kWidth);
  };
  call(1);
  const int64_t before = BytesInUse(kResident);
  const auto is_kept = [&] { return BytesInUse(kResident) - before > 100 * kMiB; };
  call(kRows);
  EXPECT_FALSE(is_kept());
  call(kRows);
  EXPECT_TRUE(is_kept());
  for (int i = 0; i < 200; ++i) call(1);
  EXPECT_FALSE(is_kept());
}

}  // namespace
