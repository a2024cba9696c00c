#include "backends/eigen/machine.h"

#include <algorithm>
#include <cstring>

#include "ir/plan/plan.h"
#include "ir/types/dim.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tilejit::eigen {
namespace {

constexpr int64_t kTaskElements = 1 << 15;

const Kernels& BestKernels([[maybe_unused]] Isa max_isa) {
#ifdef __x86_64__
  static const bool has_avx2 = [] {
    unsigned eax, ebx, ecx, edx;
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  }();
  if (max_isa == Isa::kAvx2 && has_avx2) return kTilejitAvx2Kernels;
#endif
  return kTilejitBaselineKernels;
}

}  // namespace

Line Line::OfRow(const Tensor& tensor, int64_t row, int64_t column, int64_t most) {
  const Offset step = tensor.steps.back();
  return {tensor, tensor.RowStart(row) + step * column, step,
          std::min(most, tensor.width() - column)};
}

std::byte* Line::InPlace() const {
  const Offset unit = tensor.unit();
  std::byte* const start = tensor.At(first);
  const bool aligned = (reinterpret_cast<uintptr_t>(start) & (unit.bytes - 1)) == 0;
  return aligned && (step == unit || count == 1) ? start : nullptr;
}

Machine::Machine(TaskPool& pool, const EvaluateOptions& options)
    : kernels_(BestKernels(options.max_isa)),
      pool_(pool),
      batch_invariant_(options.batch_invariant) {}

void Machine::ForEach(int64_t items, int64_t item_elements, int64_t scratch_bytes,
                      absl::FunctionRef<void(int64_t, std::byte*)> body) {
  if (items == 0) return;
  if (scratch_bytes > scratch_bytes_) {
    scratch_bytes_ = ir::RoundUp(scratch_bytes, ir::Plan::kAlignment);
    scratch_ = AllocateBytes(ir::SaturatingMultiply(scratch_bytes_, pool_.workers()));
  }
  const int64_t task_items = ir::CeilDiv(kTaskElements, std::max<int64_t>(item_elements, 1));
  const auto run_task = [&](int64_t task, int worker) {
    const int64_t end = std::min(items, (task + 1) * task_items);
    for (int64_t item = task * task_items; item < end; ++item) {
      body(item, scratch_.get() + worker * scratch_bytes_);
    }
  };
  if (items <= task_items) return run_task(0, 0);
  pool_.Run(ir::CeilDiv(items, task_items), run_task);
}

void Machine::CopyOut(const Line& line, std::byte* to) const {
  const Tensor& from = line.tensor;
  const int size = from.element_bytes();
  if (line.step.slices == 0) {
    return kernels_.copy(size, from.At(line.first), line.step.bytes, to, size, line.count);
  }
  for (int64_t i = 0; i < line.count; ++i) {
    std::memcpy(to + i * size, from.At(line.first + line.step * i), size);
  }
}

const std::byte* Machine::Read(const Line& line, std::byte* scratch) const {
  if (const std::byte* in_place = line.InPlace()) return in_place;
  CopyOut(line, scratch);
  return scratch;
}

}  // namespace tilejit::eigen
