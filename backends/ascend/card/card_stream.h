#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "backends/ascend/card/acl.h"
#include "backends/ascend/card/card.h"
#include "backends/device.h"

namespace tilejit::ascend::card {

class Windows;

class CardStream final : public DeviceStream {
 public:
  // See Accelerator::OpenStream.
  static absl::StatusOr<std::unique_ptr<CardStream>> Open(std::shared_ptr<Card> card, void* lent);
  ~CardStream() override;

  absl::StatusOr<bool> IsCapturing() override;
  absl::Status CopyToPinned(std::byte* to, const void* from, int64_t bytes) override;
  absl::Status Copy(void* to, const void* from, int64_t bytes) override;
  absl::Status Mark(int mark) override;
  absl::Status WaitForMark(int mark) override;
  absl::Status Wait() override;

  // The runtime has copied `arguments` when this returns.
  absl::Status Launch(void* function, int blocks, bool all_at_once, absl::Span<uint64_t> arguments,
                      absl::Span<Acl::Placeholder> placeholders);

  // For a stream of ours that holds only HCCL's work. If that is late, it is dropped, and the
  // device is not to blame.
  absl::Status WaitForPeers();
  // Keeps them open until the next wait, which fails if a rank has gone missing.
  void Watch(std::shared_ptr<Windows> windows);

  Card& card() const { return *card_; }
  void* handle() const { return handle_; }
  // How many clusters a launch may use: at most `most`, unless that is 0.
  int Clusters(int most) const { return most > 0 ? std::min(most, clusters_) : clusters_; }

 private:
  CardStream(std::shared_ptr<Card> card, void* lent)
      : card_(std::move(card)), acl_(card_->acl()), handle_(lent), lent_(lent != nullptr) {}

  template <typename... Parameters, typename... Arguments>
  absl::Status Call(const char* name, int (*function)(Parameters...), Arguments... arguments);
  absl::Status WaitFor(const char* name, int (*function)(void*, int32_t), void* handle);
  void SetStuck(bool stuck);

  const std::shared_ptr<Card> card_;
  const Acl& acl_;
  void* handle_;
  const bool lent_;
  int clusters_ = 0;
  std::array<void*, kMarks> events_{};
  std::array<bool, kMarks> awaited_{};  // Marked, and not yet seen to have been passed.
  bool unmarked_ = false;               // A kernel may be running that no mark follows.
  bool capturing_ = false;              // So what is enqueued does not run.
  bool stuck_ = false;
  std::vector<std::shared_ptr<Windows>> watched_;
};

}  // namespace tilejit::ascend::card
