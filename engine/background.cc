#include "engine/background.h"

#include <csignal>
#include <utility>

namespace tilejit::engine {

Background::~Background() {
  {
    const std::lock_guard lock(mutex_);
    ForgetParentsThread();
    waiting_.clear();
  }
  if (joinable_) pthread_join(thread_, nullptr);
}

bool Background::Submit(std::function<void()> job) {
  const std::lock_guard lock(mutex_);
  ForgetParentsThread();
  if (waiting_.size() >= kMaxJobs || !(working_ || StartThread())) return false;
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
  joinable_ = working_ = in_job_ = false;
  waiting_.clear();
}

bool Background::StartThread() {
  if (joinable_) pthread_join(thread_, nullptr);
  // Signals are for the host's threads, and a new thread has the mask of its maker.
  sigset_t all, usual;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  const auto work = [](void* self) -> void* {
    static_cast<Background*>(self)->Work();
    return nullptr;
  };
  joinable_ = working_ = pthread_create(&thread_, nullptr, work, this) == 0;
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
  return working_;
}

void Background::Work() {
  pthread_setname_np(pthread_self(), "tilejit-compile");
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
      // There is nobody to tell, and an exception that left the thread would end the host.
    }
  }
}

}  // namespace tilejit::engine
