#pragma once

#include <chrono>
#include <cstdint>

#include "absl/status/statusor.h"

#include "cache/folder.h"

namespace tilejit::cache {

struct PruneRules {
  // If the entries come to more than `max_bytes`, the least recently used go until they come to at
  // most `max_bytes - headroom`.
  int64_t max_bytes;
  int64_t headroom = 0;
  // Drafts that are younger stay. A writer whose draft is taken starts again.
  std::chrono::seconds draft_age{0};
  // Whether to read every entry, and remove those that are damaged or untrusted.
  bool verify = false;
};

struct Pruned {
  int64_t drafts = 0;
  int64_t unsound = 0;
  int64_t evicted = 0;
  int64_t entries_left = 0;
  int64_t bytes_left = 0;
};

// Safe while others read, write and prune the same folder.
absl::StatusOr<Pruned> Prune(const Folder& folder, const PruneRules& rules);

}  // namespace tilejit::cache
