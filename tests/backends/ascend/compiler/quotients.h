#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"

#include "backends/ascend/program/program.h"

namespace tilejit::ascend {

// Runs the instructions that were emitted for `y = a / b`, and compares each lane with C++'s
// quotient. It models neither memory nor pipes, which makes it fast enough for billions of pairs.
// Every float quotient is made wrong by `error` units in the last place, as a card's may be.
absl::Status CheckQuotients(const Body& divide, absl::Span<const int32_t> a,
                            absl::Span<const int32_t> b, int error = 0);

}  // namespace tilejit::ascend
