#pragma once

#include "backends/ascend/program/program.h"

namespace tilejit::ascend::compile {

// Lets a vector instruction write its result over a source that nothing reads afterwards, so that
// larger tiles fit in UB. The result becomes a view of the source, and a mere copy is dropped.
//
// The body has no addresses or flags yet. Tiles that another pipe fills or empties keep their own
// bytes, since they take turns in slots.
void ComputeInPlace(Chip chip, Body& body);

}  // namespace tilejit::ascend::compile
