#pragma once

#include "backends/cpu/emit/emitter.h"
#include "ir/formats/weight_format.h"

// The codes of a format with separate scales are all exact in bf16. Each lane's word of them is
// decoded to pairs of bf16: pair j has code j of the word's low half, and code j of its high half.
namespace tilejit::cpu {

inline int PairsInWord(const ir::WeightFormat& format) { return 16 / format.code.bits(); }

// The value of a row that is element `position` of its pairs.
int ValueInPairs(const ir::WeightFormat& format, int position);

llvm::Value* DecodePair(Emitter& e, const ir::WeightFormat& format, llvm::Value* words, int pair);

}  // namespace tilejit::cpu
