#pragma once

#include <cstdint>
#include <string>

#include "engine/options.h"

namespace tilejit::engine {

// Totals over the life of one Function.
struct Counters {
  Target target = Target::kCpu;  // What really ran the latest call.
  int64_t calls = 0;
  int64_t launches = 0;  // Of generated kernels.
  int64_t compiles = 0;
  int64_t cache_hits = 0;       // Specializations that were loaded from disk.
  int64_t fallbacks = 0;        // Calls that Eigen ran because the target refused them.
  std::string fallback_reason;  // Of the latest fallback.
  double compile_ms = 0;
  double load_ms = 0;  // Reading the cache, and loading code whether fresh or cached.
  double run_ms = 0;
  int64_t cycles = 0;  // As modelled by a simulator.
};

}  // namespace tilejit::engine
