#include "backends/cpu/matmul/microkernel.h"

#include "llvm/IR/Module.h"

namespace tilejit::cpu {

using llvm::Value;

void CallOutlined(Emitter& e, const std::string& name, const std::vector<Value**>& arguments,
                  absl::FunctionRef<void(Emitter&)> write) {
  LlvmValues values;
  std::vector<llvm::Type*> types;
  for (Value** argument : arguments) types.push_back(values.emplace_back(*argument)->getType());
  if (!e.module().getFunction(name)) {
    Emitter inside(e.module(), e.isa(), name, types);
    for (size_t i = 0; i < values.size(); ++i) *arguments[i] = inside.function()->getArg(i);
    write(inside);
    inside.CreateRetVoid();
    for (size_t i = 0; i < values.size(); ++i) *arguments[i] = values[i];
  }
  e.CreateCall(e.module().getFunction(name), values);
}

LlvmValues RowPointers(Emitter& e, Rows rows, int count) {
  LlvmValues pointers;
  for (int row = 0; row < count; ++row) pointers.push_back(e.At(rows.base, rows.pitch, row));
  return pointers;
}

void AddTo(Emitter& e, ir::DType dtype, Value* pointer, Value* vector, bool overwrites) {
  if (overwrites) return e.Store(vector, pointer);
  e.Store(Lanes(e, e.Load(dtype, LaneCount(vector), pointer)) + Lanes(e, vector), pointer);
}

}  // namespace tilejit::cpu
