#pragma once

#include "backends/cpu/emit/emitter.h"
#include "ir/math/program.h"
#include "ir/math/scalar_op.h"

// ir/math/scalar_op.h, on vectors. A lane's result does not depend on the vector's width, so a
// loop's body and its tail agree to the bit.
namespace tilejit::cpu {

llvm::Value* EmitCast(Emitter& e, llvm::Value* x, ir::DType from, ir::DType to);

// `from` is the last operand's type. Index arithmetic comes through here too, on bare i64s.
llvm::Value* EmitScalarOp(Emitter& e, ir::ScalarOp op, const LlvmValues& operands, ir::DType from,
                          ir::DType to);

llvm::Value* EmitProgram(Emitter& e, const ir::ScalarProgram& program, const LlvmValues& inputs);

}  // namespace tilejit::cpu
