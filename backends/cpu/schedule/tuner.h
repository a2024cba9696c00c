#pragma once

#include <vector>

#include "absl/status/statusor.h"

#include "backends/cpu/isa.h"
#include "backends/cpu/schedule/target.h"

// Times the cost model's choice and its neighbours on this machine.
namespace tilejit::cpu {

// The model's choice comes first.
std::vector<MatmulSchedule> CandidateSchedules(const Isa& isa, const ir::MatmulProblem& problem,
                                               bool batch_invariant);

// The seconds that each schedule takes, on one thread, for a part of the problem with made-up
// weights that come from memory.
absl::StatusOr<std::vector<double>> TimeSchedules(const Isa& isa, const ir::MatmulProblem& problem,
                                                  const std::vector<MatmulSchedule>& schedules);

// The index of the fastest. The first stands unless it is beaten by more than timing's noise.
size_t Winner(const std::vector<double>& seconds);

MatmulSchedule TunedSchedule(const Isa& isa, const ir::MatmulProblem& problem,
                             bool batch_invariant);

}  // namespace tilejit::cpu
