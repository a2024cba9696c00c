#include "engine/residents.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tilejit::engine {
namespace {

bool HasCode(const Seat& seat) { return seat.variant().executable != nullptr; }

}  // namespace

Seat::Pin Residents::Admit(const void* owner, Seat& seat, uint64_t hash,
                           std::unique_ptr<Variant> variant) {
  const std::lock_guard lock(mutex_);
  Evict(/*with_code=*/false, kMaxWithoutCode - 1);
  residents_.push_back({owner, &seat});
  seat.variant_ = std::move(variant);
  seat.hash_ = hash;
  seat.last_used_ = seat.serial_ = ++clock_;
  // Not a store: a call that looks in vain holds a pin for a moment.
  seat.pins_ -= Seat::kEmpty - 1;
  return Seat::Pin(&seat);
}

void Residents::Forget(const void* owner) {
  const std::lock_guard lock(mutex_);
  std::erase_if(residents_, [owner](const Resident& one) { return one.owner == owner; });
}

void Residents::Trim() {
  const std::lock_guard lock(mutex_);
  ++clock_;
  const int64_t gone = Evict(/*with_code=*/true, max_loaded_);
  if (gone > 0 && unloads_.fetch_add(gone) == 0) {
    log_.Warn(absl::StrCat("more than ", max_loaded_,
                           " specializations are in use, so the least recently used are unloaded; "
                           "use fewer shapes, or raise max_loaded"));
  }
}

int64_t Residents::loaded() {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(residents_, [](const Resident& one) { return HasCode(*one.seat); });
}

int64_t Residents::Evict(bool with_code, int64_t limit) {
  if (residents_.size() <= limit) return 0;
  std::vector<std::pair<uint64_t, Seat*>> by_age;
  for (const auto& [owner, seat] : residents_) {
    if (HasCode(*seat) == with_code) by_age.emplace_back(seat->last_used_, seat);
  }
  const int64_t excess = std::ssize(by_age) - limit;
  if (excess <= 0) return 0;
  std::ranges::sort(by_age);
  int64_t gone = 0;
  for (const auto& [last_used, seat] : by_age) {
    uint32_t unpinned = 0;
    if (!seat->pins_.compare_exchange_strong(unpinned, Seat::kEmpty)) continue;
    seat->variant_.reset();
    if (++gone == excess) break;
  }
  std::erase_if(residents_, [](const Resident& one) { return one.seat->variant_ == nullptr; });
  return gone;
}

}  // namespace tilejit::engine
