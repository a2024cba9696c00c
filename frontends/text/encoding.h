#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::text {

// Turns a text file's bytes (UTF-8 or UTF-16, with or without a byte order mark, with any line
// ends) into UTF-8 whose lines end in '\n'. `file` is for messages.
absl::StatusOr<std::string> DecodeText(absl::string_view bytes, absl::string_view file);

}  // namespace tilejit::text
