#pragma once

#include <memory>
#include <optional>

#include "absl/status/status.h"

#include "backends/task_pool.h"
#include "engine/compiler.h"
#include "engine/options.h"
#include "engine/workspace.h"

namespace tilejit::engine {

// What the functions of one engine share.
struct Runtime {
  Options options;  // Its `log` is never empty.
  // Absent for the Eigen target, and if the back end refused to start.
  std::optional<Compiler> compiler;
  absl::Status refusal;  // Why the target can run nothing at all, if so.
  std::unique_ptr<TaskPool> pool;
  Workspaces workspaces;
};

}  // namespace tilejit::engine
