#pragma once

#include <cstdint>

#include "absl/types/span.h"

#include "backends/ascend/compile/compile.h"

namespace tilejit::ascend::compile {

// A launch costs as much as reading 8 MB, and a layer has a dozen kernels. So they become the
// stages of one mixed kernel, up to a check, whose result the host must see, an exchange, or a
// copy that a call in place skips.
//
// Each stage runs in the first phase that its inputs allow, and the cores meet between phases. The
// stages of one phase start on different cores. A stage that hands tiles over has a phase to
// itself. Workspace is shared out again, by phases. `symbols` are the typical values.
void MergeLaunches(absl::Span<const int64_t> symbols, Compilation& compilation);

}  // namespace tilejit::ascend::compile
