#pragma once

#include <cstdint>

#include "absl/types/span.h"

#include "backends/cpu/emit/emitter.h"

// Constant tables. Small ones are looked up in registers where the instruction set can.
namespace tilejit::cpu {

// Replaces each i32 by the table's entry. The size is a power of two, and indices wrap.
llvm::Value* LookUpWords(Emitter& e, absl::Span<const int32_t> table, llvm::Value* indices);

// Whether LookUpWords keeps a table of so many words in registers.
bool FitsPermutes(const Isa& isa, int64_t words);

// Looks up whole vectors of indices, all in range, with a scalar load for each lane. Returns where
// the results lie, one vector after another. A batch is several times faster than its vectors one
// by one, since no load has to wait for the store before it.
llvm::Value* LookUpBatch(Emitter& e, absl::Span<const int32_t> table, const LlvmValues& indices);

// Replaces each i16 of one vector by the table's entry. The table has 16, and indices wrap.
llvm::Value* LookUpHalves(Emitter& e, absl::Span<const uint16_t> table, llvm::Value* indices);

// Replaces each byte by the table's entry. The table has at most 16, and every index is in range.
llvm::Value* LookUpBytes(Emitter& e, absl::Span<const uint8_t> table, llvm::Value* indices);

}  // namespace tilejit::cpu
