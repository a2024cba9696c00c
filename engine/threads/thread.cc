#include "engine/threads/thread.h"

#include <semaphore.h>

#include <csignal>
#include <cstdint>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

#include "backends/memory_claim.h"
#include "engine/threads/fork_safety.h"

namespace tilejit::engine {
namespace {

constexpr int64_t kStackBytes = 8 << 20;
constexpr int64_t kThreadStartBytes = 8 << 20;  // For what a thread allocates before it is ready.

// Lives on the starter's stack, until `ready` is posted.
struct ThreadStart {
  const char* name;
  ThreadBody body;
  sem_t ready;
};

void* RunThread(void* given) {
  auto* start = static_cast<ThreadStart*>(given);
  const ThreadBody body = std::move(start->body);
  const auto ready = [&] {
    if (start != nullptr) sem_post(&std::exchange(start, nullptr)->ready);
  };
  pthread_setname_np(pthread_self(), start->name);
  AllocateThreadLocals();
  try {
    body(ready);
  } catch (...) {
    // There is nobody to tell, and an exception that left the thread would end the host.
  }
  ready();
  return nullptr;
}

std::optional<pthread_t> CreateThread(void* (*run)(void*), void* argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  // Signals are for the host's threads, and a new thread has the mask of its maker.
  sigset_t all, usual;
  sigfillset(&all);
  // A blocked fault would end the process without calling the host's handler.
  for (int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  pthread_t thread;
  const bool created = pthread_create(&thread, &attributes, run, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
  pthread_attr_destroy(&attributes);
  return created ? std::optional(thread) : std::nullopt;
}

}  // namespace

std::optional<pthread_t> StartThread(const char* name, ThreadBody body) {
  const ForkDelay delay;
  const MemoryClaim claim(kStackBytes + kThreadStartBytes);
  if (!claim.granted()) return std::nullopt;
  ThreadStart start{name, std::move(body)};
  sem_init(&start.ready, 0, 0);
  const std::optional<pthread_t> thread = CreateThread(RunThread, &start);
  while (thread && sem_wait(&start.ready) != 0) {
  }
  sem_destroy(&start.ready);
  return thread;
}

int CountSpareThreads(int wanted) {
  std::mutex gate;
  const auto wait = [](void* gate) -> void* {
    const std::lock_guard pass(*static_cast<std::mutex*>(gate));
    return nullptr;
  };
  std::vector<pthread_t> threads;
  threads.reserve(wanted);
  {
    const ForkDelay delay;
    const std::lock_guard closed(gate);
    while (threads.size() < wanted) {
      const MemoryClaim claim(kStackBytes + kThreadStartBytes);
      const std::optional<pthread_t> thread =
          claim.granted() ? CreateThread(wait, &gate) : std::nullopt;
      if (!thread) break;
      threads.push_back(*thread);
    }
  }
  for (const pthread_t thread : threads) pthread_join(thread, nullptr);
  return threads.size();
}

void AllocateThreadLocals() {
  [[maybe_unused]] const volatile int used = std::uncaught_exceptions() + ForkDelay::IsHeld();
}

}  // namespace tilejit::engine
