#include "backends/eigen/programs.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

#include "ir/math/functions.h"

namespace tilejit::eigen {
namespace {

// No step of a program is wider.
constexpr int64_t kStepBytes = 4;

class StepRunner {
 public:
  StepRunner(const Kernels& kernels, int64_t count, std::byte* scratch)
      : kernels_(kernels), count_(count), next_(scratch) {}

  const void* Constant(ir::DType dtype, double number) {
    if (dtype == ir::DType::kF32) return Filled<float>(number);
    if (dtype == ir::DType::kI32) return Filled<int32_t>(number);
    return dtype == ir::DType::kI16 ? Filled<int16_t>(number) : Filled<int8_t>(number);
  }

  const void* Map(ir::ScalarOp op, const std::vector<const void*>& in, ir::DType from,
                  ir::DType to) {
    if (!HasOwnLoop(op)) return ir::Run(FunctionOf(op).program, *this, in);
    void* const out = Take();
    op == ir::ScalarOp::kCast ? kernels_.cast(from, in[0], to, out, count_)
                              : kernels_.map(op, from, in.data(), out, count_);
    return out;
  }

  const void* LookUp(absl::Span<const int32_t> table, const void* indices) {
    const auto* const in = static_cast<const int32_t*>(indices);
    auto* const out = static_cast<int32_t*>(Take());
    std::transform(in, in + count_, out, [&](int32_t i) { return table[i & (table.size() - 1)]; });
    return out;
  }

 private:
  void* Take() { return std::exchange(next_, next_ + count_ * kStepBytes); }

  template <typename T>
  const void* Filled(double number) {
    T* const out = static_cast<T*>(Take());
    std::fill_n(out, count_, static_cast<T>(number));
    return out;
  }

  const Kernels& kernels_;
  const int64_t count_;
  std::byte* next_;
};

}  // namespace

int64_t ScratchPerElement(ir::ScalarOp function) {
  int64_t bytes = 0;
  for (const ir::ScalarProgram::Step& step : FunctionOf(function).program.steps) {
    const auto* op = std::get_if<ir::ScalarOp>(&step.action);
    bytes += op && !HasOwnLoop(*op) ? ScratchPerElement(*op) : kStepBytes;
  }
  return bytes;
}

bool RunFunction(const Kernels& kernels, ir::ScalarOp function, const void* const* in, void* out,
                 int64_t count, std::byte* scratch) try {
  const std::vector<const void*> operands(in, in + Info(function).arity);
  const void* const result =
      StepRunner(kernels, count, scratch).Map(function, operands, ir::DType::kF32, ir::DType::kF32);
  std::memmove(out, result, count * sizeof(float));
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace tilejit::eigen
