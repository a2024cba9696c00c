#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

#include "backends/ascend/card/acl.h"

namespace tilejit::ascend::card {

// Whether a device has faulted, and how. It lasts as long as the process, since closing a device
// does not mend it. Safe to call from many threads.
class Quarantine {
 public:
  struct Cause {
    std::string fault;
    std::string account;  // The runtime's own.
    std::string symbol;   // Of our kernel, if the runtime has named one.
  };

  // While it lives, a reset in this thread is ours, and not the host's remedy.
  class OwnReset {
   public:
    OwnReset();
    OwnReset(const OwnReset&) = delete;
    ~OwnReset();
  };

  static Quarantine& Of(const Acl& acl, int device);

  bool holds() const { return holds_; }
  Cause cause() const;

  // Only the first fault is kept, with the first account.
  void Impose(absl::string_view fault, absl::string_view account);
  // Has the runtime impose it if that binary's kernel fails. A stream reports a failure only to the
  // first who waits, who may be the host, and then runs on. Returns the runtime's code.
  int Watch(const Acl& acl, void* binary, const std::string& symbol);
  // Does so only if the host has reset the device since the fault.
  void LiftIfReset();

 private:
  struct Watched {
    Quarantine* quarantine;
    uint32_t (*code_of)(const void* exception);
    const std::string* symbol;
  };

  Quarantine() = default;

  static void OnKernelFailure(void* exception, void* watched);
  static void OnDeviceState(int32_t device, Acl::DeviceState state, void*);

  std::atomic<bool> holds_ = false;
  std::atomic<bool> was_reset_ = false;
  mutable std::mutex mutex_;  // Guards the members below.
  Cause cause_;
  const Watched* failed_ = nullptr;
  int failed_code_ = 0;
  std::map<std::string, Watched> watched_;  // The runtime may call back after an unload.
};

}  // namespace tilejit::ascend::card
