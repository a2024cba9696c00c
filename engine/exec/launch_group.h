#pragma once

#include <cstdint>

#include "absl/status/statusor.h"

#include "engine/exec/executable.h"

namespace tilejit::engine {

// Consecutive launches whose tasks a pool takes as one list, with one barrier at the end.
struct LaunchGroup {
  int begin = 0;
  int end = 0;
  int halvings = 0;   // See ir::GridAxis::least_step.
  int64_t tasks = 0;  // Of all the launches.
};

// The group that starts at launch `begin`, with tasks that are fine enough for `workers`.
absl::StatusOr<LaunchGroup> LaunchGroupAt(const Execution& execution, int begin, int workers);

}  // namespace tilejit::engine
