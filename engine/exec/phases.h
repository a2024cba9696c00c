#pragma once

#include <memory>

#include "absl/status/statusor.h"

#include "engine/call/call_context.h"
#include "engine/tensor.h"

namespace tilejit::engine {

struct FunctionState;

// A call whose threads are the host's to drive, as ordered phases of independent tasks. It serves
// one call at a time, and refers to its function.
class PhasedCall {
 public:
  virtual ~PhasedCall() = default;

  // Checks the call, and returns its number of phases. Of the pool it uses only the number of
  // workers, which is 1 if there is none. The tensors' data and the workspace are needed until End.
  virtual absl::StatusOr<int> Begin(absl::Span<const Tensor> inputs,
                                    absl::Span<const Tensor> outputs,
                                    const CallContext& context = {}) = 0;
  // Works on a phase until no task of it is left. Any of the threads may, each under its own
  // number, once all have returned from the phase before. A phase past the last does nothing.
  virtual void Run(int phase, int thread) = 0;
  virtual absl::Status End() = 0;
};

std::unique_ptr<PhasedCall> MakePhases(FunctionState& function);

}  // namespace tilejit::engine
