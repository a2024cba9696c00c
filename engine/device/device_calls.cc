#include "engine/device/device_calls.h"

#include <climits>

#include "engine/device/queue.h"
#include "engine/runtime.h"
#include "ir/support/status.h"

namespace tilejit::engine {

absl::StatusOr<std::shared_ptr<Accelerator>> DeviceCalls::Open(std::optional<int> index) {
  const std::lock_guard lock(devices_mutex_);
  if (const auto known = devices_.find(index); known != devices_.end()) return known->second;
  absl::StatusOr<std::shared_ptr<Accelerator>> device = backend_.Open(index);
  if (device.ok() || absl::IsUnimplemented(device.status())) devices_.emplace(index, device);
  return device;
}

absl::StatusOr<std::shared_ptr<Queue>> DeviceCalls::QueueFor(
    const std::shared_ptr<Accelerator>& device, void* stream) {
  const std::pair key(stream, device->index());
  const std::lock_guard lock(queues_mutex_);
  if (const auto known = queues_.find(key); known != queues_.end()) return known->second;
  if (queues_.size() >= kKeptQueues) {
    std::erase_if(queues_, [](const auto& other) {
      return other.second.use_count() == 1 && other.second->IsIdle();
    });
  }
  TJ_ASSIGN_OR_RETURN(std::shared_ptr<Queue> queue, Queue::Open(device, stream, runtime_));
  return queues_[key] = std::move(queue);
}

absl::Status DeviceCalls::Prepare(const LoadedCode& code, std::optional<int> index, void* stream) {
  const absl::StatusOr<std::shared_ptr<Accelerator>> device = Open(index);
  if (!device.ok())
    return absl::IsUnimplemented(device.status()) ? absl::OkStatus() : device.status();
  TJ_RETURN_IF_ERROR(QueueFor(*device, stream).status());
  return static_cast<const DeviceCode&>(code).LoadOnto(**device);
}

absl::Status DeviceCalls::ReadMaps(const BoundCall& call, MapCopies& copies, void* after) {
  const absl::StatusOr<std::shared_ptr<Accelerator>> device = Open(call.operands->device());
  // Running the call reports these, with their evidence.
  if (!device.ok() || !(*device)->CheckUsable().ok()) return absl::OkStatus();
  if (after != nullptr) {
    TJ_ASSIGN_OR_RETURN(const std::shared_ptr<Queue> queue, QueueFor(*device, after));
    TJ_RETURN_IF_ERROR(queue->WaitForStream());
  }
  const auto download = [&](std::byte* to, const void* from, int64_t bytes) {
    return (*device)->Download(to, from, bytes);
  };
  for (const DeviceMap& map : call.device_maps) {
    std::byte* memory = copies.memory.emplace_back(map.bytes()).data();
    TJ_ASSIGN_OR_RETURN(copies.inputs[map.input], map.CopyTo(memory, download));
  }
  return absl::OkStatus();
}

bool DeviceCalls::IsCapturing(std::optional<int> index, void* stream) {
  if (stream == nullptr) return false;
  const absl::StatusOr<std::shared_ptr<Accelerator>> device = Open(index);
  if (!device.ok() || !(*device)->CheckUsable().ok()) return false;
  const absl::StatusOr<std::shared_ptr<Queue>> queue = QueueFor(*device, stream);
  return queue.ok() && (*queue)->IsCapturing();
}

absl::Status DeviceCalls::Run(const BoundCall& call) {
  const absl::StatusOr<std::shared_ptr<Accelerator>> device = Open(call.operands->device());
  if (absl::Status usable = device.ok() ? (*device)->CheckUsable() : absl::OkStatus();
      !usable.ok()) {
    // A host that waits by itself learns here which of its calls was at fault.
    if (call.stream != nullptr) TJ_RETURN_IF_ERROR(Wait(call.stream));
    return usable;
  }
  const absl::StatusOr<std::shared_ptr<Queue>> queue =
      device.ok() ? QueueFor(*device, call.stream) : device.status();
  if (queue.ok()) {
    absl::Status status = (*queue)->Run(call);
    if (call.collective != nullptr) runtime_.log.Deliver();
    return status;
  }
  if (absl::IsInvalidArgument(queue.status())) return queue.status();
  Buffers host_inputs;
  return runtime_.evidence->Report(queue.status(), IncidentOf(call, host_inputs));
}

absl::Status DeviceCalls::Wait(void* stream) {
  absl::Status status;
  // A destroyed stream's address may come back as that of another device's.
  for (std::pair<void*, int> key = {nullptr, INT_MIN};;) {
    std::shared_ptr<Queue> queue;
    {
      const std::lock_guard lock(queues_mutex_);
      const auto next = queues_.upper_bound(key);
      if (next == queues_.end()) return status;
      std::tie(key, queue) = *next;
    }
    if (key.first == stream) status.Update(queue->Wait());
    status.Update(queue->CheckReplays());
  }
}

absl::Status CannotCapture(absl::string_view what) {
  return Refused("a call that ", what, " needs the host at each run, so it cannot be captured; ",
                 "make it outside the graph");
}

}  // namespace tilejit::engine
