#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "backends/backend.h"

namespace tilejit::ascend {

// `chip` is "a2a3" or "a5". The code is the text of a checked Program, and runs on the simulator
// with `cores` clusters, or with the chip's usual count if that is 0. It does not depend on them.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(absl::string_view chip, int cores);

}  // namespace tilejit::ascend
