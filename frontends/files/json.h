#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tilejit::files {

inline constexpr int kMaxJsonDepth = 16;
// The safetensors format's own bound on a header.
inline constexpr int64_t kMaxJsonBytes = 100'000'000;

// A string, a whole number from 0 to 2^63 - 1, or any other scalar.
using JsonScalar = std::variant<absl::string_view, int64_t, std::monostate>;
using JsonVisitor =
    absl::FunctionRef<absl::Status(absl::Span<const std::string> keys, const JsonScalar& value)>;

// Visits each scalar of a JSON object, with the keys that lead to it; an array's key is empty. It
// builds no tree, so a hostile text costs no more memory than the visitor keeps.
absl::Status WalkJsonObject(absl::string_view text, JsonVisitor visit);

// transformers writes a number that is not finite as {"__float__": "Infinity"}.
inline constexpr char kJsonFloatTag[] = "__float__";

// The text of a file that Python's json module wrote, as standard JSON in UTF-8: a bare Infinity or
// NaN becomes an object with kJsonFloatTag.
absl::StatusOr<std::string> ReadJsonFile(const std::string& path, size_t max_bytes);

// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string QuoteJson(absl::string_view text);

}  // namespace tilejit::files
