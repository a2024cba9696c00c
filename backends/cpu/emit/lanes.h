#pragma once

#include <cstdint>

#include "backends/cpu/emit/emitter.h"

namespace tilejit::cpu {

// A vector of f32 or of i32 with operators, so that numerical code reads like its formula.
// Comparisons of floats are ordered, and of integers signed.
class Lanes {
 public:
  Lanes(Emitter& emitter, llvm::Value* value) : e_(&emitter), value_(value) {}
  operator llvm::Value*() const { return value_; }  // Implicit, to mix with the Emitter's calls.

  Emitter& emitter() const { return *e_; }
  // A constant of this vector's type.
  Lanes Of(double number) const {
    llvm::Type* type = value_->getType();
    return With(IsFloat() ? llvm::ConstantFP::get(type, number)
                          : llvm::ConstantInt::getSigned(type, static_cast<int64_t>(number)));
  }
  Lanes Bits() const { return With(e_->CreateBitCast(value_, Typed(ir::DType::kI32))); }
  Lanes FromBits() const { return With(e_->CreateBitCast(value_, Typed(ir::DType::kF32))); }
  Lanes ToFloat() const { return With(e_->CreateSIToFP(value_, Typed(ir::DType::kF32))); }
  Lanes Abs() const { return With(e_->CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value_)); }
  Lanes WithSignOf(Lanes other) const { return With(e_->CreateCopySign(value_, other)); }
  Lanes IsNan() const { return With(e_->CreateFCmpUNO(value_, value_)); }
  // These lanes are a comparison's result, and choose between `a` and `b`.
  Lanes Select(Lanes a, Lanes b) const { return With(e_->CreateSelect(value_, a, b)); }
  // this * factor + addend, fused where the target can.
  Lanes MulAdd(Lanes factor, Lanes addend) const {
    return With(e_->CreateIntrinsic(llvm::Intrinsic::fmuladd, {value_->getType()},
                                    {value_, factor, addend}));
  }

  Lanes operator+(Lanes b) const { return Binary(Op::FAdd, Op::Add, b); }
  Lanes operator-(Lanes b) const { return Binary(Op::FSub, Op::Sub, b); }
  Lanes operator*(Lanes b) const { return Binary(Op::FMul, Op::Mul, b); }
  Lanes operator/(Lanes b) const { return Binary(Op::FDiv, Op::SDiv, b); }
  Lanes operator|(Lanes b) const { return With(e_->CreateOr(value_, b)); }
  Lanes operator<(Lanes b) const { return Compare(Cmp::FCMP_OLT, Cmp::ICMP_SLT, b); }
  Lanes operator<=(Lanes b) const { return Compare(Cmp::FCMP_OLE, Cmp::ICMP_SLE, b); }
  Lanes Equals(Lanes b) const { return Compare(Cmp::FCMP_OEQ, Cmp::ICMP_EQ, b); }
  Lanes Plus(double b) const { return *this + Of(b); }
  Lanes Times(double b) const { return *this * Of(b); }
  Lanes Below(double b) const { return *this < Of(b); }
  Lanes Above(double b) const { return Of(b) < *this; }
  Lanes Masked(int32_t mask) const { return With(e_->CreateAnd(value_, Of(mask))); }
  Lanes ShiftLeft(int bits) const { return With(e_->CreateShl(value_, bits)); }
  Lanes ShiftRight(int bits) const { return With(e_->CreateAShr(value_, bits)); }
  // Both let NaN through.
  Lanes AtLeast(double bound) const { return Below(bound).Select(Of(bound), *this); }
  Lanes AtMost(double bound) const { return Above(bound).Select(Of(bound), *this); }

 private:
  using Op = llvm::Instruction::BinaryOps;
  using Cmp = llvm::CmpInst::Predicate;

  bool IsFloat() const { return value_->getType()->isFPOrFPVectorTy(); }
  Lanes With(llvm::Value* value) const { return {*e_, value}; }
  llvm::Type* Typed(ir::DType dtype) const { return e_->VectorOf(dtype, LaneCount(value_)); }
  Lanes Binary(Op real, Op whole, Lanes b) const {
    return With(e_->CreateBinOp(IsFloat() ? real : whole, value_, b));
  }
  Lanes Compare(Cmp real, Cmp whole, Lanes b) const {
    return With(e_->CreateCmp(IsFloat() ? real : whole, value_, b));
  }

  Emitter* e_;
  llvm::Value* value_;
};

}  // namespace tilejit::cpu
