#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "ir/graph/graph.h"

namespace tilejit::text {

// Reads graph text, in any encoding that DecodeText takes. An error starts with
// "file:line:column: ". Types and shapes are not checked here: ir::CheckGraph does that.
absl::StatusOr<ir::Graph> ParseGraph(absl::string_view source, absl::string_view file);

}  // namespace tilejit::text
