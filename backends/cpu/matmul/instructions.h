#pragma once

#include <array>

#include "backends/cpu/emit/emitter.h"
#include "backends/cpu/matmul/scheme.h"

// The few places where matmuls need an instruction that LLVM would not find by itself. Vectors of
// words are f32 in an f32 scheme, and i32 in any other.
namespace tilejit::cpu {

inline ir::DType WordType(ir::DType element) {
  return element == ir::DType::kF32 ? element : ir::DType::kI32;
}

// A sum of products before the first, and as f32 or i32 words after the last.
llvm::Value* EmptySum(Emitter& e, const Scheme& scheme);
llvm::Value* FinishSum(Emitter& e, const Scheme& scheme, llvm::Value* sum);
// Adds the products of each left word's elements with the right word's.
llvm::Value* MultiplyAdd(Emitter& e, const Scheme& scheme, llvm::Value* left, llvm::Value* right,
                         llvm::Value* sum);

// The words that meet the left operand's word `split` of Scheme::splits().
llvm::Value* SplitWords(Emitter& e, const Scheme& scheme, llvm::Value* words, int split);

// Replaces each byte, which is below 16, by the table's.
llvm::Value* LookUpBytes(Emitter& e, llvm::Value* bytes, const std::array<uint8_t, 16>& table);

}  // namespace tilejit::cpu
