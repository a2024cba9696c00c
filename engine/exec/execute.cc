#include "engine/exec/execute.h"

#include "absl/cleanup/cleanup.h"

#include "backends/eigen/evaluate.h"
#include "engine/compile/choose_code.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

// Two readings of the clock are a large part of a tiny call, so its repeats are timed by sample.
constexpr int64_t kTinyCallNs = 1000;
constexpr int kUntimedRepeats = 15;

absl::Status RunEigen(FunctionState& function, const BoundCall& call, TaskPool& pool) {
  const Variant& variant = call.choice.variant();
  if (function.runtime->options.target != Target::kEigen) {
    const std::string reason = WhyNoCode(function, call);
    if (function.meters->CountFallback(call.why_not, reason)) {
      function.runtime->log.Warn(
          absl::StrCat(function.meters->name, " is falling back to Eigen: ", reason));
    }
  }
  const absl::Span<const Buffer> tensors = call.operands->buffers();
  return eigen::Evaluate(
      *variant.primitives, tensors.first(function.graph.inputs().size()),
      tensors.last(function.graph.outputs().size()), call.choice.symbols, pool,
      {.batch_invariant = function.runtime->options.batch_invariant,
       .max_isa =
           function.runtime->options.cpu_isa == "sse2" ? eigen::Isa::kBaseline : eigen::Isa::kAvx2,
       .on_sort = [&](ir::NodeId node,
                      const int32_t* sorted) { variant.experts.Count(node, sorted); },
       .exchange =
           [&](const ir::Exchange& exchange, absl::Span<const Buffer> buffers) {
             return call.collective->Exchange(exchange, call.choice.symbols, buffers);
           }});
}

}  // namespace

void TraceGroup(FunctionState& function, const BoundCall& call, const LaunchGroup& group,
                int64_t start) {
  const int64_t end = Now();
  for (int launch = group.begin; launch < group.end; ++launch) {
    function.runtime->trace.Add("kernel", call.execution->launches()[launch].name, start, end);
  }
}

absl::Status RunLaunches(FunctionState& function, const BoundCall& call, int begin, int end,
                         TaskPool& pool) {
  const Execution& execution = *call.execution;
  const bool traces = function.runtime->trace.on();
  const int workers = pool.workers();
  int64_t launches = 0, cycles = 0;
  const absl::Cleanup count = [&] {
    function.meters->launches += launches;
    if (cycles > 0) function.meters->cycles += cycles;
  };
  while (begin < end) {
    TJ_ASSIGN_OR_RETURN(const LaunchGroup group, LaunchGroupAt(execution, begin, workers));
    begin = group.end;
    if (group.tasks == 0) continue;
    const bool exchanges = execution.launches()[group.begin].exchange.has_value();
    if (!exchanges) launches += group.end - group.begin;
    const int64_t start = traces ? Now() : 0;
    TJ_RETURN_IF_ERROR(exchanges ? execution.Exchange(group.begin, *call.collective, pool, cycles)
                                 : execution.Launch(group, pool, cycles));
    if (traces) TraceGroup(function, call, group, start);
    TJ_RETURN_IF_ERROR(execution.CheckIds(group.begin));
  }
  return absl::OkStatus();
}

absl::Status Execute(FunctionState& function, const BoundCall& call, TaskPool& pool) {
  if (!call.execution) return RunEigen(function, call, pool);
  if (function.runtime->devices) return function.runtime->devices->Run(call);
  if (call.execution->saves_inputs()) call.execution->SaveInputs(call.operands->layouts());
  return RunLaunches(function, call, 0, call.execution->launches().size(), pool);
}

void Finish(FunctionState& function, const BoundCall& call, const absl::Status& status,
            int64_t start, int64_t end) {
  if (call.execution && status.ok() && !function.runtime->devices) {
    call.execution->CountRows(call.choice.variant().experts);
  }
  function.meters->target.store(call.execution ? function.runtime->options.target : Target::kEigen,
                                std::memory_order_relaxed);
  ++function.meters->calls;
  function.meters->run_ns += end - start;
  const bool fell_back = !call.execution && function.runtime->options.target != Target::kEigen;
  function.runtime->trace.Add(fell_back ? "fallback" : "call", function.meters->name, start, end);
}

absl::Status ExecuteAndFinish(FunctionState& function, BoundCall& call, TaskPool& pool) {
  const bool timed = call.untimed_repeats == 0;
  const int64_t start = timed ? Now() : 0;
  absl::Status status = Execute(function, call, pool);
  if (timed) {
    call.run_ns = Now() - start;
    if (call.run_ns < kTinyCallNs && !function.runtime->trace.on())
      call.untimed_repeats = kUntimedRepeats;
  } else {
    --call.untimed_repeats;
  }
  Finish(function, call, status, start, start + call.run_ns);
  return status;
}

}  // namespace tilejit::engine
