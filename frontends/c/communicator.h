#pragma once

#include <memory>
#include <string>

#include "engine/function.h"
#include "engine/ranks/communicator.h"
#include "tilejit/tilejit.h"

struct tilejit_communicator {
  std::unique_ptr<tilejit::engine::Communicator> impl;  // Null if it could not be made.
  std::string failure;
};

namespace tilejit::c {

// Fails for a communicator from tilejit_communicator_failed.
absl::StatusOr<engine::Communicator*> ReadCommunicator(const tilejit_communicator& given);

// For a call that failed with `code` before it reached the engine: tells the ranks that would wait
// for it what tilejit_last_error says. Returns `code`.
tilejit_status TellPeers(tilejit_status code, const engine::Function* function,
                         const tilejit_context* context);

}  // namespace tilejit::c
