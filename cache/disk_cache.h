#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace tilejit::cache {

// $TILEJIT_CACHE_DIR, else "tilejit" in $XDG_CACHE_HOME or in ~/.cache. Empty if none is set.
std::string DefaultFolder();

// Bytes under a key, one file each. Any number of threads and processes may share the folder: an
// entry appears whole or not at all, and nothing is ever locked.
class DiskCache {
 public:
  // Touches no file. Put creates the folder, for its owner alone.
  explicit DiskCache(const std::string& folder);

  // An entry that is damaged is a miss. Entries hold code, so one that anybody but this user or
  // root could have written is a miss too.
  std::optional<std::string> Get(absl::string_view key) const;
  // Replaces any entry for `key`. A failure leaves no file behind.
  absl::Status Put(absl::string_view key, absl::string_view value) const;

 private:
  std::string PathOf(absl::string_view key) const;

  std::string folder_;
};

}  // namespace tilejit::cache
