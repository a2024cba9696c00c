// The tilejit_communicator_* functions.

#include "frontends/c/communicator.h"

#include <algorithm>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "engine/ranks/collective.h"
#include "engine/ranks/local_transport.h"
#include "frontends/c/boundary.h"
#include "frontends/c/host_transport.h"
#include "ir/graph/ranks.h"

namespace tilejit::c {
namespace {

absl::Status CheckRankCount(int ranks) {
  if (ranks >= 1 && ranks <= ir::kMaxRanks) return absl::OkStatus();
  return BadInput("a communicator has 1 to ", ir::kMaxRanks, " ranks, not ", ranks);
}

absl::StatusOr<engine::CommunicatorOptions> ReadCommunicatorOptions(
    const tilejit_communicator_options* given) {
  TJ_ASSIGN_OR_RETURN(const auto theirs, ReadSized("tilejit_communicator_options", given));
  engine::CommunicatorOptions options;
  if (theirs.timeout_ms != 0) options.timeout = std::chrono::milliseconds(theirs.timeout_ms);
  options.allreduce_schedule = std::string(OrEmpty(theirs.allreduce_schedule));
  TJ_RETURN_IF_ERROR(options.Check());
  return options;
}

// Stands for every failed communicator whose cause is not known, or finds no memory.
tilejit_communicator shared_failure;

}  // namespace

absl::StatusOr<engine::Communicator*> ReadCommunicator(const tilejit_communicator& given) {
  if (given.impl) return given.impl.get();
  return BadInput("the communicator could not be made",
                  given.failure.empty()
                      ? ", or was moved from; check its status, and make a new one"
                      : absl::StrCat(": ", given.failure));
}

tilejit_status TellPeers(tilejit_status code, const engine::Function* function,
                         const tilejit_context* context) {
  Report([&] {
    const absl::StatusOr<tilejit_context> given = ReadSized("tilejit_context", context);
    if (!given.ok() || !given->communicator || !given->communicator->impl) return absl::OkStatus();
    if (!function || ir::SpansRanks(function->graph())) {
      const char* const cause = tilejit_last_error();
      engine::Collective(given->communicator->impl.get())
          .Withdraw(code == TILEJIT_REFUSED ? Refused(cause) : BadInput(cause));
    }
    return absl::OkStatus();
  });
  return code;
}

}  // namespace tilejit::c

namespace c = tilejit::c;
namespace engine = tilejit::engine;

tilejit_status tilejit_communicator_create(const tilejit_transport* transport,
                                           const tilejit_communicator_options* options,
                                           tilejit_communicator** communicator) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::ClearResult("communicator", communicator));
    TJ_RETURN_IF_ERROR(c::CheckNotNull("transport", transport));
    TJ_ASSIGN_OR_RETURN(const auto given, c::ReadSized("tilejit_transport", transport));
    auto owned = std::make_unique<c::HostTransport>(given);
    TJ_RETURN_IF_ERROR(c::CheckRankCount(given.ranks));
    if (given.rank < 0 || given.rank >= given.ranks || given.all_to_all == nullptr) {
      return tilejit::BadInput("the transport needs an `all_to_all`, and a `rank` from 0 to ",
                               given.ranks - 1);
    }
    TJ_ASSIGN_OR_RETURN(auto chosen, c::ReadCommunicatorOptions(options));
    *communicator = new tilejit_communicator{
        std::make_unique<engine::Communicator>(std::move(owned), std::move(chosen))};
    return absl::OkStatus();
  });
}

tilejit_status tilejit_communicator_create_local(int32_t ranks,
                                                 const tilejit_communicator_options* options,
                                                 tilejit_communicator** communicators) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::CheckNotNull("communicators", communicators));
    TJ_RETURN_IF_ERROR(c::CheckRankCount(ranks));
    std::fill_n(communicators, ranks, nullptr);
    TJ_ASSIGN_OR_RETURN(const auto chosen, c::ReadCommunicatorOptions(options));
    std::vector<std::unique_ptr<tilejit_communicator>> made(ranks);
    for (auto& transport : engine::MakeLocalTransports(ranks)) {
      const int rank = transport->rank();
      made[rank].reset(new tilejit_communicator{
          std::make_unique<engine::Communicator>(std::move(transport), chosen)});
    }
    for (int rank = 0; rank < ranks; ++rank) communicators[rank] = made[rank].release();
    return absl::OkStatus();
  });
}

tilejit_communicator* tilejit_communicator_failed(const char* cause) {
  try {
    return cause ? new tilejit_communicator{nullptr, cause} : &c::shared_failure;
  } catch (const std::bad_alloc&) {
    return &c::shared_failure;
  }
}

void tilejit_communicator_destroy(tilejit_communicator* communicator) {
  if (communicator != &c::shared_failure) delete communicator;
}

tilejit_status tilejit_communicator_withdraw(tilejit_communicator* communicator,
                                             const char* reason) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::CheckNotNull("communicator", communicator));
    TJ_ASSIGN_OR_RETURN(engine::Communicator* const impl, c::ReadCommunicator(*communicator));
    engine::Collective(impl).Withdraw(tilejit::Fault(c::OrEmpty(reason)));
    return absl::OkStatus();
  });
}
