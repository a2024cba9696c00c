#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/observe/counters.h"
#include "engine/threads/append_only_list.h"
#include "engine/threads/fork_safety.h"
#include "ir/graph/primitives.h"

namespace tilejit::engine {

// Counts the rows that one `dispatch` sends to each of its experts.
struct ExpertMeter {
  ExpertMeter(int dispatch, int64_t experts) : dispatch(dispatch), rows(experts) {}

  // `offsets` is the start of a GroupBy's result.
  void Count(const int32_t* offsets);

  const int dispatch;
  std::vector<std::atomic<int64_t>> rows;
};

// The meters of a graph's GroupBy nodes.
class ExpertMeters {
 public:
  void Count(ir::NodeId group_by, const int32_t* offsets) const;

 private:
  friend class Meters;
  std::vector<std::pair<ir::NodeId, ExpertMeter*>> meters_;
};

// The live form of a function's Counters. Calls of generated code update it with no lock.
class Meters : public std::enable_shared_from_this<Meters> {
 public:
  Meters(std::string name, Target target) : name(std::move(name)), target(target) {}

  Counters Read();
  // The result refers to this.
  ExpertMeters ForExpertsOf(const ir::PrimitiveGraph& graph);
  // True for the first fallback of each cause.
  bool CountFallback(NoCode cause, const std::string& reason);

  const std::string name;
  std::atomic<Target> target;
  std::atomic<int64_t> calls;
  std::atomic<int64_t> failures;
  std::atomic<int64_t> launches;
  std::atomic<int64_t> compiles;
  std::atomic<int64_t> cache_hits;
  std::atomic<int64_t> misses;
  std::atomic<int64_t> compile_ns;
  std::atomic<int64_t> load_ns;
  std::atomic<int64_t> run_ns;
  std::atomic<int64_t> cycles;

 private:
  Mutex mutex_;
  std::array<int64_t, kNoCodeCauses> fallbacks_{};
  std::string fallback_reason_;
  AppendOnlyList<ExpertMeter> experts_;
};

}  // namespace tilejit::engine
