#pragma once

#include "backends/cpu/isa.h"
#include "ir/lower/target.h"

// Chooses a product's form and tile from estimated cycles and from the caches' sizes. No choice
// depends on the thread count.
namespace tilejit::cpu {

// The rows that one task typically has.
int64_t TypicalRows(const ir::ProductProblem& problem);

// The best schedule of each form. Dots need weights that are contiguous along the depth.
ir::ProductSchedule DotSchedule(const Isa& isa, const ir::ProductProblem& problem);
ir::ProductSchedule PanelSchedule(const Isa& isa, const ir::ProductProblem& problem);
// Panels, but dots for a task that turns out to have at most `few` rows.
ir::ProductSchedule MixedSchedule(const Isa& isa, const ir::ProductProblem& problem, int64_t few);

// If `batch_invariant`, nothing that decides the order of a row's sums depends on the row count.
ir::ProductSchedule ModelledSchedule(const Isa& isa, const ir::ProductProblem& problem,
                                     bool batch_invariant);

}  // namespace tilejit::cpu
