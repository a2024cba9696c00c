#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::text {

// Turns a text file's bytes (UTF-8, or UTF-16 with a byte order mark, with any line
// ends) into UTF-8 whose lines end in '\n'. `file` is for messages. More than `max_bytes` are
// refused unread.
absl::StatusOr<std::string> DecodeText(absl::string_view bytes, absl::string_view file,
                                       size_t max_bytes = size_t{64} << 20);

}  // namespace tilejit::text
