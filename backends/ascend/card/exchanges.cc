#include "backends/ascend/card/exchanges.h"

#include <algorithm>
#include <string>

#include "absl/container/inlined_vector.h"

#include "backends/ascend/card/card_stream.h"
#include "backends/ascend/card/windows.h"
#include "backends/ascend/program/text.h"
#include "ir/support/status.h"

namespace tilejit::ascend::card {
namespace {

CardStream& StreamOf(const LaunchRequest& request) {
  return static_cast<CardStream&>(*request.stream);
}

}  // namespace

WindowLayout Exchanges::LayoutFor(const LaunchRequest& request) const {
  return {request.peers->ranks(), StreamOf(request).Clusters(clusters_) * kVectorCoresPerCluster};
}

absl::StatusOr<CollectiveCall> Exchanges::Plan(const LaunchRequest& request) const {
  const Card& card = StreamOf(request).card();
  // The kernel gives up, and names the rank that is missing, before the device would stop it.
  const auto patience = std::min(request.peers->timeout(), card.settings().wait_limit * 4 / 5);
  return PlanCollective(*request.exchange, request.symbols, LayoutFor(request),
                        request.peers->rank(), TicksIn(card.chip(), patience),
                        request.peers->allreduce_schedule());
}

absl::StatusOr<const DeviceCode*> Exchanges::Prepare(const LaunchRequest& request, CodeStore& store,
                                                     std::vector<Listing>& rejected) {
  Card& card = StreamOf(request).card();
  TJ_RETURN_IF_ERROR(Windows::Of(*request.peers, card, LayoutFor(request)).status());
  TJ_ASSIGN_OR_RETURN(const CollectiveCall call, Plan(request));
  const std::lock_guard lock(mutex_);
  std::unique_ptr<CardCode>& code = kernels_[call.collective];
  if (code == nullptr) {
    TJ_ASSIGN_OR_RETURN(const Program program, GenerateCollective(card.chip(), call.collective));
    const std::string text = PrintProgram(program);
    const auto build = [&](std::string& toolchain) -> absl::StatusOr<std::string> {
      TJ_RETURN_IF_ERROR(refusals_[call.collective]);
      Bundle bundle;
      const absl::Status status = toolchain_->Build(text, bundle, toolchain);
      if (status.ok()) return bundle.Pack();
      if (absl::IsUnimplemented(status)) refusals_[call.collective] = status;
      rejected = std::move(bundle.files);
      return status;
    };
    const std::string subject = absl::StrCat("exchange ", program.kernels[0].name, " of ",
                                             call.collective.ranks, " ranks, ", Digest(text));
    TJ_ASSIGN_OR_RETURN(const std::string packed, store.FindOrMake(subject, build));
    TJ_ASSIGN_OR_RETURN(Bundle bundle, Bundle::Unpack(packed));
    TJ_ASSIGN_OR_RETURN(code, CardCode::Load(card.chip(), std::move(bundle), clusters_));
  }
  TJ_RETURN_IF_ERROR(code->LoadOnto(card));
  return code.get();
}

absl::Status Exchanges::Launch(const LaunchRequest& request) {
  CardStream& stream = StreamOf(request);
  const WindowLayout layout = LayoutFor(request);
  TJ_ASSIGN_OR_RETURN(std::shared_ptr<Windows> windows,
                      Windows::Of(*request.peers, stream.card(), layout));
  if (windows == nullptr) {
    TJ_ASSIGN_OR_RETURN(windows, Windows::Open(stream.card(), *request.peers, layout));
  }
  TJ_ASSIGN_OR_RETURN(const CollectiveCall call, Plan(request));
  absl::InlinedVector<Buffer, 8> buffers(request.buffers.begin(), request.buffers.end());
  buffers.push_back(windows->table());
  stream.Watch(std::move(windows));
  const std::lock_guard lock(mutex_);
  // The peers have launched theirs, which would take our next call's signals for this one's.
  return request.peers->Break(
      kernels_.at(call.collective)
          ->Launch({.buffers = buffers, .symbols = call.symbols, .stream = &stream}));
}

}  // namespace tilejit::ascend::card
