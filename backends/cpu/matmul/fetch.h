#pragma once

#include <functional>

#include "backends/cpu/matmul/panels.h"

namespace tilejit::cpu {

// Emits what one trip of a panel microkernel fetches from memory for later, if anything.
using TripFetcher = std::function<void(llvm::Value* trip)>;

// Emits, at the current place, all that is the same for every trip of the call.
TripFetcher MakeTripFetcher(Emitter& e, const Scheme& scheme, int rows, const PanelCall& call);

}  // namespace tilejit::cpu
