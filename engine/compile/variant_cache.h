#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/compile/compiler.h"
#include "engine/observe/log.h"
#include "engine/observe/meters.h"
#include "engine/threads/fork_safety.h"
#include "ir/graph/specialize.h"

namespace tilejit::engine {

struct Origin;

// A graph under one specialization.
struct Variant {
  ir::Specialization specialization;
  // Absent if the graph cannot be expanded with these dimensions dynamic.
  std::optional<ir::PrimitiveGraph> primitives;
  ExpertMeters experts;
  std::shared_ptr<Code> code;            // Null if the target compiles nothing.
  std::shared_ptr<const Origin> origin;  // If the target is a device.
  // The executable of `code`, kept here so that a warm call need look no further.
  std::atomic<const Executable*> executable = nullptr;
  // Until it has an executable, the variant for any strides runs its calls.
  std::atomic<bool> defers = false;
  std::atomic_flag recorded;
  std::atomic_flag missed;
};

// A slot of the cache. It outlives the variants that pass through it, so a call may look at it
// with no lock, and pins the variant before it looks further.
class Slot {
 public:
  struct Unpin {
    void operator()(Slot* slot) const { slot->pins_.fetch_sub(1, std::memory_order_release); }
  };
  using Pin = std::unique_ptr<Slot, Unpin>;

  // Null unless a variant with this hash is here.
  Pin TryPin(uint64_t hash) {
    if (hash_.load(std::memory_order_relaxed) != hash) return nullptr;
    const bool empty = pins_.fetch_add(1, std::memory_order_acquire) & kEmpty;
    Pin pin(this);
    if (empty) return nullptr;
    return pin;
  }
  // For those who hold a pin. No two variants of an engine have the same serial number.
  Variant& variant() const { return *variant_; }
  uint64_t serial() const { return serial_; }
  uint64_t hash() const { return hash_.load(std::memory_order_relaxed); }
  // Only a hint, except to the thread that fills slots.
  bool IsEmpty() const { return pins_ & kEmpty; }

 private:
  friend class VariantCache;
  static constexpr uint32_t kEmpty = 1u << 31;

  std::atomic<uint32_t> pins_ = kEmpty;
  std::atomic<uint64_t> hash_ = 0;
  std::atomic<uint64_t> last_used_ = 0;
  std::unique_ptr<Variant> variant_;
  uint64_t serial_ = 0;
};

// Bounds the variants of all of an engine's functions. The least recently used make way, but never
// one that is pinned, and never code for a variant that has nentry.
class VariantCache {
 public:
  static constexpr int64_t kMaxWithoutCode = 256;

  VariantCache(int64_t max_loaded, Log& log) : max_loaded_(max_loaded), log_(log) {}

  // `slot` is empty, and belongs to `owner`.
  Slot::Pin Admit(const void* owner, Slot& slot, uint64_t hash, std::unique_ptr<Variant> variant);
  // Before the owner's slots are destroyed.
  void Forget(const void* owner);
  // After a variant has got its executable.
  void Trim();

  // The LRU clock advances only when the cache changes, so a warm call seldom writes.
  void MarkUsed(Slot& slot) const {
    const uint64_t now = clock_.load(std::memory_order_relaxed);
    if (slot.last_used_.load(std::memory_order_relaxed) != now) {
      slot.last_used_.store(now, std::memory_order_relaxed);
    }
  }

  int64_t loaded();
  int64_t unloads() const { return unloads_; }

 private:
  struct Entry {
    const void* owner;
    Slot* slot;
  };

  // Evicts down to `limit`, and returns how many variants it evicted.
  int64_t Evict(bool with_code, int64_t limit);

  const int64_t max_loaded_;
  Log& log_;
  Mutex mutex_;
  std::vector<Entry> entries_;
  std::atomic<uint64_t> clock_ = 0;
  std::atomic<int64_t> unloads_ = 0;
};

}  // namespace tilejit::engine
