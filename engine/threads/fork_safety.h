#pragma once

#include <cstdint>
#include <mutex>

namespace tilejit::engine {

// A child of fork() has only the thread that forked, so what another thread had locked or half
// done, here or in LLVM, would stay so for ever. fork() therefore waits until no thread holds this.
// Any number of threads may, each any number of times. None may call the host while it does: the
// host may be waiting in fork() with a lock that its callback needs.
class ForkDelay {
 public:
  ForkDelay() { Begin(); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay() { End(); }

  // Whether this thread holds a ForkDelay.
  static bool IsHeld();

 private:
  friend class Mutex;
  static void Begin();
  static void End();
};

// A mutex that is never locked in a new child.
class Mutex {
 public:
  void lock() {
    ForkDelay::Begin();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkDelay::End();
  }

 private:
  std::mutex mutex_;
};

// Positive, and higher in a child than in its parent, once a ForkDelay has been made.
int64_t ForkGeneration();

}  // namespace tilejit::engine
