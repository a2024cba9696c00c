#pragma once

#include <functional>

#include "backends/cpu/matmul/panels.h"

namespace tilejit::cpu {

// Emits the address that a sweep has reached at one of its steps.
using SweepPlace = std::function<llvm::Value*(llvm::Value* step)>;

// One even sweep over the first `row_bytes` of `count` rows, front to back.
SweepPlace Sweep(Emitter& e, Rows rows, int count, llvm::Value* row_bytes, llvm::Value* steps);

// Emits what one trip of a panel microkernel fetches from memory for later, if anything.
using TripFetcher = std::function<void(llvm::Value* trip)>;

// Emits, at the current place, all that is the same for every trip of the call.
TripFetcher MakeTripFetcher(Emitter& e, const Scheme& scheme, int rows, const PanelCall& call);

}  // namespace tilejit::cpu
