#include "engine/function.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"

#include "engine/call/bind.h"
#include "engine/call/packing.h"
#include "engine/compile/choose_code.h"
#include "engine/compile/emit.h"
#include "engine/exec/execute.h"
#include "engine/guarded.h"
#include "engine/warm/warm_up.h"
#include "ir/support/status.h"

namespace tilejit::engine {

Function::Function(std::unique_ptr<FunctionState> state) : state_(std::move(state)) {}

Function::~Function() {
  const std::lock_guard lock(state_->runtime->mutex);
  if (std::erase(state_->runtime->functions, state_.get()) == 0) return;
  const std::string& name = state_->meters->name;
  const auto is_namesake = [&](const FunctionState* other) { return other->meters->name == name; };
  if (std::ranges::none_of(state_->runtime->functions, is_namesake)) {
    state_->runtime->departed.erase(name);
    return;
  }
  Guarded([&] {
    AddMetrics(counters(), state_->runtime->departed[name]);
    return absl::OkStatus();
  }).IgnoreError();
}

const ir::Graph& Function::graph() const { return state_->graph; }

Counters Function::counters() const { return state_->meters->Read(); }

absl::StatusOr<std::vector<TensorType>> Function::InferOutputs(absl::Span<const Tensor> inputs) {
  return Guarded([&] {
    Choice choice;
    return InferTypes(*state_, inputs, /*changing=*/0, choice);
  });
}

absl::StatusOr<std::vector<ir::Packing>> Function::Packings(absl::Span<const Tensor> inputs) {
  return Guarded([&]() -> absl::StatusOr<std::vector<ir::Packing>> {
    std::vector<Tensor> dense;
    for (const Tensor& input : inputs) dense.push_back({input.dtype, input.shape});
    Operands operands(state_->graph);
    TJ_RETURN_IF_ERROR(operands.BindInputs(dense));
    Choice choice;
    TJ_RETURN_IF_ERROR(state_->variants.Choose(operands, choice, Dynamism::kDeclared));
    if (!state_->runtime->compiler) return std::vector<ir::Packing>(inputs.size());
    std::vector<ir::Packing> packings =
        ChoosePackings(state_->runtime->compiler->backend(), state_->graph, choice.primitives());
    for (size_t i = 0; i < packings.size(); ++i) {
      TJ_ASSIGN_OR_RETURN(const TensorLayout layout,
                          LayoutOf(state_->graph.inputs()[i].name, inputs[i]));
      if (layout.storage.strided_axes != 0) packings[i] = {};  // Repack takes only dense ones.
    }
    return packings;
  });
}

absl::StatusOr<std::vector<Listing>> Function::Emit(const Dims& dims,
                                                    absl::string_view stage) const {
  return Guarded([&] { return EmitStage(*state_->runtime, state_->graph, dims, stage); });
}

absl::StatusOr<int64_t> Function::Prepare(absl::Span<const Tensor> inputs,
                                          absl::Span<const Tensor> outputs,
                                          const CallContext& context) {
  return Guarded([&]() -> absl::StatusOr<int64_t> {
    Operands operands(state_->graph);
    TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
    if (!outputs.empty()) TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
    BoundCall call;
    TJ_RETURN_IF_ERROR(ChooseCode(*state_, operands, {.preparing = true}, call));
    TJ_RETURN_IF_ERROR(state_->runtime->CheckStream(context.stream));
    if (!call.execution) return 0;
    if (state_->runtime->devices) {
      TJ_RETURN_IF_ERROR(state_->runtime->devices->Prepare(
          call.choice.variant().executable.load()->code(), operands.device(), context.stream));
    }
    return call.execution->WorkspaceBytes(state_->runtime->WorkersOf(context));
  });
}

absl::StatusOr<int64_t> Function::PrepareUpTo(absl::Span<const Tensor> inputs,
                                              absl::Span<const Tensor> outputs,
                                              const CallContext& context) {
  return Guarded([&]() -> absl::StatusOr<int64_t> {
    Prepared prepared;
    TJ_ASSIGN_OR_RETURN(prepared.workspace_bytes, Prepare(inputs, outputs, context));
    Operands operands(state_->graph);
    TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
    if (!outputs.empty()) TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
    WarmCall call;
    for (int64_t size : operands.dims().values()) {
      const bool dynamic = state_->graph.is_dynamic(static_cast<int>(call.dims.size()));
      call.dims.push_back({dynamic ? WarmSize::kUpTo : WarmSize::kExactly, size});
    }
    for (const TensorLayout& layout : operands.layouts()) {
      (call.inputs.size() < inputs.size() ? call.inputs : call.outputs).push_back(layout.storage);
    }
    const int workers = state_->runtime->WorkersOf(context);
    TJ_RETURN_IF_ERROR(WarmUp(*state_, call, workers, prepared));
    TJ_RETURN_IF_ERROR(WarmUpCachePrefixes(*state_, operands, call, workers, prepared));
    for (const std::shared_ptr<Code>& code : prepared.code) {
      if (!state_->runtime->devices || !code->executable()) continue;
      TJ_RETURN_IF_ERROR(state_->runtime->devices->Prepare(code->executable()->code(),
                                                           operands.device(), context.stream));
    }
    const std::lock_guard lock(state_->runtime->mutex);
    state_->prepared_code.merge(prepared.code);
    return prepared.workspace_bytes;
  });
}

absl::Status Function::Run(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                           const CallContext& context) {
  const auto run_as = [&](BoundCall& call) {
    absl::Status status = BindCall(*state_, inputs, outputs, context, call);
    if (status.ok()) status = ExecuteAndFinish(*state_, call, state_->runtime->PoolOf(context));
    call.TellPeers(status);
    return status;
  };
  absl::Status result = Guarded([&] {
    if (state_->last_call_taken.test(std::memory_order_relaxed) ||
        state_->last_call_taken.test_and_set(std::memory_order_acquire)) {
      BoundCall call;
      return run_as(call);
    }
    const absl::Cleanup give_back = [this] {
      state_->last_call.Release();
      state_->last_call_taken.clear(std::memory_order_release);
    };
    return run_as(state_->last_call);
  });
  if (!result.ok()) ++state_->meters->failures;
  return result;
}

std::unique_ptr<PhasedCall> Function::MakePhasedCall() { return MakePhases(*state_); }

}  // namespace tilejit::engine
