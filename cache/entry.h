#pragma once

#include <cstdint>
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

inline constexpr int64_t kMaxEntryBytes = int64_t{256} << 20;

enum class Health : uint8_t {
  kSound,
  kDamaged,
  kOtherFormat,  // Another version of tilejit wrote it, and may still use it.
  kUntrusted,    // Somebody other than this user and root could have written it.
  kUnreadable,
  kMissing,
};

// The key and the value are empty unless it is sound.
struct Entry {
  Health health = Health::kMissing;
  std::string key;
  std::string value;
};

std::string EntryName(absl::string_view key);
bool IsEntryName(absl::string_view name);

// An entry is written under a name of its writer's own, and then renamed.
std::string NewDraftName(absl::string_view entry_name);
bool IsDraftName(absl::string_view name);

std::string EncodeEntry(absl::string_view key, absl::string_view value);
// A file that is not named after its key is damaged.
Entry DecodeEntry(absl::string_view name, absl::string_view bytes);

}  // namespace tilejit::cache
