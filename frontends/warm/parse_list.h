#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "engine/warm/warm_list.h"

namespace tilejit::warm {

// Whether the text starts as a list does, of whatever version.
bool IsList(absl::string_view source);

// Reads what engine::PrintWarmList writes, or several such lists one after another, in any encoding
// that graph text may have. An error starts with "file:line:".
absl::StatusOr<engine::WarmList> ParseList(absl::string_view source, absl::string_view file);

}  // namespace tilejit::warm
