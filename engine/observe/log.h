#pragma once

#include <string>
#include <utility>
#include <vector>

#include "engine/options.h"
#include "engine/threads/fork_safety.h"

namespace tilejit::engine {

// Passes messages to the host's callback, but never under a lock of ours.
class Log {
 public:
  explicit Log(LogCallback callback) : callback_(std::move(callback)) {}

  // A thread that holds a ForkDelay leaves the message for a later Deliver.
  void Say(LogLevel level, std::string message) {
    if (!callback_) return;
    {
      const std::lock_guard lock(mutex_);
      waiting_.emplace_back(level, std::move(message));
    }
    Deliver();
  }
  void Warn(std::string message) { Say(LogLevel::kWarning, std::move(message)); }

  void Deliver() {
    if (!callback_ || ForkDelay::IsHeld()) return;
    Messages messages;
    {
      const std::lock_guard lock(mutex_);
      messages.swap(waiting_);
    }
    for (const auto& [level, message] : messages) callback_(level, message);
  }

 private:
  using Messages = std::vector<std::pair<LogLevel, std::string>>;

  const LogCallback callback_;
  Mutex mutex_;
  Messages waiting_;
};

}  // namespace tilejit::engine
