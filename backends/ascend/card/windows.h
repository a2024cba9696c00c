#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"

#include "backends/ascend/card/card.h"
#include "backends/ascend/comm/window.h"
#include "backends/backend.h"

namespace tilejit::ascend::card {

// One rank's communication window, and its peers' as this rank maps them. The ranks are on one
// host, each with a device of its own. They join in an HCCL communicator, whose barrier keeps a
// window from being closed while a peer has it.
class Windows {
 public:
  // Every rank calls it at once. If it fails for one, it does for all.
  static absl::StatusOr<std::shared_ptr<Windows>> Open(Card& card, Peers& peers,
                                                       const WindowLayout& layout);
  ~Windows();

  // The windows that the communicator has opened, or null. Fails if it serves something else.
  static absl::StatusOr<std::shared_ptr<Windows>> Of(Peers& peers, const Card& card,
                                                     const WindowLayout& layout);

  Buffer table() { return {addresses_.data(), layout_.bytes(), layout_.ranks}; }
  // Once the kernels that use them have ended: fails if one has given up on a rank.
  absl::Status CheckNoRankIsMissing() const;

 private:
  struct Hccl;
  struct Offer;
  using Key = std::array<char, Acl::kIpcKeyBytes>;

  Windows(Card& card, const WindowLayout& layout, int rank);

  absl::Status Prepare(Offer& offer);
  absl::Status Publish(absl::Span<const Offer> offers, bool one_process);
  absl::Status Map(absl::Span<const Offer> offers, bool one_process);
  absl::Status Barrier();

  const std::shared_ptr<Card> card_;
  const WindowLayout layout_;
  const int rank_;
  std::unique_ptr<Hccl> hccl_;
  void* communicator_ = nullptr;
  DeviceMemory own_;
  std::vector<DeviceMemory> shared_;  // The peers' windows, if they are threads of this process.
  Key exported_{};
  std::vector<Key> imported_;
  std::vector<void*> addresses_;
  bool is_open_ = false;
  std::unique_ptr<DeviceStream> stream_;
};

}  // namespace tilejit::ascend::card
