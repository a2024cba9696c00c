#include "engine/compile/background.h"

#include <utility>

#include "engine/threads/thread.h"

namespace tilejit::engine {

Background::~Background() {
  {
    const std::lock_guard lock(mutex_);
    ForgetParentsThread();
    waiting_.clear();
  }
  if (thread_) pthread_join(*thread_, nullptr);
}

bool Background::Submit(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  ForgetParentsThread();
  if (waiting_.size() >= kMaxJobs || !(working_ || StartWorking())) return false;
  waiting_.push_back(std::move(job));
  return true;
}

int64_t Background::jobs() {
  const std::lock_guard lock(mutex_);
  ForgetParentsThread();
  return std::ssize(waiting_) + in_job_;
}

void Background::ForgetParentsThread() {
  if (std::exchange(generation_, ForkGeneration()) == ForkGeneration()) return;
  thread_.reset();
  working_ = in_job_ = false;
  waiting_.clear();
}

bool Background::StartWorking() {
  if (thread_) pthread_join(*std::exchange(thread_, std::nullopt), nullptr);
  thread_ = StartThread(thread_name_, [this](absl::FunctionRef<void()> ready) {
    ready();
    Work();
  });
  return working_ = thread_.has_value();
}

void Background::Work() {
  while (true) {
    std::function<void()> job;
    {
      const std::lock_guard lock(mutex_);
      working_ = in_job_ = !waiting_.empty();
      if (!working_) return;
      job = std::move(waiting_.front());
      waiting_.pop_front();
    }
    try {
      job();
    } catch (...) {
      // There is nobody to tell, and the other jobs must still run.
    }
  }
}

}  // namespace tilejit::engine
