#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"

#include "backends/backend.h"
#include "engine/ranks/communicator.h"
#include "ir/plan/exchange.h"

namespace tilejit::engine {

// Carries out an exchange between buffers in host memory, once all ranks have agreed to.
absl::Status MoveOverTransport(Communicator& communicator, const ir::Exchange& exchange,
                               absl::Span<const int64_t> symbols, absl::Span<const Buffer> buffers);

}  // namespace tilejit::engine
