#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::cache {

inline constexpr int64_t kDefaultMaxBytes = int64_t{1} << 30;

struct Settings {
  std::string folder;               // The one that is written. Empty if there is none.
  std::vector<std::string> layers;  // Searched after it, in order, and never changed.
  int64_t max_bytes = kDefaultMaxBytes;
};

// $TILEJIT_CACHE_DIR, else "tilejit" in $XDG_CACHE_HOME or in ~/.cache. Empty if none is set.
std::string DefaultFolder();

// For what is empty or 0, uses DefaultFolder, $TILEJIT_CACHE_LAYERS and $TILEJIT_CACHE_SIZE.
// Colons separate the layers. Paths are made absolute, since a host may change its directory.
absl::StatusOr<Settings> ResolveSettings(const std::string& folder, const std::string& layers,
                                         int64_t max_bytes);

// Reads "4096", "512K", "64M", "2G" or "1T", where K is 1024. "2GB" and "2GiB" mean "2G".
absl::StatusOr<int64_t> ParseSize(absl::string_view text);

}  // namespace tilejit::cache
