#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "llvm/IR/IRBuilder.h"

#include "backends/cpu/isa.h"
#include "ir/types/dtype.h"

namespace tilejit::cpu {

using LlvmValues = std::vector<llvm::Value*>;

inline constexpr int kWordBytes = 4;
inline constexpr int kCacheLine = 64;

// Writes one function's LLVM IR as structured code. It builds SSA directly, so that no optimization
// pipeline has to run before code generation.
//
// Data is always a vector, of one lane if need be. In registers a bool is i1, and f16 and bf16 are
// their bits.
class Emitter : public llvm::IRBuilder<> {
 public:
  using LoopBody = absl::FunctionRef<LlvmValues(llvm::Value* position, const LlvmValues& carried)>;

  // Adds a function that returns nothing.
  Emitter(llvm::Module& module, const Isa& isa, const std::string& name,
          llvm::ArrayRef<llvm::Type*> parameters);

  const Isa& isa() const { return isa_; }
  llvm::Function* function() const { return function_; }
  llvm::Module& module() const { return *function_->getParent(); }

  llvm::Value* Int(int64_t value) { return getInt64(value); }
  llvm::Value* Add(llvm::Value* a, int64_t b) { return b == 0 ? a : CreateAdd(a, Int(b)); }
  llvm::Value* Mul(llvm::Value* a, int64_t b) { return b == 1 ? a : CreateMul(a, Int(b)); }
  llvm::Value* Min(llvm::Value* a, llvm::Value* b) {
    return CreateSelect(CreateICmpSLT(a, b), a, b);
  }
  // For a value that is not negative.
  llvm::Value* Div(llvm::Value* value, int64_t step);
  llvm::Value* RoundDown(llvm::Value* value, int64_t step);
  llvm::Value* CeilDiv(llvm::Value* value, int64_t step);
  // `pointer` + `count` * `bytes`.
  llvm::Value* At(llvm::Value* pointer, llvm::Value* count, int64_t bytes = 1);
  llvm::Value* At(llvm::Value* pointer, int64_t bytes) { return At(pointer, Int(bytes)); }

  llvm::FixedVectorType* VectorOf(ir::DType dtype, int lanes);
  llvm::Value* Zeros(ir::DType dtype, int lanes);
  // Neither needs alignment.
  llvm::Value* Load(ir::DType dtype, int lanes, llvm::Value* pointer);
  void Store(llvm::Value* vector, llvm::Value* pointer);
  // A load that stays where it is written. LLVM would otherwise keep an earlier one's value in a
  // register, of which a microkernel has none to spare.
  llvm::Value* LoadAgain(ir::DType dtype, int lanes, llvm::Value* pointer);
  // A lane from each address.
  llvm::Value* Gather(ir::DType dtype, const LlvmValues& addresses);
  // The same bits, in lanes of another type.
  llvm::Value* As(ir::DType dtype, llvm::Value* vector);
  // Vectors of one type end to end. Their number is a power of two.
  llvm::Value* Join(LlvmValues vectors);
  llvm::Value* Part(llvm::Value* vector, int first, int lanes);
  // A one-lane vector, repeated.
  llvm::Value* Repeat(llvm::Value* single, int lanes);
  // Lane i of the result is lane `pick(i)` of a and b side by side.
  llvm::Value* Shuffle(llvm::Value* a, llvm::Value* b, int lanes, absl::FunctionRef<int(int)> pick);
  // Into the cache of this level, from 1. Any address will do.
  void Prefetch(llvm::Value* pointer, int level);
  llvm::Value* StackBytes(int64_t bytes);

  LlvmValues Loop(llvm::Value* begin, llvm::Value* end, int64_t step, const LlvmValues& inits,
                  LoopBody body);
  void Loop(llvm::Value* begin, llvm::Value* end, int64_t step,
            absl::FunctionRef<void(llvm::Value*)> body);
  void If(llvm::Value* condition, absl::FunctionRef<void()> body);
  // Runs `body(c)` if the value is one of `cases`.
  void Switch(llvm::Value* value, const std::vector<int>& cases, absl::FunctionRef<void(int)> body);

 private:
  llvm::BasicBlock* NewBlock(const char* name);

  const Isa& isa_;
  llvm::Function* function_;
};

inline int LaneCount(const llvm::Value* vector) {
  return llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
}

}  // namespace tilejit::cpu
