#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

#include "backends/backend.h"

// How ./dev check-ptoas gets the suite's kernels.
namespace tilejit::conformance {

// Whether TILEJIT_KEEP_PTO_IR names a folder.
bool KeepsPtoIr();

// If so, writes each kernel of a program's text there, as CHIP/*.pto.
absl::Status KeepPtoIr(absl::string_view code);

// The same Ascend back end, but it gives KeepPtoIr all that it loads.
std::unique_ptr<Backend> KeepingPtoIr(std::unique_ptr<Backend> simulator);

}  // namespace tilejit::conformance
