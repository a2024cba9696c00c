#pragma once

#include <cstdint>

#include "absl/status/status.h"

#include "backends/ascend/program/program.h"
#include "backends/backend.h"

namespace tilejit::ascend {

struct SimOptions {
  int clusters = 0;  // 0 for the chip's default.
  // These stand in for the device's time-out: a core that goes past either has hung. A statement's
  // cost to the host follows its cycles, so the second bounds a loop of large instructions.
  int64_t max_statements = int64_t{1} << 28;
  int64_t max_cycles = int64_t{1} << 30;
};

// Runs one kernel of a parsed program on every core, on bytes at the addresses that the hardware
// would use. The program need not have passed the checker.
//
// Returns a Fault that names kernel, core and statement for an access out of bounds, undefined
// bytes that reach a result, a race, a deadlock or a hang. Races are found by happens-before, so
// they do not depend on timing. Where a chip is known to compute the wrong thing silently, so does
// this. Outputs keep what was written before a fault, the faulting store included.
absl::Status Simulate(const Program& program, const LaunchRequest& request,
                      const SimOptions& options = {});

}  // namespace tilejit::ascend
