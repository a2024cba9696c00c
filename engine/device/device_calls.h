#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"

#include "backends/device.h"
#include "engine/threads/fork_safety.h"

namespace tilejit::engine {

class BoundCall;
class Queue;
struct MapCopies;
struct Runtime;

// Runs the calls of an engine whose target is a device. Safe to call from many threads. It refers
// to all that it is given.
//
// A device's `index` is absent if a call's tensors are all in host memory. It is then the one that
// was current at the first such call. A `stream` is the host's, or null.
class DeviceCalls {
 public:
  // Past this many, those of streams that are idle give their memory back.
  static constexpr size_t kKeptQueues = 64;

  DeviceCalls(const DeviceBackend& backend, Runtime& runtime)
      : backend_(backend), runtime_(runtime) {}

  // A refusal is remembered, so a machine with no card is searched only once.
  absl::StatusOr<std::shared_ptr<Accelerator>> Open(std::optional<int> index);
  // Leaves a call of `code` nothing to set up but its workspace. With no card, it does nothing.
  absl::Status Prepare(const LoadedCode& code, std::optional<int> index, void* stream);
  // Copies the call's maps as they are now, or once all that is enqueued on `after` has run. With
  // no usable card, it does nothing.
  absl::Status ReadMaps(const BoundCall& call, MapCopies& copies, void* after = nullptr);
  // False if that cannot be told, since running the call then reports why.
  bool IsCapturing(std::optional<int> index, void* stream);
  absl::Status Run(const BoundCall& call);
  // Also reports what replays have found, on whichever stream.
  absl::Status Wait(void* stream);

 private:
  absl::StatusOr<std::shared_ptr<Queue>> QueueFor(const std::shared_ptr<Accelerator>& device,
                                                  void* stream);

  const DeviceBackend& backend_;
  Runtime& runtime_;

  Mutex devices_mutex_;
  std::map<std::optional<int>, absl::StatusOr<std::shared_ptr<Accelerator>>> devices_;
  Mutex queues_mutex_;
  std::map<std::pair<void*, int>, std::shared_ptr<Queue>> queues_;  // By stream and device.
};

// Refuses a call that does `what`, on a stream that is being captured.
absl::Status CannotCapture(absl::string_view what);

}  // namespace tilejit::engine
