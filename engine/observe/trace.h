#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace tilejit::engine {

// Nanoseconds on the monotonic clock.
inline int64_t Now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The latest events of an engine, in a ring. Adding one allocates nothing and never waits.
class Trace {
 public:
  static constexpr int64_t kMaxEvents = 1 << 24;

  // With room for 0 events, it is off.
  explicit Trace(int64_t events) : ring_(events) {}

  bool on() const { return !ring_.empty(); }
  // `category` is a literal. Neither it nor `name` needs escaping in JSON.
  void Add(const char* category, absl::string_view name, int64_t start, int64_t end) {
    if (on()) Store(category, name, start, end);
  }
  // In the Trace Event Format, which Perfetto and chrome://tracing read.
  std::string ToJson();

 private:
  struct Event {
    const char* category = nullptr;
    int64_t start = 0;
    int64_t end = 0;
    int thread = 0;
    std::array<char, 64> name{};
  };
  // A slot of the ring. A thread that finds it busy skips it, and never waits.
  struct Place {
    std::atomic_flag busy;
    Event event;
  };

  void Store(const char* category, absl::string_view name, int64_t start, int64_t end);

  std::vector<Place> ring_;
  std::atomic<uint64_t> added_ = 0;
};

}  // namespace tilejit::engine
