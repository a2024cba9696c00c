#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "backends/device.h"
#include "engine/call/bound_call.h"
#include "engine/device/evidence.h"
#include "engine/device/pending.h"

namespace tilejit::engine {

struct Runtime;

// An engine's calls on one stream, with the memory that they use in turn. Safe to call from many
// threads. It refers to the runtime.
class Queue {
 public:
  static constexpr size_t kCallsPerBatch = 256;

  // `lent` is the host's stream, or null for one of our own.
  static absl::StatusOr<std::shared_ptr<Queue>> Open(std::shared_ptr<Accelerator> device,
                                                     void* lent, Runtime& runtime);
  // Leaves the evidence of a fault that nobody has waited for.
  ~Queue();

  // On the host's stream and with no tensor in host memory, this only enqueues.
  absl::Status Run(const BoundCall& call);
  // The first failure of the calls that were only enqueued, since the last wait.
  absl::Status Wait();
  // Waits for all that is on the stream, the host's work included. Bad ids are left for Wait.
  absl::Status WaitForStream();
  // The first bad id that the latest replay of a captured call has met, once only.
  absl::Status CheckReplays();
  bool IsCapturing();
  bool IsIdle();

 private:
  struct Block {
    DeviceMemory memory;
    int64_t bytes = 0;
  };

  // Calls fill one batch while the other drains, so a host that never waits is not made to either.
  struct Batch {
    std::vector<Pending> calls;
    DeviceMemory reports;
    int64_t report_bytes = 0;
    std::vector<DeviceMemory> outgrown;  // Workspaces that its calls may be using.
  };

  // A call in a graph of the host's, which may be replayed for as long as the engine lives.
  struct Captured {
    Pending call;
    DeviceMemory report;
    DeviceMemory workspace;
  };

  // What is known of a call's failure.
  struct Clues {
    std::optional<int> launch;
    std::vector<Listing> files;  // The listings of the call's exchanges.
  };

  Queue(std::shared_ptr<Accelerator> device, bool lent, Runtime& runtime)
      : device_(std::move(device)), lent_(lent), runtime_(runtime) {}

  absl::Status Submit(const BoundCall& call, Clues& clues);
  absl::Status Capture(const BoundCall& call, Clues& clues);
  absl::StatusOr<std::byte*> WorkspaceFor(const BoundCall& call, Block& own);
  absl::Status LaunchAll(const BoundCall& call, const Execution& execution, Pending& pending,
                         Clues& clues);
  // With no `call`, the cause is among those that were enqueued.
  absl::Status Blame(const absl::Status& cause, const BoundCall* call, Clues clues);

  // Whether this rank has a kernel for it.
  absl::StatusOr<bool> PrepareExchange(const BoundCall& call, int launch, Pending& pending,
                                       Clues& clues);
  absl::Status Exchange(const BoundCall& call, const Execution& execution, int launch,
                        bool can_launch);
  absl::Status Reserve(Block& block, int64_t bytes);
  absl::Status MakeRoom(int64_t report_bytes);
  absl::Status Drain();
  bool HasCalls() const { return !batches_[0].calls.empty() || !batches_[1].calls.empty(); }
  void Retire(Batch& batch);
  bool Blocks(const BoundCall& call) const { return !lent_ || call.operands->any_on_host(); }

  const std::shared_ptr<Accelerator> device_;
  const bool lent_;
  Runtime& runtime_;

  std::mutex captured_mutex_;       // Apart from the other, which a wait holds for long.
  std::vector<Captured> captured_;  // Changed under both locks.

  std::mutex mutex_;  // Guards the members below.
  Block workspace_;
  Block staging_;
  Block captured_workspace_;  // Apart, since a replay may run on another stream.
  std::array<Batch, DeviceStream::kMarks> batches_;
  int filling_ = 0;
  absl::Status unreported_;
  bool blamed_ = false;                   // A call has been blamed for the device's fault.
  std::unique_ptr<DeviceStream> stream_;  // Last, so that it ends before the memory goes.
};

// The result refers to the call, and to `host_inputs`, which this fills in.
Incident IncidentOf(const BoundCall& call, Buffers& host_inputs);

}  // namespace tilejit::engine
