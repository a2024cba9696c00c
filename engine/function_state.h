#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "engine/call/bound_call.h"
#include "engine/compile/variants.h"
#include "engine/observe/meters.h"
#include "engine/ranks/terms.h"
#include "engine/runtime.h"
#include "ir/graph/graph.h"
#include "ir/graph/ranks.h"

namespace tilejit::engine {

// What the steps of a call share: see docs/architecture.md for their order.
struct FunctionState {
  // `checked` has passed ir::CheckGraph.
  FunctionState(std::shared_ptr<Runtime> shared, ir::Graph checked, std::string name)
      : runtime(std::move(shared)),
        graph(std::move(checked)),
        meters(std::make_shared<Meters>(std::move(name), runtime->options.target)),
        variants(graph, *runtime, *meters) {
    if (ir::SpansRanks(graph)) contract.emplace(graph);
  }

  const std::shared_ptr<Runtime> runtime;
  const ir::Graph graph;
  const std::shared_ptr<Meters> meters;  // A background compile may outlast the function.
  Variants variants;
  std::optional<Contract> contract;  // If the graph spans ranks.
  std::atomic<bool> has_code = false;
  // Code that PrepareUpTo keeps loaded, whatever max_loaded is. Under the runtime's mutex.
  std::set<std::shared_ptr<Code>> prepared_code;
  // Serves one call at a time. A call that finds it taken uses one on its own stack.
  BoundCall last_call;
  std::atomic_flag last_call_taken;
};

}  // namespace tilejit::engine
