#pragma once

#include <memory>

#include "backends/backend.h"
#include "backends/cpu/isa.h"
#include "ir/lower/lower.h"

namespace tilejit::cpu {

// SIMD code for this host. `isa` caps the instruction set: see HostIsa.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(absl::string_view isa);

// Whether or not this host runs it.
std::unique_ptr<Backend> MakeBackendFor(const Isa& isa);

// The tile IR and the plan that such a back end compiles.
absl::StatusOr<ir::Lowered> LowerFor(const Isa& isa, const ir::PrimitiveGraph& graph,
                                     const CompileOptions& options);

}  // namespace tilejit::cpu
