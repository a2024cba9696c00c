#pragma once

#include "backends/cpu/emit/emitter.h"
#include "backends/cpu/matmul/scheme.h"

// A scheme's arithmetic on vectors of words. Those are f32 in an f32 scheme, and i32 in any other.
namespace tilejit::cpu {

inline ir::DType WordType(ir::DType element) {
  return element == ir::DType::kF32 ? element : ir::DType::kI32;
}

// Converts stored elements of a plain type to the scheme's right type: as elements, or as words.
llvm::Value* ToElements(Emitter& e, const Scheme& scheme, llvm::Value* elements);
llvm::Value* ToWords(Emitter& e, const Scheme& scheme, llvm::Value* elements);
// The words that meet the left operand's word `split` of Scheme::splits().
llvm::Value* SplitWords(Emitter& e, const Scheme& scheme, llvm::Value* words, int split);

// A sum of products before the first, and as f32 or i32 words after the last.
llvm::Value* EmptySum(Emitter& e, const Scheme& scheme);
llvm::Value* FinishSum(Emitter& e, const Scheme& scheme, llvm::Value* sum);
// Adds the products of each left word's elements with the right word's.
llvm::Value* MultiplyAdd(Emitter& e, const Scheme& scheme, llvm::Value* left, llvm::Value* right,
                         llvm::Value* sum);

}  // namespace tilejit::cpu
