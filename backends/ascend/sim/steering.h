#pragma once

#include <vector>

#include "absl/container/flat_hash_set.h"

#include "backends/ascend/program/program.h"

namespace tilejit::ascend::sim {

// The part of a kernel whose values matter to its timing. Data changes cycles only by way of the
// scalars that a kernel reads, such as an expert's row count, so the rest need not be computed.
struct Steering {
  absl::flat_hash_set<const Statement*> statements;  // Instructions and scalar writes.
  std::vector<bool> buffers;                         // Touched by those, or by scalar reads.
};

// `wanted` has an entry for each of the kernel's buffers: whether its contents matter afterwards.
// The result refers to the kernel, which must have passed the checker.
Steering FindSteering(const Kernel& kernel, std::vector<bool> wanted);

}  // namespace tilejit::ascend::sim
