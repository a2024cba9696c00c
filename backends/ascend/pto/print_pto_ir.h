#pragma once

#include <string>

#include "absl/status/statusor.h"

#include "backends/ascend/program/program.h"

namespace tilejit::ascend {

// A kernel of a checked program as one module of PTO IR, for PTOAS 0.80 at --pto-level=level3:
// every address and flag is given. The entry has the parameters of PrintPto's. Bias tiles, and a
// hand-over of whole tiles, are refused.
absl::StatusOr<std::string> PrintPtoIr(Chip chip, const Kernel& kernel);

}  // namespace tilejit::ascend
