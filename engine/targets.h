#pragma once

#include <memory>

#include "absl/status/statusor.h"

#include "backends/backend.h"
#include "engine/options.h"

namespace tilejit::engine {

// The back end of `options.target`; null for Eigen, which compiles nothing.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options);

// Refuses a target whose code can be emitted but not launched.
absl::Status CheckLaunchable(Target target);

}  // namespace tilejit::engine
