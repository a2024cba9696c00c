#pragma once

#include "engine/call/call_context.h"
#include "engine/function_state.h"

namespace tilejit::engine {

// Checks a call, and gives `call` its code and its memory. `call` is new, or has been released.
absl::Status BindCall(FunctionState& function, absl::Span<const Tensor> inputs,
                      absl::Span<const Tensor> outputs, const CallContext& context,
                      BoundCall& call);

}  // namespace tilejit::engine
