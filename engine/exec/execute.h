#pragma once

#include "engine/function_state.h"

namespace tilejit::engine {

// Runs a bound call: on a device, launch by launch on the host, or on Eigen.
absl::Status Execute(FunctionState& function, const BoundCall& call, TaskPool& pool);
// Counts and traces a call that ran from `start` to `end`.
void Finish(FunctionState& function, const BoundCall& call, const absl::Status& status,
            int64_t start, int64_t end);
absl::Status ExecuteAndFinish(FunctionState& function, BoundCall& call, TaskPool& pool);

}  // namespace tilejit::engine
