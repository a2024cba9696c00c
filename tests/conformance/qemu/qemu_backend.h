#pragma once

#include <memory>

#include "backends/backend.h"

namespace tilejit::conformance {

// The cpu back end for an Arm instruction set. Each object is linked to a program, and each launch
// runs that under qemu-user, on a model that has just the set's features.
std::unique_ptr<Backend> MakeQemuBackend(absl::string_view isa);

}  // namespace tilejit::conformance
