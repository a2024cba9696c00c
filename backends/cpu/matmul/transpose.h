#pragma once

#include "backends/cpu/emit/emitter.h"

namespace tilejit::cpu {

// Lane j of vector i becomes lane i of vector j. There are as many vectors as lanes, and `use` gets
// each as soon as it is ready.
void Transpose(Emitter& e, absl::FunctionRef<llvm::Value*(int)> row, int lanes,
               absl::FunctionRef<void(int, llvm::Value*)> use);

// Loads four words from each source, and gives each source its own lanes of a few vectors. With as
// many sources as a vector has lanes, vector w holds word w of each. With half as many, there are
// two vectors, and each source has two neighbouring lanes.
LlvmValues LoadTransposed(Emitter& e, const LlvmValues& sources, int lanes);

// Loads `bytes` from each source, end to end, with two whole loads and one permute. Null unless the
// instruction set has that permute, and the sources lie close enough at known distances.
llvm::Value* LoadPermuted(Emitter& e, const LlvmValues& sources, int bytes);

}  // namespace tilejit::cpu
