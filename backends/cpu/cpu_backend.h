#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/cpu/isa.h"

namespace tilejit::cpu {

// SIMD code for this host. `isa` caps the instruction set: see HostIsa.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(absl::string_view isa);

// Whether or not this host runs it.
std::unique_ptr<Backend> MakeBackendFor(const Isa& isa);

}  // namespace tilejit::cpu
