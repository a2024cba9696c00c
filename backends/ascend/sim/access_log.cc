#include "backends/ascend/sim/access_log.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tilejit::ascend::sim {

AccessLog::Iterator AccessLog::SplitAt(int64_t address, Iterator next) {
  if (next == intervals_.begin()) return next;
  Interval& before = std::prev(next)->second;
  if (before.end <= address) return next;
  const int64_t end = std::exchange(before.end, address);
  return intervals_.emplace_hint(next, address, Interval{end, before.accesses});
}

void AccessLog::AddRead(Iterator next, int64_t begin, int64_t end, const Access& read) {
  for (; begin < end; begin = (next++)->second.end) {
    if (next == intervals_.end() || next->first > begin) {
      const int64_t gap_end = next == intervals_.end() ? end : std::min(end, next->first);
      next = intervals_.emplace_hint(next, begin, Interval{gap_end});
    }
    auto& accesses = next->second.accesses;
    const auto same_pipe = std::ranges::find_if(accesses, [&](const Access& earlier) {
      return !earlier.writes && earlier.event.pipe == read.event.pipe;
    });
    if (same_pipe == accesses.end()) {
      accesses.push_back(read);
    } else {
      *same_pipe = read;
    }
  }
}

std::optional<Access> AccessLog::Record(int64_t begin, int64_t end, const Access& access,
                                        const Pipes& pipes) {
  const Iterator first = SplitAt(begin, intervals_.lower_bound(begin));
  const Iterator last =
      SplitAt(end, std::find_if(first, intervals_.end(),
                                [end](const auto& entry) { return entry.first >= end; }));
  for (Iterator it = first; it != last; ++it) {
    for (const Access& earlier : it->second.accesses) {
      if ((access.writes || earlier.writes) && !pipes.Ordered(earlier.event, access.event)) {
        return earlier;
      }
    }
  }
  if (!access.writes) {
    AddRead(first, begin, end, access);
  } else if (first != last && first->first == begin) {
    first->second = {end, {access}};
    intervals_.erase(std::next(first), last);
  } else {
    intervals_.emplace_hint(intervals_.erase(first, last), begin, Interval{end, {access}});
  }
  return std::nullopt;
}

}  // namespace tilejit::ascend::sim
