#pragma once

#include <memory>

#include "absl/status/statusor.h"

#include "engine/ranks/collective.h"
#include "engine/ranks/communicator.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/outputs.h"
#include "ir/graph/graph.h"
#include "ir/support/status.h"

// `run` as one of the ranks that mpirun has started.
namespace tilejit::cli {

// The arguments with this rank's number in place of each "{rank}" in a path. With no launcher, 0.
Arguments ForThisRank(Arguments arguments);

// Meets the other ranks, and checks that they have the same graph and other outputs, or tells them
// that this one has no graph. Gives null, and starts no MPI, unless the graph spans ranks and a
// launcher is there.
absl::StatusOr<std::unique_ptr<engine::Communicator>> JoinRanks(
    const Arguments& given, const absl::StatusOr<ir::Graph>& graph,
    absl::Span<const Output> outputs);

// For a step before a call, whose failure the other ranks must hear of.
inline absl::Status OrWithdraw(engine::Communicator* communicator, absl::Status status) {
  if (communicator && !status.ok()) engine::Collective(communicator).Withdraw(status);
  return status;
}

template <typename T>
absl::StatusOr<T> OrWithdraw(engine::Communicator* communicator, absl::StatusOr<T> result) {
  TJ_RETURN_IF_ERROR(OrWithdraw(communicator, result.status()));
  return result;
}

}  // namespace tilejit::cli
