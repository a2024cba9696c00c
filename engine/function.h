#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "backends/backend.h"
#include "backends/task_pool.h"
#include "engine/counters.h"
#include "engine/dims.h"
#include "engine/tensor.h"
#include "ir/graph/graph.h"

namespace tilejit::engine {

// What the host lends to one call. For whatever it leaves out, the engine uses its own.
struct CallContext {
  TaskPool* pool = nullptr;
  std::optional<absl::Span<std::byte>> workspace;  // Of any alignment.
};

// A graph that can be called, from any number of threads at once. Tensors are given in the order
// of the graph's inputs and outputs.
class Function {
 public:
  virtual ~Function() = default;

  virtual const ir::Graph& graph() const = 0;

  // Reads only the inputs' types and shapes, and compiles nothing.
  virtual absl::StatusOr<std::vector<TensorType>> InferOutputs(absl::Span<const Tensor> inputs) = 0;

  // Compiles or loads the code that Run would use for such tensors, and returns the bytes of
  // workspace that it would need. Reads no `data`. With no `outputs`, they are taken to be dense.
  virtual absl::StatusOr<int64_t> Prepare(absl::Span<const Tensor> inputs,
                                          absl::Span<const Tensor> outputs,
                                          const CallContext& context = {}) = 0;

  // After bad input or a refusal, the outputs are untouched.
  virtual absl::Status Run(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                           const CallContext& context = {}) = 0;

  // A stage of compiling for dense tensors: "graph", or one that Backend::Emit knows. Every
  // dimension needs a value, but for a dynamic one, where it only picks the size class.
  virtual absl::StatusOr<std::vector<Listing>> Emit(const Dims& dims,
                                                    absl::string_view stage) const = 0;

  virtual Counters counters() const = 0;
};

}  // namespace tilejit::engine
