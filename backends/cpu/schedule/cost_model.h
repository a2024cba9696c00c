#pragma once

#include "backends/cpu/isa.h"
#include "backends/cpu/schedule/target.h"

// Chooses a matmul's form and tile from estimated cycles and from the caches' sizes. No choice
// depends on the thread count.
namespace tilejit::cpu {

// The rows that one task typically has.
int64_t TypicalRows(const ir::MatmulProblem& problem);

// The best schedule of each form. Dots need weights that are contiguous along the depth.
MatmulSchedule DotSchedule(const Isa& isa, const ir::MatmulProblem& problem);
MatmulSchedule PanelSchedule(const Isa& isa, const ir::MatmulProblem& problem);
// Panels, but dots for a task that turns out to have at most `few` rows.
MatmulSchedule MixedSchedule(const Isa& isa, const ir::MatmulProblem& problem, int64_t few);

// If `batch_invariant`, nothing that decides the order of a row's sums depends on the row count.
MatmulSchedule ModelledSchedule(const Isa& isa, const ir::MatmulProblem& problem,
                                bool batch_invariant);

}  // namespace tilejit::cpu
