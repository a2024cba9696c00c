#include "cache/prune.h"

#include <vector>

namespace tilejit::cache {
namespace {

bool IsUnsound(Health health) { return health == Health::kDamaged || health == Health::kUntrusted; }

}  // namespace

absl::StatusOr<Pruned> Prune(const Folder& folder, const PruneRules& rules) {
  const absl::StatusOr<std::vector<File>> files = folder.List();
  if (!files.ok()) return files.status();
  // One file that will not go is no reason to keep the others.
  absl::Status status;
  const auto remove = [&](const File& file, int64_t& count) {
    const absl::Status removed = folder.Remove(file.name);
    status.Update(removed);
    count += removed.ok();
    return removed.ok();
  };

  Pruned pruned;
  std::vector<const File*> entries;
  const auto now = std::chrono::system_clock::now();
  for (const File& file : *files) {
    if (IsDraftName(file.name)) {
      // A file server's clock may be ahead of ours.
      if (std::chrono::abs(now - file.last_used) >= rules.draft_age) remove(file, pruned.drafts);
    } else if (rules.verify && IsUnsound(folder.Read(file.name).health)) {
      remove(file, pruned.unsound);
    } else {
      entries.push_back(&file);
      pruned.bytes_left += file.bytes;
    }
  }
  if (pruned.bytes_left > rules.max_bytes) {
    for (const File* entry : entries) {
      if (pruned.bytes_left <= rules.max_bytes - rules.headroom) break;
      if (remove(*entry, pruned.evicted)) pruned.bytes_left -= entry->bytes;
    }
  }
  pruned.entries_left = std::ssize(entries) - pruned.evicted;
  if (!status.ok()) return status;
  return pruned;
}

}  // namespace tilejit::cache
