#pragma once

#include "absl/types/span.h"

#include "backends/ascend/program/program.h"

// Loop-invariant code motion for a vector core: constants, tables, and rows that every trip loads,
// such as a norm's weights. The body has no addresses or flags yet.
namespace tilejit::ascend::compile {

// Moves such statements out of each of the body's loops.
void HoistFromLoops(Chip chip, Body& body);

// Removes and returns the statements that do the same for any values of `varying`. They must be put
// back before the rest, and may run only if the rest does.
Block TakeInvariants(Chip chip, Body& body, absl::Span<const VariableId> varying);

}  // namespace tilejit::ascend::compile
