#pragma once

#include "backends/cpu/weights/weights.h"

// Decodes a quantized weight with the lanes of a vector along one of its rows.
namespace tilejit::cpu {

// Calls `use(first, values)` with the f32 values of each activation group of the row's unit number
// `unit`, in order. `first` counts values from the unit's start.
void DecodeAlongRow(Emitter& e, const ir::WeightFormat& format, const WeightRows& row,
                    llvm::Value* unit, absl::FunctionRef<void(int, llvm::Value*)> use);

// Writes the f32 rows of a vec tile that is loaded as a format.
void WriteDequantized(Frame& frame, const tile::op::Load& load, Rows to);

}  // namespace tilejit::cpu
