#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"

#include "backends/backend.h"
#include "engine/function.h"
#include "engine/options.h"
#include "ir/graph/graph.h"

namespace tilejit::engine {

struct Runtime;

// A target, with the threads, workspaces and kernels that its functions share. Copies refer to the
// same engine, and functions keep it alive. Safe to call from many threads.
class Engine {
 public:
  static absl::StatusOr<Engine> Create(Options options);
  // Uses `backend` in place of the one that `options.target` names.
  static absl::StatusOr<Engine> Create(Options options, std::unique_ptr<Backend> backend);

  // Checks the graph. Nothing is compiled until a call gives the sizes.
  absl::StatusOr<std::unique_ptr<Function>> MakeFunction(ir::Graph graph) const;

 private:
  explicit Engine(std::shared_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {}

  std::shared_ptr<Runtime> runtime_;
};

}  // namespace tilejit::engine
