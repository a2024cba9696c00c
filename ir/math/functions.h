#pragma once

#include <optional>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "ir/math/program.h"
#include "ir/math/scalar_op.h"

namespace tilejit::ir {

// A scalar op on f32 that is defined by a program. A back end runs that program unless it has an
// instruction for the op, so generated code links to nothing, not even libm.
struct ScalarFunction {
  ScalarOpInfo info;
  ScalarProgram program;
  // If not empty, the function is also an op of graphs, with this line in the manual.
  absl::string_view doc;
  // Whether it leaves whole numbers as they are, so that an integer tensor keeps its type.
  bool keeps_integers = false;

  // A shorter program for magnitudes below a limit, on a machine whose kMulAdd is fused.
  struct Shortcut {
    double limit;
    ScalarProgram program;
  };
  std::optional<Shortcut> shortcut;
};

// In the order of ScalarOp, from kFirstFunction on.
absl::Span<const ScalarFunction> Functions();

inline const ScalarFunction& FunctionOf(ScalarOp op) {
  return Functions()[static_cast<int>(op) - static_cast<int>(kFirstFunction)];
}

}  // namespace tilejit::ir
