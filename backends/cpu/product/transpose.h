#pragma once

#include "backends/cpu/emitter.h"

namespace tilejit::cpu {

// Loads four words from each source, and gives each source its own lanes of a few vectors. With as
// many sources as a vector has lanes, vector w holds word w of each. With half as many, there are
// two vectors, and each source has two neighbouring lanes. `load` joins the words of some sources.
LlvmValues LoadTransposed(Emitter& e, const LlvmValues& sources, int lanes,
                          absl::FunctionRef<llvm::Value*(const LlvmValues& some)> load);

// Loads `bytes` from each source, end to end, with two whole loads and one permute. Null unless the
// instruction set has that permute, and the sources lie close enough at known distances.
llvm::Value* LoadPermuted(Emitter& e, const LlvmValues& sources, int bytes);

}  // namespace tilejit::cpu
