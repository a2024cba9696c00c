#pragma once

#include "backends/cpu/emit/emitter.h"

namespace tilejit::cpu {

// Lane j of vector i becomes lane i of vector j. There are as many vectors as lanes, and `use` gets
// each as soon as it is ready.
void Transpose(Emitter& e, absl::FunctionRef<llvm::Value*(int)> row, int lanes,
               absl::FunctionRef<void(int, llvm::Value*)> use);

// Loads four words from each of as many sources as a vector has lanes. Vector w of the result holds
// word w of each. With a `mask`, only those of the 16 bytes are read, and the others are 0.
LlvmValues LoadTransposed(Emitter& e, const LlvmValues& sources, llvm::Value* mask = nullptr);

}  // namespace tilejit::cpu
