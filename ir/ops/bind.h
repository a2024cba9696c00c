#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "ir/graph/graph.h"

namespace tilejit::ir {

// Matches arguments to the parameters of the op `name`, by position and by name as in Python, and
// checks their kinds. The call's results are counted but not numbered.
absl::StatusOr<Graph::Call> BindCall(absl::string_view name, std::vector<NamedArgument> arguments);

}  // namespace tilejit::ir
