#pragma once

#include <cstddef>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"

#include "engine/call/operands.h"
#include "engine/function.h"
#include "engine/threads/lane_pool.h"
#include "ir/graph/graph.h"
#include "tilejit/tilejit.h"

namespace tilejit::c {

absl::StatusOr<engine::Tensor> ReadTensor(absl::string_view name, const tilejit_tensor* given);
tilejit_tensor_type WriteType(const engine::TensorType& type);

class HostPool final : public engine::LanePool {
 public:
  explicit HostPool(const tilejit_pool& pool) : LanePool(pool.threads), pool_(pool) {}

  bool can_run() const { return pool_.run != nullptr; }

 private:
  void RunLanes(int count, absl::FunctionRef<void(int)> lane) override;

  tilejit_pool pool_;
};

// The arguments of a call in the engine's terms, kept on the stack.
class CallArguments {
 public:
  CallArguments() = default;
  CallArguments(const CallArguments&) = delete;
  CallArguments& operator=(const CallArguments&) = delete;

  absl::Status ReadTensors(const ir::Graph& graph, absl::Span<const tilejit_tensor> inputs,
                           absl::Span<const tilejit_tensor> outputs);
  absl::Status ReadContext(const tilejit_context* given);
  absl::Status CheckPoolCanRun() const;

  absl::Span<const engine::Tensor> inputs() const { return inputs_; }
  absl::Span<const engine::Tensor> outputs() const { return outputs_; }
  const engine::CallContext& context() const { return context_; }

 private:
  using Tensors = absl::InlinedVector<engine::Tensor, engine::kInlineTensors>;

  absl::Status ReadPool(const tilejit_pool* given);

  Tensors inputs_;
  Tensors outputs_;
  std::optional<HostPool> pool_;
  engine::CallContext context_;
};

}  // namespace tilejit::c
