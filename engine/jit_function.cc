#include "engine/jit_function.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "backends/eigen/evaluate.h"
#include "engine/emit.h"
#include "engine/guarded.h"
#include "engine/meters.h"
#include "engine/operands.h"
#include "engine/variants.h"
#include "ir/status.h"

namespace tilejit::engine {
namespace {

class JitFunction final : public Function {
 public:
  JitFunction(std::shared_ptr<Runtime> runtime, ir::Graph graph)
      : runtime_(std::move(runtime)), graph_(std::move(graph)), variants_(graph_, options().log) {
    meters_.target = options().target;
  }

  const ir::Graph& graph() const override { return graph_; }
  Counters counters() const override { return meters_.Read(); }

  absl::StatusOr<std::vector<TensorType>> InferOutputs(absl::Span<const Tensor> inputs) override {
    return Guarded([&]() -> absl::StatusOr<std::vector<TensorType>> {
      Operands operands(graph_);
      TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
      TJ_ASSIGN_OR_RETURN(const Choice choice, variants_.Choose(operands));
      std::vector<TensorType> types;
      for (const ir::Parameter& output : choice.primitives().outputs) {
        types.push_back({output.dtype, Evaluate(output.shape, choice.symbols)});
        TJ_RETURN_IF_ERROR(CheckSizes(output.name, types.back().shape));
      }
      return types;
    });
  }

  absl::StatusOr<int64_t> Prepare(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                                  const CallContext& context) override {
    return Guarded([&]() -> absl::StatusOr<int64_t> {
      Operands operands(graph_);
      TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
      if (!outputs.empty()) TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
      TJ_ASSIGN_OR_RETURN(const Choice choice, ChooseCode(operands));
      const Executable* executable = choice.variant->executable.get();
      if (executable == nullptr) return 0;
      return executable->WorkspaceBytes(choice.symbols, PoolOf(context).workers());
    });
  }

  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                   const CallContext& context) override {
    return Guarded([&] {
      Operands operands(graph_);
      TJ_RETURN_IF_ERROR(operands.BindInputs(inputs));
      TJ_RETURN_IF_ERROR(operands.BindOutputs(outputs));
      TJ_RETURN_IF_ERROR(operands.CheckMemory(context.workspace.value_or(absl::Span<std::byte>())));
      TJ_ASSIGN_OR_RETURN(const Choice choice, ChooseCode(operands));

      const Buffers buffers = operands.buffers();
      const Invocation call{.graph = choice.primitives(),
                            .symbols = choice.symbols,
                            .inputs = absl::MakeSpan(buffers).first(inputs.size()),
                            .outputs = absl::MakeSpan(buffers).last(outputs.size()),
                            .pool = PoolOf(context)};
      const Variant& variant = *choice.variant;
      ++meters_.calls;
      return Timed(meters_.run_ns, [&] {
        return variant.executable ? RunCode(*variant.executable, call, context)
                                  : RunEigen(variant.refusal, call);
      });
    });
  }

  absl::StatusOr<std::vector<Listing>> Emit(const Dims& dims,
                                            absl::string_view stage) const override {
    return Guarded([&] { return EmitStage(*runtime_, graph_, dims, stage); });
  }

 private:
  const Options& options() const { return runtime_->options; }
  TaskPool& PoolOf(const CallContext& context) const {
    return context.pool ? *context.pool : *runtime_->pool;
  }

  // The variant to run. It has code, or else Eigen is to run it.
  absl::StatusOr<Choice> ChooseCode(const Operands& operands, Dynamism most = Dynamism::kChanging) {
    TJ_ASSIGN_OR_RETURN(Choice choice, variants_.Choose(operands, most));
    TJ_RETURN_IF_ERROR(operands.CheckOutputs(choice.primitives(), choice.symbols));
    if (options().target == Target::kEigen) return choice;

    Variant& variant = *choice.variant;
    if (!variant.answered) TJ_RETURN_IF_ERROR(AskTarget(variant));
    if (variant.executable) return choice;
    // Making a dimension dynamic was our idea, and must not cost a target that was working.
    if (choice.adapted && has_code_) return ChooseCode(operands, Dynamism::kDeclared);
    if (!options().allow_fallback) {
      return Refused(variant.refusal, " (the fallback to Eigen is forbidden)");
    }
    return choice;
  }

  // Only code and refusals are remembered: any other failure may pass.
  absl::Status AskTarget(Variant& variant) {
    const std::lock_guard lock(variant.asking);
    if (variant.answered) return absl::OkStatus();
    const absl::StatusOr<std::shared_ptr<const Executable>> answer =
        runtime_->refusal.ok()
            ? runtime_->compiler->Get(graph_, variant.specialization, *variant.primitives, meters_)
            : runtime_->refusal;
    if (answer.ok()) {
      variant.executable = *answer;
      has_code_ = true;
    } else if (absl::IsUnimplemented(answer.status())) {
      variant.refusal = absl::StrCat("target ", Name(options().target),
                                     " refuses this call: ", answer.status().message());
    } else {
      return answer.status();
    }
    variant.answered = true;
    return absl::OkStatus();
  }

  absl::Status RunCode(const Executable& executable, const Invocation& call,
                       const CallContext& context) {
    TJ_ASSIGN_OR_RETURN(const int64_t bytes,
                        executable.WorkspaceBytes(call.symbols, call.pool.workers()));
    Workspaces::Loan loan;
    if (!context.workspace) {
      TJ_ASSIGN_OR_RETURN(loan, runtime_->workspaces.Borrow(bytes));
    } else if (context.workspace->size() < bytes) {
      return BadInput("the workspace has ", context.workspace->size(),
                      " bytes, but this call needs ", bytes,
                      "; prepare the call to learn its size, or pass no workspace");
    }
    RunTotals totals;
    absl::Status status =
        executable.Run(call, loan ? loan->memory().data() : context.workspace->data(), totals);
    meters_.target = options().target;
    meters_.launches += totals.launches;
    meters_.cycles += totals.cycles;
    return status;
  }

  // `refusal` is empty when Eigen is the target.
  absl::Status RunEigen(const std::string& refusal, const Invocation& call) {
    meters_.target = Target::kEigen;
    if (!refusal.empty()) {
      meters_.fallback_reason = &refusal;
      if (meters_.fallbacks++ == 0) {
        options().log(LogLevel::kWarning, "falling back to Eigen: " + refusal);
      }
    }
    return eigen::Evaluate(
        call.graph, call.inputs, call.outputs, call.symbols, call.pool,
        {.batch_invariant = options().batch_invariant,
         .max_isa = options().cpu_isa == "sse2" ? eigen::Isa::kBaseline : eigen::Isa::kAvx2});
  }

  const std::shared_ptr<Runtime> runtime_;
  const ir::Graph graph_;
  Variants variants_;
  Meters meters_;
  std::atomic<bool> has_code_ = false;
};

}  // namespace

std::unique_ptr<Function> MakeJitFunction(std::shared_ptr<Runtime> runtime, ir::Graph graph) {
  return std::make_unique<JitFunction>(std::move(runtime), std::move(graph));
}

}  // namespace tilejit::engine
