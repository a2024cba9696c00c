#include "backends/ascend/fabric/windows.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "backends/ascend/program/chip.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {
namespace {

bool Reaches(int32_t value, int64_t epoch) {
  return static_cast<int32_t>(static_cast<uint32_t>(value) - static_cast<uint32_t>(epoch)) >= 0;
}

constexpr absl::string_view kEarlySignal = ", as when a signal goes before its data";
constexpr absl::string_view kLateInitialization = "late initialization, which can erase a signal,";

std::string Describe(Spot spot) {
  return absl::StrCat(" at byte ", spot.byte, " of rank ", spot.rank, "'s window: ");
}

absl::Status RaceOnWindow(const Visit& earlier, const Visit& later, Spot spot) {
  const bool late = earlier.kind == Visit::kInitialize || later.kind == Visit::kInitialize;
  return Fault(late ? kLateInitialization : "race", Describe(spot), "nothing orders this after ",
               earlier.Describe(),
               earlier.kind == Visit::kPut && later.kind == Visit::kGet ? kEarlySignal : "");
}

}  // namespace

void Join(const Clock& from, Clock& into) {
  std::ranges::transform(from, into, into.begin(), std::ranges::max);
}

Windows::Windows(int ranks, int blocks, int64_t bytes)
    : ranks_(ranks), blocks_(blocks), bytes_(bytes), logs_(ranks) {
  for (int rank = 0; rank < ranks; ++rank) {
    // Only the pages in use are ever touched.
    memories_.push_back(std::make_unique_for_overwrite<std::byte[]>(bytes));
    table_.push_back(memories_.back().get());
  }
}

absl::Status Windows::Record(Visitor& visitor, Visit::Kind kind, const Event& event, Spot spot,
                             int64_t bytes) {
  const auto visit =
      std::make_shared<Visit>(Visit{kind, visitor.rank, visitor.block, visitor.job, event});
  const auto is_over = [&](const Visit& earlier) {
    if (visitor.clock[earlier.rank] > earlier.job) return true;
    const bool own = earlier.rank == visitor.rank && earlier.block == visitor.block;
    return own ? visitor.pipes->Ordered(earlier.event, event)
               : visitor.clock[ClockIndex(earlier.rank, earlier.block)] >= earlier.release;
  };
  const Visit* rival = logs_[spot.rank].Record(spot.byte, spot.byte + bytes, visit, is_over);
  if (rival != nullptr) return RaceOnWindow(*rival, *visit, spot);
  visitor.unreleased.push_back(visit);
  return absl::OkStatus();
}

absl::Status Windows::Initialize(Visitor& host, absl::Span<const int32_t> words) {
  const int64_t bytes = std::ssize(words) * ByteSize(Type::kI32);
  if (bytes > bytes_) return Fault("out of bounds: ", bytes, " bytes of a window of ", bytes_);
  TJ_RETURN_IF_ERROR(Record(host, Visit::kInitialize, {}, {host.rank, 0}, bytes));
  std::copy_n(reinterpret_cast<const std::byte*>(words.data()), bytes, memories_[host.rank].get());
  notices_.erase(notices_.lower_bound({host.rank, 0}), notices_.lower_bound({host.rank, bytes}));
  return absl::OkStatus();
}

absl::Status Windows::Transfer(Visitor& core, const Event& event, bool puts, Spot spot,
                               int64_t bytes) {
  if (!puts && !logs_[spot.rank].IsWritten(spot.byte, spot.byte + bytes)) {
    return Fault("undefined bytes", Describe(spot), "nothing has written them yet", kEarlySignal);
  }
  return Record(core, puts ? Visit::kPut : Visit::kGet, event, spot, bytes);
}

int32_t Windows::ValueAt(Spot signal) const {
  int32_t value;
  std::memcpy(&value, &memories_[signal.rank][signal.byte], sizeof value);
  return value;
}

absl::Status Windows::CheckIsSignal(Spot signal) const {
  if (signal.byte % kCacheLineBytes != 0) return Fault("the signal does not start a cache line");
  if (logs_[signal.rank].IsWritten(signal.byte, signal.byte + kCacheLineBytes)) {
    return absl::OkStatus();
  }
  return Fault(kLateInitialization, Describe(signal), "that rank has not initialized it yet");
}

absl::Status Windows::Notify(Visitor& core, const Event& event, Spot signal, int64_t epoch) {
  TJ_RETURN_IF_ERROR(CheckIsSignal(signal));
  TJ_RETURN_IF_ERROR(Record(core, Visit::kNotify, event, signal, kCacheLineBytes));
  const int32_t before = ValueAt(signal), after = static_cast<int32_t>(epoch);
  if (Reaches(before, after)) {
    return Fault("stale signal: its epoch is ", after, ", and rank ", signal.rank, " has had ",
                 before, " already");
  }
  std::memcpy(&memories_[signal.rank][signal.byte], &after, sizeof after);

  const std::shared_ptr<const Visit> notify = core.unreleased.back();
  const int release = ++core.clock[ClockIndex(core.rank, core.block)];
  std::erase_if(core.unreleased, [&](const std::shared_ptr<Visit>& visit) {
    if (visit == notify || core.pipes->Ordered(visit->event, event)) visit->release = release;
    return visit->release == release;
  });
  std::deque<Notice>& notices = notices_[signal];
  // What a rank notes for itself may never be awaited, and would pile up.
  if (signal.rank == core.rank) notices.clear();
  if (notices.empty()) notices.push_back({before});
  notices.push_back({after, notify, core.clock});
  return absl::OkStatus();
}

bool Windows::Pending(Spot signal, int64_t epoch) const {
  return CheckIsSignal(signal).ok() && !Reaches(ValueAt(signal), epoch);
}

absl::Status Windows::Await(Visitor& core, Spot signal, int64_t epoch, int64_t from) {
  TJ_RETURN_IF_ERROR(CheckIsSignal(signal));
  std::deque<Notice>& notices = notices_[signal];
  while (!notices.empty() && !Reaches(notices.front().epoch, epoch)) notices.pop_front();
  if (notices.empty() || notices.front().notify == nullptr) {
    return Fault("stale signal: it had reached epoch ", epoch, " before rank ", from, " set it");
  }
  Notice& notice = notices.front();
  if (notice.answered.value_or(core.job) != core.job) {
    return Fault("stale signal: ", notice.notify->Describe(), " has answered job ",
                 *notice.answered, " already");
  }
  if (notice.notify->rank != from) {
    return Fault("a time-out would blame rank ", from, ", but the signal is ",
                 notice.notify->Describe());
  }
  notice.answered = core.job;
  Join(notice.clock, core.clock);
  return absl::OkStatus();
}

}  // namespace tilejit::ascend::sim
