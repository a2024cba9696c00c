#pragma once

#include <memory>

#include "engine/function.h"
#include "engine/runtime.h"
#include "ir/graph/graph.h"

namespace tilejit::engine {

// `graph` has passed ir::CheckGraph.
std::unique_ptr<Function> MakeJitFunction(std::shared_ptr<Runtime> runtime, ir::Graph graph);

}  // namespace tilejit::engine
