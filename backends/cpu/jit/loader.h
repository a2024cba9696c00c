#pragma once

#include <memory>

#include "backends/backend.h"

namespace tilejit::cpu {

// Links an object from GenerateCode into this process, with ORC. It can see no symbol of the
// host's. Its memory, and its names in a debugger, go with the result.
absl::StatusOr<std::unique_ptr<LoadedCode>> LoadObject(absl::string_view object);

}  // namespace tilejit::cpu
