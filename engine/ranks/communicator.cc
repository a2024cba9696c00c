#include "engine/ranks/communicator.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/debugging/leak_check.h"
#include "absl/strings/str_join.h"

#include "backends/ascend/comm/collective.h"
#include "engine/guarded.h"
#include "ir/support/status.h"
#include "ir/types/dim.h"

namespace tilejit::engine {

absl::Status CommunicatorOptions::Check() const {
  TJ_RETURN_IF_ERROR(ascend::ParseAlgorithm(allreduce_schedule).status());
  if (timeout.count() > 0 && timeout <= kLongestTimeout) return absl::OkStatus();
  return BadInput("the time-out is ", timeout.count(), " ms; give 1 ms to 24 hours");
}

Communicator::Communicator(std::unique_ptr<Transport> transport, CommunicatorOptions options)
    : transport_(std::move(transport)),
      options_(std::move(options)),
      rank_(transport_->rank()),
      send_bytes_(transport_->ranks()),
      receive_bytes_(send_bytes_.size()),
      missing_(send_bytes_.size()) {}

Communicator::~Communicator() {
  if (in_flight_) absl::IgnoreLeak(buffers_.release());
}

absl::Status Communicator::AllGather(absl::Span<const std::byte> mine, absl::Span<std::byte> all) {
  const size_t bytes = mine.size();
  const auto size = [&](int) { return bytes; };
  const auto keep = [&](int peer, const std::byte* message) {
    std::copy_n(message, bytes, all.data() + peer * bytes);
  };
  keep(rank_, mine.data());
  return AllToAll(
      {size, size, [&](int, std::byte* message) { std::ranges::copy(mine, message); }, keep});
}

absl::Status Communicator::AllToAll(const Messages& messages) {
  if (!broken_.ok()) {
    return Fault("the communicator is broken, so make a new one on every rank; it failed with: ",
                 broken_.message());
  }
  return ranks() == 1 ? absl::OkStatus() : Break(Guarded([&] { return Swap(messages); }));
}

absl::Status Communicator::Break(absl::Status cause) {
  broken_.Update(cause);
  return cause;
}

absl::Status Communicator::Swap(const Messages& messages) {
  for (int peer = 0; peer < ranks(); ++peer) {
    if (peer == rank_) continue;
    send_bytes_[peer] = messages.send_bytes(peer);
    receive_bytes_[peer] = messages.receive_bytes(peer);
  }
  const size_t total = std::reduce(send_bytes_.begin(), send_bytes_.end());
  const size_t inbox_offset = ir::RoundUp(total, alignof(std::max_align_t));
  const size_t bytes = std::reduce(receive_bytes_.begin(), receive_bytes_.end(), inbox_offset);
  TJ_ASSIGN_OR_RETURN(Workspaces::Loan loan, buffers_->Borrow(bytes));
  std::byte* const outbox = loan->memory().data();
  std::byte* const inbox = outbox + inbox_offset;

  std::byte* message = outbox;
  for (int peer = 0; peer < ranks(); message += send_bytes_[peer++]) {
    if (peer != rank_) messages.write(peer, message);
  }
  in_flight_ = true;
  Workspaces::Block* const lent = loan.release();  // For ever, unless the round completes.
  const absl::Status status = transport_->AllToAll(
      {outbox, send_bytes_, inbox, receive_bytes_, options_.timeout, absl::MakeSpan(missing_)});
  if (!status.ok()) return Blame(status);
  in_flight_ = false;
  loan.reset(lent);
  sent_bytes_ += total;

  message = inbox;
  for (int peer = 0; peer < ranks(); message += receive_bytes_[peer++]) {
    if (peer != rank_) messages.read(peer, message);
  }
  return absl::OkStatus();
}

absl::Status Communicator::Blame(const absl::Status& failure) const {
  std::vector<int> missing;
  for (int peer = 0; peer < ranks(); ++peer) {
    if (missing_[peer] != 0) missing.push_back(peer);
  }
  if (missing.empty())
    return Fault("the transport of rank ", rank_, " failed: ", failure.message());
  return Fault("rank ", rank_, " had no answer from rank", missing.size() > 1 ? "s " : " ",
               absl::StrJoin(missing, ", "), " within ", options_.timeout.count(),
               " ms; see that every rank is alive and makes the same calls, or raise the time-out");
}

}  // namespace tilejit::engine
