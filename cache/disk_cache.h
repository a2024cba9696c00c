#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

#include "cache/settings.h"

namespace tilejit::cache {

class Folder;

// Bytes under a key, one file each. Any number of threads and processes may share the folders: an
// entry appears whole or not at all, and nothing is ever locked.
class DiskCache {
 public:
  // Touches no file. Put creates the folder, for its owner alone.
  explicit DiskCache(Settings settings) : settings_(std::move(settings)) {}

  // An entry that is damaged is a miss. Entries hold code, so one that anybody but this user or
  // root could have written is a miss too. If a layer is of no use, `trouble` says why.
  std::optional<std::string> Get(absl::string_view key, absl::Status* trouble = nullptr) const;
  // Replaces any entry for `key`, and keeps the folder within its limit. What other processes write
  // is noticed late, so each may take it past the limit by a sixteenth.
  absl::Status Put(absl::string_view key, absl::string_view value);

 private:
  absl::Status MakeRoom(const Folder& folder, int64_t added);

  const Settings settings_;
  // How much more may be written before the folder's size is measured again.
  std::atomic<int64_t> allowance_ = 0;
};

}  // namespace tilejit::cache
