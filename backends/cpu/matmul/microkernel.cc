#include "backends/cpu/matmul/microkernel.h"

#include "llvm/IR/Module.h"

#include "backends/cpu/matmul/instructions.h"

namespace tilejit::cpu {

using llvm::Value;

namespace {

// An instruction that adds as it multiplies takes the correction for nothing.
bool StartsCorrected(const Isa& isa, const Scheme& scheme) {
  return scheme.bias != 0 && isa.byte_dot >= Isa::ByteDot::kMixed;
}

}  // namespace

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

void AddTo(Emitter& e, ir::DType dtype, Value* pointer, Value* vector) {
  e.Store(Lanes(e, e.Load(dtype, LaneCount(vector), pointer)) + Lanes(e, vector), pointer);
}

Value* StartGroup(Emitter& e, const Scheme& scheme, absl::FunctionRef<Value*()> correction) {
  return StartsCorrected(e.isa(), scheme) ? correction() : EmptySum(e, scheme);
}

Value* AddScaled(Emitter& e, const Scheme& scheme, Value* sums, const GroupFactors& factors,
                 Value* total) {
  if (scheme.bias != 0 && !StartsCorrected(e.isa(), scheme)) {
    sums = e.CreateAdd(sums, e.CreateBitCast(factors.correction(), sums->getType()));
  }
  const Lanes real = Lanes(e, FinishSum(e, scheme, sums)).ToFloat();
  const Lanes scaled = real * Lanes(e, factors.left_scale());
  const Lanes sum = scaled.MulAdd({e, factors.scale()}, {e, total});
  if (!scheme.format->has_offsets()) return sum;
  const Lanes correction = Lanes(e, factors.correction()).FromBits();
  return correction.MulAdd({e, factors.offset()}, sum);
}

}  // namespace tilejit::cpu
