#pragma once

#include "absl/types/span.h"

#include "backends/ascend/program/program.h"
#include "ir/plan/plan.h"

namespace tilejit::ascend::compile {

// As ir::TaskCount.
Expr TaskCountOf(absl::Span<const ir::GridAxis> grid);

// Turns the body of one task into that of a core, which takes every `blocks`th task, however many
// cores the launch has. Defines `starts`: where the task begins along each axis of the grid.
void SpreadTasks(absl::Span<const ir::GridAxis> grid, absl::Span<const VariableId> starts,
                 Body& body);

}  // namespace tilejit::ascend::compile
