#include "engine/compile/variant_cache.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tilejit::engine {
namespace {

bool HasCode(const Slot& slot) { return slot.variant().executable != nullptr; }

}  // namespace

Slot::Pin VariantCache::Admit(const void* owner, Slot& slot, uint64_t hash,
                              std::unique_ptr<Variant> variant) {
  const std::lock_guard lock(mutex_);
  Evict(/*with_code=*/false, kMaxWithoutCode - 1);
  entries_.push_back({owner, &slot});
  slot.variant_ = std::move(variant);
  slot.hash_ = hash;
  slot.last_used_ = slot.serial_ = ++clock_;
  // Not a store, since a lookup that misses holds a pin for a moment.
  slot.pins_ -= Slot::kEmpty - 1;
  return Slot::Pin(&slot);
}

void VariantCache::Forget(const void* owner) {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [owner](const Entry& entry) { return entry.owner == owner; });
}

void VariantCache::Trim() {
  const std::lock_guard lock(mutex_);
  ++clock_;
  const int64_t evicted = Evict(/*with_code=*/true, max_loaded_);
  if (evicted > 0 && unloads_.fetch_add(evicted) == 0) {
    log_.Warn(absl::StrCat("more than ", max_loaded_,
                           " specializations are in use, so the least recently used are unloaded; "
                           "use fewer shapes, or raise max_loaded"));
  }
}

int64_t VariantCache::loaded() {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(entries_, [](const Entry& entry) { return HasCode(*entry.slot); });
}

int64_t VariantCache::Evict(bool with_code, int64_t limit) {
  if (entries_.size() <= limit) return 0;
  std::vector<std::pair<uint64_t, Slot*>> by_age;
  for (const auto& [owner, slot] : entries_) {
    if (HasCode(*slot) == with_code) by_age.emplace_back(slot->last_used_, slot);
  }
  const int64_t excess = std::ssize(by_age) - limit;
  if (excess <= 0) return 0;
  std::ranges::sort(by_age);
  int64_t evicted = 0;
  for (const auto& [last_used, slot] : by_age) {
    uint32_t unpinned = 0;
    if (!slot->pins_.compare_exchange_strong(unpinned, Slot::kEmpty)) continue;
    slot->variant_.reset();
    if (++evicted == excess) break;
  }
  std::erase_if(entries_, [](const Entry& entry) { return entry.slot->variant_ == nullptr; });
  return evicted;
}

}  // namespace tilejit::engine
