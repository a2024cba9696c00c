#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

#include "backends/task_pool.h"
#include "benchmarks/scaling/replay.h"
#include "engine/engine.h"

namespace tilejit::scaling {

using Call = absl::FunctionRef<absl::Status(TaskPool&)>;

// Makes `repeats` calls on a pool that says it has `workers`, but runs and times the tasks one by
// one. Each task gets its median. The last phase has no tasks, and holds the end of the call.
absl::StatusOr<std::vector<RecordedPhase>> Record(Call call, int workers, int repeats);

// The kernels of each phase of a call, from the trace of its engine.
absl::StatusOr<std::vector<std::string>> NamePhases(Call call, int workers,
                                                    const engine::Engine& traced);

}  // namespace tilejit::scaling
