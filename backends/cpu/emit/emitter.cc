#include "backends/cpu/emit/emitter.h"

#include "llvm/IR/Module.h"

namespace tilejit::cpu {

using ir::DType;
using llvm::Value;

Emitter::Emitter(llvm::Module& module, const Isa& isa, const std::string& name,
                 llvm::ArrayRef<llvm::Type*> parameters)
    : IRBuilder(module.getContext()), isa_(isa) {
  function_ = llvm::Function::Create(llvm::FunctionType::get(getVoidTy(), parameters, false),
                                     llvm::Function::InternalLinkage, name, module);
  function_->setDoesNotThrow();
  SetInsertPoint(NewBlock("entry"));
}

llvm::BasicBlock* Emitter::NewBlock(const char* name) {
  return llvm::BasicBlock::Create(getContext(), name, function_);
}

Value* Emitter::Div(Value* value, int64_t step) {
  return step == 1 ? value : CreateUDiv(value, Int(step));
}

Value* Emitter::RoundDown(Value* value, int64_t step) { return Mul(Div(value, step), step); }

Value* Emitter::CeilDiv(Value* value, int64_t step) { return Div(Add(value, step - 1), step); }

Value* Emitter::At(Value* pointer, Value* count, int64_t bytes) {
  return CreateGEP(getInt8Ty(), pointer, Mul(count, bytes));
}

llvm::FixedVectorType* Emitter::VectorOf(DType dtype, int lanes) {
  llvm::Type* element = getIntNTy(dtype == DType::kBool ? 1 : 8 * ByteSize(dtype));
  return llvm::FixedVectorType::get(dtype == DType::kF32 ? getFloatTy() : element, lanes);
}

Value* Emitter::Zeros(DType dtype, int lanes) {
  return llvm::Constant::getNullValue(VectorOf(dtype, lanes));
}

Value* Emitter::Load(DType dtype, int lanes, Value* pointer) {
  if (dtype == DType::kBool) return CreateIsNotNull(Load(DType::kU8, lanes, pointer));
  return CreateAlignedLoad(VectorOf(dtype, lanes), pointer, llvm::Align(1));
}

void Emitter::Store(Value* vector, Value* pointer) {
  if (vector->getType()->isIntOrIntVectorTy(1)) {
    vector = CreateZExt(vector, VectorOf(DType::kU8, LaneCount(vector)));
  }
  CreateAlignedStore(vector, pointer, llvm::Align(1));
}

Value* Emitter::LoadAgain(DType dtype, int lanes, Value* pointer) {
  return CreateAlignedLoad(VectorOf(dtype, lanes), pointer, llvm::Align(1), /*isVolatile=*/true);
}

Value* Emitter::Gather(DType dtype, const LlvmValues& addresses) {
  Value* vector = llvm::PoisonValue::get(VectorOf(dtype, addresses.size()));
  for (size_t lane = 0; lane < addresses.size(); ++lane) {
    llvm::Type* element = vector->getType()->getScalarType();
    vector = CreateInsertElement(vector,
                                 CreateAlignedLoad(element, addresses[lane], llvm::Align(1)), lane);
  }
  return vector;
}

Value* Emitter::As(DType dtype, Value* vector) {
  const int bytes = vector->getType()->getPrimitiveSizeInBits() / 8;
  return CreateBitCast(vector, VectorOf(dtype, bytes / ByteSize(dtype)));
}

Value* Emitter::Join(LlvmValues vectors) {
  for (size_t count = vectors.size() / 2; count > 0; count /= 2) {
    const int lanes = 2 * LaneCount(vectors[0]);
    for (size_t i = 0; i < count; ++i) {
      vectors[i] =
          Shuffle(vectors[2 * i], vectors[2 * i + 1], lanes, [](int lane) { return lane; });
    }
  }
  return vectors[0];
}

Value* Emitter::Part(Value* vector, int first, int lanes) {
  return Shuffle(vector, vector, lanes, [first](int lane) { return first + lane; });
}

Value* Emitter::Repeat(Value* single, int lanes) {
  return lanes == 1 ? single : Shuffle(single, single, lanes, [](int) { return 0; });
}

Value* Emitter::Shuffle(Value* a, Value* b, int lanes, absl::FunctionRef<int(int)> pick) {
  std::vector<int> mask(lanes);
  for (int lane = 0; lane < lanes; ++lane) mask[lane] = pick(lane);
  return CreateShuffleVector(a, b, mask);
}

void Emitter::Prefetch(Value* pointer, int level) {
  CreateIntrinsic(
      llvm::Intrinsic::prefetch, {getPtrTy()},
      {pointer, /*read*/ getInt32(0), /*locality*/ getInt32(4 - level), /*data*/ getInt32(1)});
}

Value* Emitter::StackBytes(int64_t bytes) {
  llvm::BasicBlock& entry = function_->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(getInt8Ty(), Int(bytes));
}

LlvmValues Emitter::Loop(Value* begin, Value* end, int64_t step, const LlvmValues& inits,
                         LoopBody body) {
  const auto* first = llvm::dyn_cast<llvm::ConstantInt>(begin);
  const auto* last = llvm::dyn_cast<llvm::ConstantInt>(end);
  if (first && last && last->getSExtValue() - first->getSExtValue() <= step) {
    return last->getSExtValue() > first->getSExtValue() ? body(begin, inits) : inits;
  }
  // Tested before the first trip and at the bottom, so that the hot path has one branch.
  llvm::BasicBlock* before = GetInsertBlock();
  llvm::BasicBlock* head = NewBlock("loop");
  llvm::BasicBlock* after = NewBlock("done");
  CreateCondBr(CreateICmpSLT(begin, end), head, after);

  SetInsertPoint(head);
  const auto phi_from = [&](Value* init) {
    llvm::PHINode* phi = CreatePHI(init->getType(), 2);
    phi->addIncoming(init, before);
    return phi;
  };
  llvm::PHINode* position = phi_from(begin);
  LlvmValues carried;
  for (Value* init : inits) carried.push_back(phi_from(init));
  const LlvmValues next = body(position, carried);
  llvm::BasicBlock* latch = GetInsertBlock();
  Value* advanced = CreateNSWAdd(position, Int(step));
  position->addIncoming(advanced, latch);
  CreateCondBr(CreateICmpSLT(advanced, end), head, after);

  after->moveAfter(latch);
  SetInsertPoint(after);
  LlvmValues results;
  for (size_t i = 0; i < inits.size(); ++i) {
    llvm::cast<llvm::PHINode>(carried[i])->addIncoming(next[i], latch);
    llvm::PHINode* result = phi_from(inits[i]);
    result->addIncoming(next[i], latch);
    results.push_back(result);
  }
  return results;
}

void Emitter::Loop(Value* begin, Value* end, int64_t step, absl::FunctionRef<void(Value*)> body) {
  Loop(begin, end, step, {}, [&](Value* position, const LlvmValues&) {
    body(position);
    return LlvmValues{};
  });
}

void Emitter::If(Value* condition, absl::FunctionRef<void()> body) {
  Switch(CreateZExt(condition, getInt64Ty()), {1}, [&](int) { body(); });
}

void Emitter::Switch(Value* value, const std::vector<int>& cases,
                     absl::FunctionRef<void(int)> body) {
  if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(value)) {
    if (llvm::is_contained(cases, known->getSExtValue())) body(known->getSExtValue());
    return;
  }
  llvm::BasicBlock* after = NewBlock("join");
  llvm::SwitchInst* choice = CreateSwitch(value, after, cases.size());
  for (int which : cases) {
    SetInsertPoint(NewBlock("case"));
    choice->addCase(getInt64(which), GetInsertBlock());
    body(which);
    CreateBr(after);
  }
  after->moveAfter(GetInsertBlock());
  SetInsertPoint(after);
}

}  // namespace tilejit::cpu
