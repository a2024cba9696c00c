#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "backends/backend.h"
#include "engine/call/call_context.h"
#include "engine/call/dims.h"
#include "engine/exec/phases.h"
#include "engine/observe/counters.h"
#include "engine/tensor.h"
#include "ir/graph/graph.h"

namespace tilejit::engine {

// A graph that can be called, from any number of threads at once. Tensors are given in the order
// of the graph's inputs and outputs.
class Function {
 public:
  explicit Function(std::unique_ptr<FunctionState> state);
  ~Function();

  const ir::Graph& graph() const;

  // Reads only the inputs' types and shapes, and compiles nothing.
  absl::StatusOr<std::vector<TensorType>> InferOutputs(absl::Span<const Tensor> inputs);

  // How each input is best packed for the target, if at all. Reads only their types and shapes.
  absl::StatusOr<std::vector<ir::Packing>> Packings(absl::Span<const Tensor> inputs);

  // Compiles or loads the code that Run would use for such tensors, and returns the bytes of
  // workspace that it would need. Reads no `data`. With no `outputs`, they are taken to be dense.
  absl::StatusOr<int64_t> Prepare(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                                  const CallContext& context = {});

  // Prepare, for every size of each dynamic dimension up to the one that the tensors have. The
  // workspace is enough for them all.
  absl::StatusOr<int64_t> PrepareUpTo(absl::Span<const Tensor> inputs,
                                      absl::Span<const Tensor> outputs,
                                      const CallContext& context = {});

  // After bad input or a refusal, the outputs are untouched.
  absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                   const CallContext& context = {});
  // The result refers to this function.
  std::unique_ptr<PhasedCall> MakePhasedCall();

  // A stage of compiling for dense tensors: "graph", or one that Backend::Emit knows. Every
  // dimension needs a value, but for a dynamic one, where it only picks the size class.
  absl::StatusOr<std::vector<Listing>> Emit(const Dims& dims, absl::string_view stage) const;

  Counters counters() const;

 private:
  const std::unique_ptr<FunctionState> state_;
};

}  // namespace tilejit::engine
