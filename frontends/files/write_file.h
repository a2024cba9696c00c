#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tilejit::files {

// Writes `parts` beside `path` and renames the result into place, so after a failure `path` is as
// it was. A symbolic link is followed; a device or a pipe is written to directly.
absl::Status WriteFile(const std::string& path, absl::Span<const absl::string_view> parts);

}  // namespace tilejit::files
