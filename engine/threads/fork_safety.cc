#include "engine/threads/fork_safety.h"

#include <pthread.h>

#include <atomic>

#include "engine/threads/thread.h"

namespace tilejit::engine {
namespace {

// Threads that keep compiling must not starve the one that forks.
constexpr pthread_rwlock_t kOpenGate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

pthread_rwlock_t gate = kOpenGate;
pthread_once_t watching = PTHREAD_ONCE_INIT;
std::atomic<int64_t> generation = 1;
thread_local int depth = 0;

void BeforeFork() { pthread_rwlock_wrlock(&gate); }
void InParent() { pthread_rwlock_unlock(&gate); }
// Unlocking would not do: the thread has a new id, and the lock may count waiters that are gone.
void InChild() {
  gate = kOpenGate;
  ++generation;
}

}  // namespace

void ForkDelay::Begin() {
  AllocateThreadLocals();  // All work that may run out of memory starts with a delay.
  pthread_once(&watching, [] { pthread_atfork(BeforeFork, InParent, InChild); });
  if (depth++ == 0) pthread_rwlock_rdlock(&gate);
}

void ForkDelay::End() {
  if (--depth == 0) pthread_rwlock_unlock(&gate);
}

bool ForkDelay::IsHeld() { return depth > 0; }

int64_t ForkGeneration() { return generation.load(std::memory_order_relaxed); }

}  // namespace tilejit::engine
