#include "backends/cpu/schedule/target.h"

#include <algorithm>

#include "backends/cpu/matmul/panels.h"

namespace tilejit::cpu {

ir::RowSchedule CpuTarget::Schedule(const ir::RowProblem& problem) const {
  // What a row kernel keeps between passes stays in the first-level cache: 32 KiB of f32 if that
  // saves cutting a row, and else half.
  const int64_t cols = std::min<int64_t>(8192, ir::RoundUp(std::max<int64_t>(problem.cols, 1), 64));
  return {std::clamp<int64_t>(4096 / cols, 1, 64), cols};
}

ir::Packing CpuTarget::PackingFor(ir::DType left, ir::DType right) const {
  return PanelPacking(isa_, Scheme::For(isa_, left, right, /*quantized=*/false));
}

}  // namespace tilejit::cpu
