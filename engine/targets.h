#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

#include "backends/backend.h"
#include "engine/options.h"

namespace tilejit::engine {

// Fails on a wrong value, even of an option that the target has no use for.
absl::Status CheckOptions(const Options& options);

// The back end of `options.target`; null for Eigen, which compiles nothing.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options);

// See Options::failure_dir. `cache_folder` is empty if there is none.
std::string FailureFolder(const Options& options, const std::string& cache_folder);

}  // namespace tilejit::engine
