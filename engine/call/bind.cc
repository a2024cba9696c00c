#include "engine/call/bind.h"

#include "engine/compile/choose_code.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

absl::Status BindAfresh(FunctionState& function, absl::Span<const Tensor> inputs,
                        absl::Span<const Tensor> outputs, absl::Span<const std::byte> workspace,
                        BoundCall& call) {
  Operands& operands = call.Restart(function.graph);
  TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
  TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
  TJ_RETURN_IF_ERROR(operands.CheckMemory(workspace));
  TJ_RETURN_IF_ERROR(ChooseCode(function, operands, {}, call));
  // Code for any strides only stands in, until the call's own has been prepared.
  if (call.execution && !call.choice.any_strides) call.Remember(inputs, outputs);
  return absl::OkStatus();
}

// The code is chosen only once the busiest rank's sizes are known.
absl::Status BindWithPeers(FunctionState& function, absl::Span<const Tensor> inputs,
                           absl::Span<const Tensor> outputs, const CallContext& context,
                           BoundCall& call) {
  Collective& collective = *(call.collective = std::make_unique<Collective>(context.communicator));
  Operands& operands = call.Restart(function.graph);
  TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
  TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
  TJ_RETURN_IF_ERROR(operands.CheckMemory(context.workspace.value_or(absl::Span<std::byte>())));
  TJ_RETURN_IF_ERROR(function.variants.Choose(operands, call.choice));
  if (function.runtime->devices &&
      function.runtime->devices->IsCapturing(operands.device(), context.stream)) {
    return CannotCapture("exchanges between ranks");
  }

  call.device_maps.clear();
  for (const auto& [input, experts] : function.contract->maps()) {
    if (operands.IsOnHost(input) || !function.runtime->devices) continue;
    call.device_maps.push_back({input, experts.Evaluate(operands.dims().values()), inputs[input],
                                operands.buffers()[input]});
  }
  MapCopies copies{.inputs = {inputs.begin(), inputs.end()}};
  if (!call.device_maps.empty())
    TJ_RETURN_IF_ERROR(function.runtime->devices->ReadMaps(call, copies));
  const auto refresh_maps = [&] {
    if (call.device_maps.empty()) return absl::OkStatus();
    return function.runtime->devices->ReadMaps(call, copies, context.stream);
  };
  const Contract::Call mine{copies.inputs, operands.dims(), call.choice.primitives(),
                            call.choice.symbols, refresh_maps};
  TJ_RETURN_IF_ERROR(collective.Agree(*function.contract, &mine));
  call.choice.demand = &collective.demand();
  return ChooseCode(function, operands, {}, call);
}

}  // namespace

absl::Status BindCall(FunctionState& function, absl::Span<const Tensor> inputs,
                      absl::Span<const Tensor> outputs, const CallContext& context,
                      BoundCall& call) {
  const absl::Span<std::byte> workspace = context.workspace.value_or(absl::Span<std::byte>());
  if (function.contract) {
    TJ_RETURN_IF_ERROR(BindWithPeers(function, inputs, outputs, context, call));
  } else if (call.Repeat(inputs, outputs)) {
    function.runtime->variant_cache.MarkUsed(*call.choice.pin);
    TJ_RETURN_IF_ERROR(call.operands->CheckMemory(workspace));
    TJ_RETURN_IF_ERROR(call.operands->CheckAliases(call.choice.primitives()));
  } else {
    TJ_RETURN_IF_ERROR(BindAfresh(function, inputs, outputs, workspace, call));
  }
  TJ_RETURN_IF_ERROR(function.runtime->CheckStream(context.stream));
  if (!call.execution) return absl::OkStatus();

  TJ_ASSIGN_OR_RETURN(const int64_t bytes,
                      call.execution->WorkspaceBytes(function.runtime->WorkersOf(context),
                                                     call.operands->buffers()));
  if (function.runtime->devices) {
    TJ_RETURN_IF_ERROR(call.operands->CheckAlignment());
    // With a tensor in host memory, so is the workspace.
    const bool lent = context.workspace && !call.operands->any_on_host();
    call.stream = context.stream;
    call.device_workspace = lent ? workspace.data() : nullptr;
    if (!lent || workspace.size() >= bytes) return absl::OkStatus();
  }
  if (!context.workspace) {
    const bool may_start_thread = context.pool == nullptr && function.runtime->options.threads != 1;
    TJ_ASSIGN_OR_RETURN(call.loan, function.runtime->workspaces.Borrow(bytes, may_start_thread));
  } else if (workspace.size() < bytes) {
    return BadInput("the workspace has ", workspace.size(), " bytes, but this call needs ", bytes,
                    "; prepare the call to learn its size, or pass no workspace");
  }
  call.execution->SetMemory(call.operands->buffers(),
                            call.loan ? call.loan->memory().data() : workspace.data());
  return absl::OkStatus();
}

}  // namespace tilejit::engine
