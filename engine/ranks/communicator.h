#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"

#include "backends/peers.h"
#include "engine/exec/workspace.h"
#include "engine/ranks/transport.h"

namespace tilejit::engine {

inline constexpr std::chrono::seconds kLongestTimeout = std::chrono::hours(24);

struct CommunicatorOptions {
  absl::Status Check() const;

  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  std::string allreduce_schedule;  // See Peers.
};

// One rank's end of a transport. It serves one call at a time. The transport sees only buffers of
// this class's, so a message that comes after its time-out cannot reach a caller's memory.
class Communicator final : public Peers {
 public:
  explicit Communicator(std::unique_ptr<Transport> transport, CommunicatorOptions options = {});
  ~Communicator() override;

  int rank() const override { return rank_; }
  int ranks() const override { return send_bytes_.size(); }
  std::chrono::milliseconds timeout() const override { return options_.timeout; }
  bool shares_memory() const override { return transport_->shares_memory(); }
  absl::string_view allreduce_schedule() const override { return options_.allreduce_schedule; }
  std::shared_ptr<void>& backend_state() override { return backend_state_; }
  absl::Status AllGather(absl::Span<const std::byte> mine, absl::Span<std::byte> all) override;
  absl::Status Break(absl::Status cause) override;

  // Each function is called for the other ranks, in order.
  struct Messages {
    absl::FunctionRef<size_t(int peer)> send_bytes;
    absl::FunctionRef<size_t(int peer)> receive_bytes;
    absl::FunctionRef<void(int peer, std::byte* message)> write;
    absl::FunctionRef<void(int peer, const std::byte* message)> read;
  };
  // A failure breaks the communicator.
  absl::Status AllToAll(const Messages& messages);

  // False if another call is using the communicator.
  bool Claim() { return !claimed_.test_and_set(std::memory_order_acquire); }
  void Release() { claimed_.clear(std::memory_order_release); }
  int64_t sent_bytes() const { return sent_bytes_; }

 private:
  absl::Status Swap(const Messages& messages);
  absl::Status Blame(const absl::Status& failure) const;

  const std::unique_ptr<Transport> transport_;
  const CommunicatorOptions options_;
  const int rank_;
  std::vector<size_t> send_bytes_;
  std::vector<size_t> receive_bytes_;
  std::vector<uint8_t> missing_;
  std::unique_ptr<Workspaces> buffers_ = std::make_unique<Workspaces>();
  bool in_flight_ = false;  // The transport has not given a buffer back.
  absl::Status broken_;
  int64_t sent_bytes_ = 0;
  std::atomic_flag claimed_;
  std::shared_ptr<void> backend_state_;
};

}  // namespace tilejit::engine
