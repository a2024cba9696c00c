#pragma once

#include <cstdint>

#include "absl/types/span.h"

#include "backends/cpu/emit/emitter.h"

// Constant tables. Small ones are looked up in registers where the instruction set can.
namespace tilejit::cpu {

// Replaces each i32 by the table's entry. The size is a power of two, and indices wrap.
llvm::Value* LookUpWords(Emitter& e, absl::Span<const int32_t> table, llvm::Value* indices);

// Replaces each byte by the table's entry. The table has at most 16, and every index is in range.
llvm::Value* LookUpBytes(Emitter& e, absl::Span<const uint8_t> table, llvm::Value* indices);

}  // namespace tilejit::cpu
