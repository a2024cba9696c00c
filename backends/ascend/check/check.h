#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/program.h"

namespace tilejit::ascend {

// Proves, for all launch arguments and all data, that a parsed program uses only what is on the
// allow-list, keeps every on-chip access aligned and inside its tile, reads each tile as it was
// written, balances its flags, and orders every pair of dependent instructions. It trusts nothing
// that the compiler knew. Otherwise it refuses, with the place in `file`, the cause and the remedy.
//
// The sizes of global buffers are known only at the launch, so their bounds are not proved here.
// Only a program that will never reach a card may be allowed more `events`, up to kEvents.
absl::Status CheckProgram(const Program& program, absl::string_view file, int events = kUserEvents);

// Malformed text is bad input.
absl::Status CheckProgramText(absl::string_view text, absl::string_view file);

}  // namespace tilejit::ascend
