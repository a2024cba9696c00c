#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/options.h"

namespace tilejit::engine {

// Why a call has no code to run.
enum class NoCode : uint8_t { kRefused, kCompiling, kFrozen };
inline constexpr int kNoCodeCauses = 3;

// Totals over the life of one Function.
struct Counters {
  Target target = Target::kCpu;  // What really ran the latest call.
  int64_t calls = 0;
  int64_t failures = 0;  // Calls that returned an error.
  int64_t launches = 0;  // Of generated kernels.
  int64_t compiles = 0;
  int64_t cache_hits = 0;  // Specializations that were loaded from disk.
  int64_t misses = 0;      // Specializations that a call found neither in memory nor on disk.
  int64_t fallbacks = 0;   // Calls that Eigen ran because the target had no code for them.
  std::array<int64_t, kNoCodeCauses> fallbacks_by_cause{};
  std::string fallback_reason;  // Of the latest fallback.
  double compile_ms = 0;
  double load_ms = 0;  // Reading the cache, and loading code whether fresh or cached.
  double run_ms = 0;
  int64_t cycles = 0;  // As modelled by a simulator.
  // For each `dispatch` of the graph, the rows that went to each expert.
  std::vector<std::vector<int64_t>> expert_rows;
};

template <typename Counts>
void AddExpertRows(size_t dispatch, const Counts& rows, Counters& total) {
  total.expert_rows.resize(std::max(total.expert_rows.size(), dispatch + 1));
  std::vector<int64_t>& sums = total.expert_rows[dispatch];
  sums.resize(std::max(sums.size(), rows.size()));
  for (size_t expert = 0; expert < rows.size(); ++expert) sums[expert] += rows[expert];
}

// What the functions of one engine share.
struct EngineCounters {
  int64_t loaded = 0;               // Specializations whose code is in memory now.
  int64_t unloads = 0;              // Variants with code that the LRU cache evicted.
  int64_t background_compiles = 0;  // Compiles that are queued or running now.
  int64_t cache_write_failures = 0;
};

}  // namespace tilejit::engine
