#pragma once

#include <pthread.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

#include "engine/threads/fork_safety.h"

namespace tilejit::engine {

// Runs jobs in order on one thread, which exists only while there are some. A forked child starts
// with none.
class Background {
 public:
  static constexpr int kMaxJobs = 1024;

  // `thread_name` is a literal of at most 15 characters.
  explicit Background(const char* thread_name) : thread_name_(thread_name) {}
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  // Waits for the job that is running, and drops the rest.
  ~Background();

  // False if too many jobs wait, or the system gives no thread. What a job throws is dropped.
  bool Submit(std::function<void()> job);
  // How many jobs are queued or running.
  int64_t jobs();

 private:
  void ForgetParentsThread();
  bool StartWorking();
  void Work();

  const char* const thread_name_;
  Mutex mutex_;
  std::deque<std::function<void()>> waiting_;
  int64_t generation_ = 0;
  std::optional<pthread_t> thread_;
  bool working_ = false;  // The thread will look for another job before it ends.
  bool in_job_ = false;
};

}  // namespace tilejit::engine
