#include "backends/cpu/schedule/sole_kernel.h"

#include "backends/cpu/jit/loader.h"
#include "backends/cpu/jit/machine_code.h"
#include "backends/cpu/schedule/cost_model.h"
#include "backends/cpu/schedule/target.h"
#include "ir/lower/lower.h"
#include "ir/support/status.h"

namespace tilejit::cpu {

absl::StatusOr<SoleKernel> SoleKernel::Compile(const Isa& isa, const ir::PrimitiveGraph& graph,
                                               std::optional<MatmulSchedule> schedule) {
  const CpuTarget target(
      isa,
      [&](const ir::MatmulProblem& problem) {
        return schedule ? *schedule : ModelledSchedule(isa, problem, /*batch_invariant=*/false);
      },
      {.one_launch = true});
  TJ_ASSIGN_OR_RETURN(const ir::Lowered lowered, ir::Lower(graph, target));
  if (lowered.plan.launches.size() != 1 || !lowered.plan.temporaries.empty())
    return Bug("the graph is not one kernel");
  TJ_ASSIGN_OR_RETURN(const std::string object,
                      GenerateCode(lowered.module, isa, CodeForm::kObject));
  SoleKernel kernel;
  kernel.launch_ = lowered.plan.launches[0];
  TJ_ASSIGN_OR_RETURN(kernel.code_, LoadObject(object));
  kernel.scratch_.resize(kernel.code_->scratch_bytes() / sizeof(ScratchLine));
  return kernel;
}

absl::Status SoleKernel::Run(absl::Span<void* const> inputs, void* output,
                             absl::Span<const int64_t> symbols) {
  std::vector<Buffer> buffers;
  for (const ir::BufferRef buffer : launch_.buffers) {
    buffers.push_back({buffer.kind == ir::BufferRef::kInput ? inputs[buffer.index] : output});
  }
  SerialPool pool;
  return code_->Launch({.kernel = 0,
                        .tasks = launch_.TaskCount(symbols),
                        .buffers = buffers,
                        .symbols = symbols,
                        .pool = &pool,
                        .scratch = reinterpret_cast<std::byte*>(scratch_.data())});
}

}  // namespace tilejit::cpu
