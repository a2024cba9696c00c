#pragma once

#include "engine/exec/launch_group.h"
#include "engine/function_state.h"

namespace tilejit::engine {

// Runs a bound call: on a device, launch by launch on the host, or on Eigen.
absl::Status Execute(FunctionState& function, const BoundCall& call, TaskPool& pool);
// Runs, counts and traces the host's launches from `begin` up to `end`.
absl::Status RunLaunches(FunctionState& function, const BoundCall& call, int begin, int end,
                         TaskPool& pool);
// Traces each of the group's kernels, from `start` until now.
void TraceGroup(FunctionState& function, const BoundCall& call, const LaunchGroup& group,
                int64_t start);
// Counts and traces a call that ran from `start` to `end`.
void Finish(FunctionState& function, const BoundCall& call, const absl::Status& status,
            int64_t start, int64_t end);
absl::Status ExecuteAndFinish(FunctionState& function, BoundCall& call, TaskPool& pool);

}  // namespace tilejit::engine
