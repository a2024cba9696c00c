#pragma once

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

// The format of one cache file:
//
//   tilejit cache entry 1      the format and its version
//   <32 hex digits>            a checksum of all that follows this line
//   <bytes in the key>
//   <key><value>
//
// The key is kept whole, so two keys with the same file name cannot be mistaken for each other.
namespace tilejit::cache {

std::string EntryName(absl::string_view key);
std::string EncodeEntry(absl::string_view key, absl::string_view value);
// The value inside `entry`, unless that is damaged, of another format or for another key.
std::optional<absl::string_view> DecodeEntry(absl::string_view key, absl::string_view entry);

}  // namespace tilejit::cache
