#include "cache/disk_cache.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

#include "cache/entry.h"
#include "cache/folder.h"
#include "cache/prune.h"

namespace tilejit::cache {
namespace {

// Listing a large folder costs more than a compile, so it is done once for each such part written.
constexpr int64_t kPartsOfLimit = 16;
constexpr std::chrono::minutes kAbandonedAfter{10};

absl::Status WhyUnusable(const Folder& layer, const std::string& name, Health health) {
  const std::string path = absl::StrCat(layer.path(), "/", name);
  if (health == Health::kUnreadable) return absl::UnavailableError("cannot read " + path);
  if (health == Health::kUntrusted) {
    return absl::PermissionDeniedError("another user could have written " + path);
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<std::string> DiskCache::Get(absl::string_view key, absl::Status* trouble) const {
  const std::string name = EntryName(key);
  if (const auto folder = Folder::Open(settings_.folder, Folder::IfMissing::kFail); folder.ok()) {
    if (Entry entry = folder->Read(name); entry.health == Health::kSound && entry.key == key) {
      folder->MarkUsed(name);
      return std::move(entry.value);
    }
  }
  for (const std::string& path : settings_.layers) {
    const absl::StatusOr<Folder> layer = Folder::Open(path, Folder::IfMissing::kFail);
    Entry entry = layer.ok() ? layer->Read(name) : Entry();
    if (entry.health == Health::kSound && entry.key == key) return std::move(entry.value);
    if (trouble) {
      trouble->Update(layer.ok() ? WhyUnusable(*layer, name, entry.health) : layer.status());
    }
  }
  return std::nullopt;
}

absl::Status DiskCache::Put(absl::string_view key, absl::string_view value) {
  if (settings_.folder.empty()) {
    return absl::UnavailableError("neither XDG_CACHE_HOME nor HOME is set");
  }
  const std::string entry = EncodeEntry(key, value);
  if (const int64_t limit = std::min(kMaxEntryBytes, settings_.max_bytes); entry.size() > limit) {
    return absl::UnavailableError(
        absl::StrCat("an entry of ", entry.size(), " bytes is past the limit of ", limit));
  }
  // Each time, since the folder may have been removed under us.
  const absl::StatusOr<Folder> folder = Folder::Open(settings_.folder, Folder::IfMissing::kCreate);
  if (!folder.ok()) return folder.status();
  // Before the write, so that the new entry is never the one to go.
  const absl::Status made_room = MakeRoom(*folder, std::ssize(entry));
  const absl::Status written = folder->Write(EntryName(key), entry);
  return written.ok() ? made_room : written;
}

absl::Status DiskCache::MakeRoom(const Folder& folder, int64_t added) {
  if ((allowance_ -= added) >= 0) return absl::OkStatus();
  const int64_t part = settings_.max_bytes / kPartsOfLimit;
  const int64_t room = settings_.max_bytes - added;
  const absl::StatusOr<Pruned> pruned =
      Prune(folder, {.max_bytes = room, .headroom = part, .draft_age = kAbandonedAfter});
  if (pruned.ok()) allowance_ = std::min(part, room - pruned->bytes_left);
  return pruned.status();
}

}  // namespace tilejit::cache
