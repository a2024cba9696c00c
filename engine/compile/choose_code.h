#pragma once

#include <string>
#include <vector>

#include "engine/function_state.h"

namespace tilejit::engine {

struct CodeRequest {
  bool preparing = false;    // Compile now, whatever the engine does on a miss.
  uint64_t changing = 0;     // See Variants::Choose.
  bool any_strides = false;  // See Choice.
};

// Chooses the variant for the inputs, and returns its outputs' types. Compiles nothing.
absl::StatusOr<std::vector<TensorType>> InferTypes(FunctionState& function,
                                                   absl::Span<const Tensor> inputs,
                                                   uint64_t changing, Choice& choice);

// Fills in the call's variant, and its execution or why it has none. The code comes from memory,
// from the disk cache or from the compiler. Refuses if there is none and Eigen may not step in.
absl::Status ChooseCode(FunctionState& function, const Operands& operands, CodeRequest request,
                        BoundCall& call, Dynamism most = Dynamism::kChanging);

std::string WhyNoCode(const FunctionState& function, const BoundCall& call);

}  // namespace tilejit::engine
