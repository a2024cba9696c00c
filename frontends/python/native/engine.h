#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "frontends/python/native/errors.h"
#include "frontends/python/native/module.h"
#include "tilejit/tilejit.h"

namespace tilejit::python {

// An engine's messages, kept for Python's logging. The library's threads thus never wait for the
// GIL, whose holder may be waiting for them.
class Log {
 public:
  static void Add(void* log, int32_t level, const char* message);

  // Runs a function of the C interface without the GIL, passes on the messages, and checks it.
  template <typename Work>
  void Run(Work work) {
    const tilejit_status status = WithoutGil(work);
    // A handler may call the library, and so replace its last error.
    const std::string error = status == TILEJIT_OK ? "" : tilejit_last_error();
    if (pending_) Deliver();
    if (status != TILEJIT_OK) Raise(status, error);
  }

  // Called once, before any log is used.
  static void WatchForks();

 private:
  void Deliver();

  // One for all logs, so that fork() can wait for it.
  static std::mutex mutex_;
  std::vector<std::pair<int32_t, std::string>> messages_;
  std::atomic<bool> pending_ = false;
};

struct Engine {
  std::shared_ptr<Log> log;  // Outlives the handle, and those of the engine's functions.
  Owned<tilejit_engine> handle;
};

}  // namespace tilejit::python
