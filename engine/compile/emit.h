#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "backends/backend.h"
#include "engine/call/dims.h"
#include "engine/runtime.h"
#include "ir/graph/graph.h"
#include "ir/graph/specialize.h"

namespace tilejit::engine {

struct Expanded {
  ir::Specialization specialization;
  ir::PrimitiveGraph primitives;
};

// Makes the choice that a first call with dense tensors of these sizes would make.
absl::StatusOr<Expanded> Expand(const ir::Graph& graph, const Dims& dims);

// See Function::Emit.
absl::StatusOr<std::vector<Listing>> EmitStage(const Runtime& runtime, const ir::Graph& graph,
                                               const Dims& dims, absl::string_view stage);

}  // namespace tilejit::engine
