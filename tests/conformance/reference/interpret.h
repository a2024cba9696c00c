#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "ir/graph/graph.h"
#include "tests/conformance/reference/array.h"

namespace tilejit::reference {

// Runs a well-typed graph op by op, as the manual defines each. It shares no arithmetic, type rule
// or expansion with the library. Fails where the sizes or the ids make the call an error.
absl::StatusOr<std::vector<Array>> Interpret(const ir::Graph& graph, absl::Span<const int64_t> dims,
                                             absl::Span<const Array> inputs);

Shape EvaluateShape(const ir::Shape& shape, absl::Span<const int64_t> dims);

}  // namespace tilejit::reference
