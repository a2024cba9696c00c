#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "absl/container/inlined_vector.h"

#include "backends/ascend/sim/pipes.h"

namespace tilejit::ascend::sim {

struct Access {
  Event event;
  bool writes;
};

// For each interval of one memory: the last write, and each pipe's last read since.
class AccessLog {
 public:
  struct Interval {
    int64_t end;
    absl::InlinedVector<Access, 2> accesses;  // The write, if there was one, comes first.
  };

  // Adds an access to [begin, end), unless it races with an earlier one, which is then returned.
  std::optional<Access> Record(int64_t begin, int64_t end, const Access& access,
                               const Pipes& pipes);

  // By their first bytes.
  const std::map<int64_t, Interval>& intervals() const { return intervals_; }

 private:
  using Iterator = std::map<int64_t, Interval>::iterator;

  // Makes `address` a boundary, and returns the first interval from there on. `next` is the first
  // that starts at or after it now.
  Iterator SplitAt(int64_t address, Iterator next);
  void AddRead(Iterator next, int64_t begin, int64_t end, const Access& read);

  std::map<int64_t, Interval> intervals_;
};

}  // namespace tilejit::ascend::sim
