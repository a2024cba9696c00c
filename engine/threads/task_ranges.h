#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

namespace tilejit::engine {

// Hands out the tasks of one run. Each lane works through a range of its own, and then helps with
// those of others. Consecutive tasks read consecutive weights, so what one fetches ahead serves the
// next; from one shared counter, that would go to another core.
class TaskRanges {
 public:
  TaskRanges(int64_t tasks, int lanes) : count_(std::min(lanes, kMostRanges)) {
    const auto start = [&](int i) {
      return tasks / count_ * i + std::min<int64_t>(tasks % count_, i);
    };
    for (int i = 0; i < count_; ++i) {
      ranges_[i].next.store(start(i), std::memory_order_relaxed);
      ranges_[i].end = start(i + 1);
    }
  }

  std::optional<int64_t> Claim(int lane) {
    for (int i = 0; i < count_; ++i) {
      Range& range = ranges_[(lane + i) % count_];
      // Reading first lets all lanes keep a finished range in their caches.
      if (range.next.load(std::memory_order_relaxed) >= range.end) continue;
      const int64_t task = range.next.fetch_add(1, std::memory_order_relaxed);
      if (task < range.end) return task;
    }
    return std::nullopt;
  }

  void Cancel() {
    for (int i = 0; i < count_; ++i) ranges_[i].next = ranges_[i].end;
  }

 private:
  // A lane looks at every range before it ends, so further lanes share them.
  static constexpr int kMostRanges = 16;

  struct alignas(64) Range {
    std::atomic<int64_t> next;
    int64_t end;
  };

  const int count_;
  std::array<Range, kMostRanges> ranges_;
};

}  // namespace tilejit::engine
