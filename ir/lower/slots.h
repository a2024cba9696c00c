#pragma once

#include <cstdint>

#include "absl/types/span.h"

#include "ir/plan/plan.h"

namespace tilejit::ir {

// Gives each temporary, at its first launch, the free slot that is closest to it in size at the
// `typical` values of the symbols.
void AssignSlots(absl::Span<const int64_t> typical, Plan& plan);

}  // namespace tilejit::ir
