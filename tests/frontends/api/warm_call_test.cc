// A warm call allocates nothing, takes no lock and makes no system call. This program replaces the
// C library's functions to count them, on every thread and in every library.

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <tilejit/tilejit.hpp>
#include <vector>

#include "gtest/gtest.h"

namespace {

std::atomic<int> allocations, locks;

template <typename Lock>
int CountLock(const char* name, Lock* lock) {
  ++locks;
  return reinterpret_cast<int (*)(Lock*)>(dlsym(RTLD_NEXT, name))(lock);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t bytes) { return ++allocations, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) { return ++allocations, __libc_calloc(count, bytes); }
void* realloc(void* old, size_t bytes) { return ++allocations, __libc_realloc(old, bytes); }
void* aligned_alloc(size_t step, size_t bytes) {
  return ++allocations, __libc_memalign(step, bytes);
}
int posix_memalign(void** memory, size_t step, size_t bytes) {
  return (*memory = aligned_alloc(step, bytes)) ? 0 : ENOMEM;
}
int pthread_mutex_lock(pthread_mutex_t* lock) { return CountLock(__func__, lock); }
int pthread_rwlock_rdlock(pthread_rwlock_t* lock) { return CountLock(__func__, lock); }
int pthread_rwlock_wrlock(pthread_rwlock_t* lock) { return CountLock(__func__, lock); }

}  // extern "C"
#pragma GCC visibility pop

namespace {

namespace tj = tilejit;

// From now on, any system call but for the time or to exit ends the process.
bool ForbidSystemCalls() {
  sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
                          BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                          BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{std::size(filter), filter};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

// A mixture-of-experts layer, with all that can watch it turned on.
class WarmCall : public ::testing::Test {
 protected:
  static constexpr int64_t kMaxTokens = 128;

  WarmCall() {
    pool_.threads = 2;
    pool_.run = [](void*, int32_t count, tilejit_job job, void* state) {
      while (count-- > 0) job(state, count);
    };
    lent_.pool = &pool_;
  }

  template <typename Use>
  tj::Status With(int64_t tokens, Use use) {
    const tj::Tensor inputs[] = {
        {x_.data(), {tokens, 32}}, {w_.data(), {8, 32}}, {w_.data(), {8, 32, 32}}};
    return use(inputs, tj::Tensor(y_.data(), {tokens, 32}));
  }

  tj::Status Prepare() {
    tj::Status status = With(kMaxTokens, [&](const auto& inputs, const tj::Tensor&) {
      return layer_.prepare_up_to(inputs, {}, lent_, &lent_.workspace_bytes);
    });
    workspace_.resize(lent_.workspace_bytes);
    lent_.workspace = workspace_.data();
    return status;
  }

  // With these weights, each output is 1.
  bool CallAtEverySize(const tj::Context& context) {
    bool right = true;
    for (int64_t tokens = kMaxTokens; tokens > 0; --tokens) {
      y_[tokens * 32 - 1] = 0;
      const tj::Status status = With(tokens, [&](const auto& inputs, const tj::Tensor& y) {
        return layer_(inputs, {y}, context);
      });
      right = right && status.ok() && y_[tokens * 32 - 1] == 1;
    }
    return right;
  }

  const tj::Function layer_{tj::Engine({.fallback = false,
                                        .threads = 1,
                                        .disk_cache = false,
                                        .log = [](void*, int32_t, const char*) {},
                                        .trace_events = 100,
                                        .record = true}),
                            tj::Graph(R"(
      dynamic t
      input x: f32[t, 32]
      weight router: f32[8, 32]
      weight w: f32[8, 32, 32]
      weights, ids = route(linear(x, router), k=2, renormalize=true)
      rows, groups = dispatch(x, ids, experts=8)
      output y = combine(linear(rows, w, groups=groups), groups, weights))")};
  std::vector<float> x_ = std::vector<float>(kMaxTokens * 32, 1), y_ = x_;
  std::vector<float> w_ = std::vector<float>(8 * 32 * 32, 1.0f / 32);
  std::vector<char> workspace_;
  tj::Pool pool_;
  tj::Context lent_;
};

TEST_F(WarmCall, AllocatesNothingAndTakesNoLock) {
  allocations = locks = 0;
  ASSERT_TRUE(Prepare().ok());
  ASSERT_GT(allocations, 0);
  ASSERT_GT(locks, 0);

  allocations = locks = 0;
  const bool first_calls_are_right = CallAtEverySize(lent_);
  EXPECT_EQ(allocations + 0, 0);
  EXPECT_EQ(locks + 0, 0);
  EXPECT_TRUE(first_calls_are_right);

  // The engine's own workspace has to grow first.
  ASSERT_TRUE(CallAtEverySize({}));
  allocations = locks = 0;
  const bool right = CallAtEverySize({});
  EXPECT_EQ(allocations + locks, 0);
  EXPECT_TRUE(right);
}

TEST_F(WarmCall, MakesNoSystemCall) {
  ASSERT_TRUE(Prepare().ok());
  // The trace asks for a thread's id once.
  const auto confine = [&] { return CallAtEverySize(lent_) && ForbidSystemCalls(); };
  EXPECT_EXIT(_exit(!(confine() && CallAtEverySize(lent_))), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(_exit(confine() && getppid() > 0), ::testing::KilledBySignal(SIGSYS), "");
}

}  // namespace
