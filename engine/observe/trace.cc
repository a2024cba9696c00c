#include "engine/observe/trace.h"

#include <unistd.h>

#include "absl/strings/str_format.h"

#include "engine/threads/fork_safety.h"

namespace tilejit::engine {
namespace {

// Asks the system once in each thread of each process.
int ThreadId() {
  thread_local int64_t generation = 0;
  thread_local int id = 0;
  if (generation != ForkGeneration()) {
    generation = ForkGeneration();
    id = gettid();
  }
  return id;
}

}  // namespace

void Trace::Store(const char* category, absl::string_view name, int64_t start, int64_t end) {
  Place& place = ring_[added_.fetch_add(1, std::memory_order_relaxed) % ring_.size()];
  if (place.busy.test_and_set(std::memory_order_acquire)) return;
  place.event = {category, start, end, ThreadId()};
  name.copy(place.event.name.data(), place.event.name.size() - 1);
  place.busy.clear(std::memory_order_release);
}

std::string Trace::ToJson() {
  std::string json = R"({"displayTimeUnit": "ns", "traceEvents": [)";
  const char* separator = "\n";
  const int process = getpid();
  const uint64_t oldest = added_;
  for (size_t i = 0; i < ring_.size(); ++i) {
    Place& place = ring_[(oldest + i) % ring_.size()];
    if (place.busy.test_and_set(std::memory_order_acquire)) continue;
    const Event event = place.event;
    place.busy.clear(std::memory_order_release);
    if (event.category == nullptr) continue;
    const int64_t length = event.end - event.start;
    absl::StrAppendFormat(&json,
                          R"(%s{"ph": "X", "cat": "%s", "name": "%s", "pid": %d, "tid": %d, )"
                          R"("ts": %d.%03d, "dur": %d.%03d})",
                          separator, event.category, event.name.data(), process, event.thread,
                          event.start / 1000, event.start % 1000, length / 1000, length % 1000);
    separator = ",\n";
  }
  return json + "\n]}\n";
}

}  // namespace tilejit::engine
