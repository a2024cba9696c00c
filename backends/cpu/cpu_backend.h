#pragma once

#include <memory>

#include "backends/backend.h"

namespace tilejit::cpu {

// SIMD code for this host. `isa` caps the instruction set ("avx2", "sse2"); empty takes the best.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(absl::string_view isa);

}  // namespace tilejit::cpu
