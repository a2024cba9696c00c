#pragma once

#include <functional>

#include "backends/cpu/matmul/panels.h"

namespace tilejit::cpu {

// Emits the address that a sweep has reached at one of its steps.
using SweepPlace = std::function<llvm::Value*(llvm::Value* step)>;

// One even sweep over the first `row_bytes` of `count` rows, front to back.
SweepPlace Sweep(Emitter& e, Rows rows, int count, llvm::Value* row_bytes, llvm::Value* steps);

// The bytes from the start of a packed panel to what is fetched at each of its `steps`, when it is
// read `turns` times. The turns together fetch a panel's worth at an even pace. They start just so
// far ahead that the first, which reads all of this panel in its share of their time, stays
// `margin` behind.
SweepPlace SharedSweep(Emitter& e, int64_t step_bytes, llvm::Value* steps, llvm::Value* turn,
                       llvm::Value* turns, int64_t margin);

// Emits what one trip of a panel microkernel fetches from memory for later, if anything.
using TripFetcher = std::function<void(llvm::Value* trip)>;

// Emits, at the current place, all that is the same for every trip of the call.
TripFetcher MakeTripFetcher(Emitter& e, const Scheme& scheme, int rows, const PanelCall& call);

}  // namespace tilejit::cpu
