#include "backends/ascend/card/card_stream.h"

#include <algorithm>

#include "backends/ascend/card/status_codes.h"
#include "backends/ascend/card/windows.h"
#include "ir/support/status.h"

namespace tilejit::ascend::card {

template <typename... Parameters, typename... Arguments>
absl::Status CardStream::Call(const char* name, int (*function)(Parameters...),
                              Arguments... arguments) {
  TJ_RETURN_IF_ERROR(card_->CheckUsable());
  const Card::Scope scope(*card_, lent_);
  return card_->Check(function(arguments...), name);
}

absl::StatusOr<std::unique_ptr<CardStream>> CardStream::Open(std::shared_ptr<Card> card,
                                                             void* lent) {
  std::unique_ptr<CardStream> stream(new CardStream(std::move(card), lent));
  const Acl& acl = stream->acl_;
  if (lent == nullptr) {
    TJ_RETURN_IF_ERROR(stream->Call("aclrtCreateStream", acl.aclrtCreateStream, &stream->handle_));
  }
  for (void*& event : stream->events_) {
    TJ_RETURN_IF_ERROR(stream->Call("aclrtCreateEventExWithFlag", acl.aclrtCreateEventExWithFlag,
                                    &event, Acl::kEventTracksProgress));
  }
  const Card::Scope scope(*stream->card_, stream->lent_);
  TJ_ASSIGN_OR_RETURN(stream->clusters_, stream->card_->CountClusters(stream->handle_));
  return stream;
}

// The host may have destroyed its stream by now, so this asks the events.
CardStream::~CardStream() {
  if (!card_->HasRuntime()) return;
  const Card::Scope scope(*card_, lent_);
  const int32_t limit = stuck_ ? 1 : card_->settings().wait_limit.count();
  bool running = unmarked_;
  for (int mark = 0; mark < kMarks && !running; ++mark) {
    if (!awaited_[mark]) continue;
    const int code = acl_.aclrtSynchronizeEventWithTimeout(events_[mark], limit);
    running = IsHostTimeout(code);
    if (IsDeviceFault(code)) card_->Check(code, "aclrtSynchronizeEventWithTimeout").IgnoreError();
  }
  SetStuck(running);
  for (void* event : events_) {
    if (event != nullptr) acl_.aclrtDestroyEvent(event);
  }
  if (lent_ || handle_ == nullptr) return;
  if (stuck_ && acl_.aclrtStreamAbort(handle_) == 0) SetStuck(false);
  // aclrtDestroyStream would wait for tasks that a fault has left behind.
  if (!stuck_) acl_.aclrtDestroyStreamForce(handle_);
}

void CardStream::SetStuck(bool stuck) {
  card_->CountStuckStreams(int{stuck} - int{stuck_});
  stuck_ = stuck;
}

absl::StatusOr<bool> CardStream::IsCapturing() {
  int32_t state = 0;
  void* graph = nullptr;
  if (lent_ && acl_.aclmdlRICaptureGetInfo != nullptr && card_->CheckUsable().ok()) {
    TJ_RETURN_IF_ERROR(
        Call("aclmdlRICaptureGetInfo", acl_.aclmdlRICaptureGetInfo, handle_, &state, &graph));
  }
  return capturing_ = state != 0;
}

absl::Status CardStream::CopyToPinned(std::byte* to, const void* from, int64_t bytes) {
  return Call("aclrtMemcpyAsync", acl_.aclrtMemcpyAsync, to, bytes, from, bytes, Acl::kDeviceToHost,
              handle_);
}

absl::Status CardStream::Copy(void* to, const void* from, int64_t bytes) {
  TJ_RETURN_IF_ERROR(Call("aclrtMemcpyAsync", acl_.aclrtMemcpyAsync, to, bytes, from, bytes,
                          Acl::kDeviceToDevice, handle_));
  unmarked_ |= !capturing_;
  return absl::OkStatus();
}

// Even in quarantine, since only a mark can tell when the memory of earlier kernels is free.
absl::Status CardStream::Mark(int mark) {
  if (stuck_) return card_->CheckUsable();
  const Card::Scope scope(*card_, lent_);
  TJ_RETURN_IF_ERROR(
      card_->Check(acl_.aclrtRecordEvent(events_[mark], handle_), "aclrtRecordEvent"));
  awaited_[mark] = true;
  unmarked_ = false;
  return absl::OkStatus();
}

// Even in quarantine, since what was enqueued before may still write the caller's tensors.
absl::Status CardStream::WaitFor(const char* name, int (*function)(void*, int32_t), void* handle) {
  absl::Status before = card_->CheckUsable();
  if (stuck_ || !card_->HasRuntime()) TJ_RETURN_IF_ERROR(before);
  const Card::Scope scope(*card_, lent_);
  const int code = function(handle, card_->settings().wait_limit.count());
  if (IsHostTimeout(code)) SetStuck(true);
  // A stream that reports a fault has come to its end.
  if (handle == handle_ && !stuck_) unmarked_ = false;
  return before.ok() ? card_->CheckWait(code, name) : before;
}

absl::Status CardStream::WaitForMark(int mark) {
  if (!awaited_[mark]) return absl::OkStatus();
  TJ_RETURN_IF_ERROR(WaitFor("aclrtSynchronizeEventWithTimeout",
                             acl_.aclrtSynchronizeEventWithTimeout, events_[mark]));
  awaited_[mark] = false;
  return absl::OkStatus();
}

absl::Status CardStream::Wait() {
  TJ_RETURN_IF_ERROR(WaitFor("aclrtSynchronizeStreamWithTimeout",
                             acl_.aclrtSynchronizeStreamWithTimeout, handle_));
  awaited_ = {};
  absl::Status status;
  for (const auto& windows : watched_) status.Update(windows->CheckNoRankIsMissing());
  watched_.clear();
  return status;
}

absl::Status CardStream::WaitForPeers() {
  const Card::Scope scope(*card_);
  const int code =
      acl_.aclrtSynchronizeStreamWithTimeout(handle_, card_->settings().wait_limit.count());
  if (code == 0) return absl::OkStatus();
  acl_.aclrtStreamAbort(handle_);
  return absl::UnavailableError(
      absl::StrCat("some rank did not come: ",
                   StatusOfCode(code, "aclrtSynchronizeStreamWithTimeout").message()));
}

void CardStream::Watch(std::shared_ptr<Windows> windows) {
  if (std::ranges::count(watched_, windows) == 0) watched_.push_back(std::move(windows));
}

absl::Status CardStream::Launch(void* function, int blocks, bool all_at_once,
                                absl::Span<uint64_t> arguments,
                                absl::Span<Acl::Placeholder> placeholders) {
  // A little under the host's limit: the device then ends a hung kernel, and logs which it was.
  const uint32_t seconds = std::max<int64_t>(card_->settings().wait_limit.count() * 9 / 10'000, 1);
  Acl::Option list[] = {{Acl::kTimeoutSeconds, {seconds}}, {Acl::kScheduleMode, {Acl::kBatchMode}}};
  Acl::Options options{list, all_at_once ? 2u : 1u};
  TJ_RETURN_IF_ERROR(
      Call("aclrtLaunchKernelWithHostArgs", acl_.aclrtLaunchKernelWithHostArgs, function, blocks,
           handle_, &options, arguments.data(), arguments.size() * sizeof(uint64_t),
           placeholders.empty() ? nullptr : placeholders.data(), placeholders.size()));
  unmarked_ |= !capturing_;
  return absl::OkStatus();
}

}  // namespace tilejit::ascend::card
