#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "backends/backend.h"
#include "ir/tile/tile_ir.h"

namespace tilejit::ascend {

// `chip` is "a2a3" or "a5". The code is the text of a checked Program, and runs on the simulator
// with `cores` clusters, or with the chip's usual count if that is 0. It does not depend on them.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(absl::string_view chip, int cores);

// Loads the program of a failure's folder on the simulator. Release 0.1 used the events that the
// vendor reserves, so such a program loads too, and `caution` is then set to the checker's refusal.
absl::StatusOr<std::unique_ptr<LoadedCode>> LoadForReplay(absl::string_view chip, int cores,
                                                          absl::string_view code,
                                                          std::string& caution);

// Compiles a verified module for the chip that it names, and checks the result. A module for any
// other target passes. `file` is for messages.
absl::Status CheckTileIr(const ir::tile::Module& module, absl::string_view file);

}  // namespace tilejit::ascend
