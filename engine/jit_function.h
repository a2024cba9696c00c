#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/bound_call.h"
#include "engine/executable.h"
#include "engine/function.h"
#include "engine/meters.h"
#include "engine/operands.h"
#include "engine/runtime.h"
#include "engine/variants.h"
#include "engine/warm_list.h"
#include "ir/graph/graph.h"

namespace tilejit::engine {

// The one kind of Function, with what the rest of the engine needs of it.
class JitFunction final : public Function {
 public:
  // `graph` has passed ir::CheckGraph.
  JitFunction(std::shared_ptr<Runtime> runtime, ir::Graph graph, std::string name);
  ~JitFunction() override;

  const ir::Graph& graph() const override { return graph_; }
  Counters counters() const override { return meters_->Read(); }
  absl::StatusOr<std::vector<TensorType>> InferOutputs(absl::Span<const Tensor> inputs) override;
  absl::StatusOr<std::vector<ir::Packing>> Packings(absl::Span<const Tensor> inputs) override;
  absl::StatusOr<int64_t> Prepare(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                                  const CallContext& context) override;
  absl::StatusOr<int64_t> PrepareUpTo(absl::Span<const Tensor> inputs,
                                      absl::Span<const Tensor> outputs,
                                      const CallContext& context) override;
  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                   const CallContext& context) override;
  std::unique_ptr<PhasedCall> MakePhasedCall() override;
  absl::StatusOr<std::vector<Listing>> Emit(const Dims& dims,
                                            absl::string_view stage) const override;

  // What preparing has come to.
  struct Prepared {
    int64_t workspace_bytes = 0;
    std::set<std::shared_ptr<Code>> code;
  };
  absl::Status Warm(const WarmCall& call, int workers, Prepared& prepared);

  // Run, in steps: Bind, then Execute or the launches of `call.execution`, then Finish.
  // `call` is new, or has been released.
  absl::Status Bind(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                    const CallContext& context, BoundCall& call);
  absl::Status Execute(const BoundCall& call, TaskPool& pool);
  void Finish(const BoundCall& call, const absl::Status& status, int64_t start, int64_t end);

  Meters& meters() const { return *meters_; }
  Runtime& runtime() const { return *runtime_; }

 private:
  // Who asks for code, and how far they may go for it.
  struct Request {
    bool preparing = false;
    uint64_t changing = 0;  // See Variants::Choose.
  };

  const Options& options() const { return runtime_->options; }
  TaskPool& PoolOf(const CallContext& context) const {
    return context.pool ? *context.pool : *runtime_->pool;
  }

  int WorkersOf(const CallContext& context) const {
    return runtime_->devices ? 1 : PoolOf(context).workers();
  }

  absl::StatusOr<std::vector<TensorType>> Infer(absl::Span<const Tensor> inputs, uint64_t changing,
                                                Choice& choice);
  // Chooses the variant for `call` at `sizes`, and with `prepared` also gets its code. Fails if the
  // call is invalid there, and `probe` then says why. `sizes` may go on with a busier rank's
  // classes.
  absl::Status WarmAt(const WarmCall& call, absl::Span<const int64_t> sizes, int workers,
                      Prepared* prepared, Probe& probe);

  absl::Status BindAfresh(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                          absl::Span<const std::byte> workspace, BoundCall& call);
  absl::Status BindWithPeers(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                             const CallContext& context, BoundCall& call);
  // Fills in the choice, and the execution or why there is none.
  absl::Status ChooseCode(const Operands& operands, Request request, BoundCall& call,
                          Dynamism most = Dynamism::kChanging);
  absl::Status FindCode(const Operands& operands, bool preparing, BoundCall& call);
  // Returns why the variant has no executable, if it still has none.
  absl::StatusOr<NoCode> GetCode(const Operands& operands, Variant& variant, bool preparing);
  absl::Status HandleMiss(const Operands& operands, Variant& variant, OnMiss on_miss);
  std::string Explain(const BoundCall& call) const;

  absl::Status ExecuteAndFinish(BoundCall& call, TaskPool& pool);
  absl::Status RunCode(const BoundCall& call, TaskPool& pool);
  absl::Status RunEigen(const BoundCall& call, TaskPool& pool);

  const std::shared_ptr<Runtime> runtime_;
  const ir::Graph graph_;
  const std::shared_ptr<Meters> meters_;  // A background compile may outlast the function.
  Variants variants_;
  std::optional<Contract> contract_;  // If the graph spans ranks.
  std::atomic<bool> has_code_ = false;
  // What PrepareUpTo has promised, whatever max_loaded is. Under the runtime's mutex.
  std::set<std::shared_ptr<Code>> prepared_code_;
  // Serves one call at a time. A call that finds it taken uses one on its own stack.
  BoundCall last_call_;
  std::atomic_flag last_call_taken_;
};

}  // namespace tilejit::engine
