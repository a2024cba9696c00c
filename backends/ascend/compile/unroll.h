#pragma once

#include "backends/ascend/program/program.h"

namespace tilejit::ascend::compile {

// Double buffering. Each loop that transfers tiles of its own does two trips' work at a time, with
// other tiles for the second, so that placement can give the two different slots. The addresses and
// flags then stay constants, which the checker can follow.
//
// `task` is the part of the body that one task runs. There are no addresses or flags yet. A long
// loop is left as it is: it computes for long enough to refill a tile that it has done with.
// Returns whether a loop over such tasks would gain from the same.
bool UnrollTransfers(Chip chip, Body& body, Block& task);

// Does the same to one of the body's loops.
void Unroll(Body& body, For& loop);

}  // namespace tilejit::ascend::compile
