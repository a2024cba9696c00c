#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>

#include "engine/counters.h"

namespace tilejit::engine {

// The live form of Counters, which calls update with no lock.
struct Meters {
  Counters Read() const {
    const std::string* reason = fallback_reason;
    return {.target = target,
            .calls = calls,
            .launches = launches,
            .compiles = compiles,
            .cache_hits = cache_hits,
            .fallbacks = fallbacks,
            .fallback_reason = reason ? *reason : "",
            .compile_ms = compile_ns * 1e-6,
            .load_ms = load_ns * 1e-6,
            .run_ms = run_ns * 1e-6,
            .cycles = cycles};
  }

  std::atomic<Target> target;
  std::atomic<int64_t> calls;
  std::atomic<int64_t> launches;
  std::atomic<int64_t> compiles;
  std::atomic<int64_t> cache_hits;
  std::atomic<int64_t> fallbacks;
  std::atomic<const std::string*> fallback_reason;
  std::atomic<int64_t> compile_ns;
  std::atomic<int64_t> load_ns;
  std::atomic<int64_t> run_ns;
  std::atomic<int64_t> cycles;
};

// Returns work(), and adds the time that it took to `nanoseconds`.
template <typename Work>
auto Timed(std::atomic<int64_t>& nanoseconds, Work work) {
  const auto start = std::chrono::steady_clock::now();
  auto result = work();
  nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace tilejit::engine
