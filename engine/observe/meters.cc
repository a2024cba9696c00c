#include "engine/observe/meters.h"

#include <numeric>

namespace tilejit::engine {

void ExpertMeter::Count(const int32_t* offsets) {
  for (size_t expert = 0; expert < rows.size(); ++expert) {
    const int32_t count = offsets[expert + 1] - offsets[expert];
    if (count > 0) rows[expert].fetch_add(count, std::memory_order_relaxed);
  }
}

void ExpertMeters::Count(ir::NodeId group_by, const int32_t* offsets) const {
  for (const auto& [node, meter] : meters_) {
    if (node == group_by) meter->Count(offsets);
  }
}

Counters Meters::Read() {
  const std::lock_guard lock(mutex_);
  Counters counters{.target = target,
                    .calls = calls,
                    .failures = failures,
                    .launches = launches,
                    .compiles = compiles,
                    .cache_hits = cache_hits,
                    .misses = misses,
                    .fallbacks = std::reduce(fallbacks_.begin(), fallbacks_.end()),
                    .fallbacks_by_cause = fallbacks_,
                    .fallback_reason = fallback_reason_,
                    .compile_ms = compile_ns * 1e-6,
                    .load_ms = load_ns * 1e-6,
                    .run_ms = run_ns * 1e-6,
                    .cycles = cycles};
  // A dispatch has several meters if a dimension gives its number of experts.
  experts_.ForEach(
      [&](const ExpertMeter& one) { AddExpertRows(one.dispatch, one.rows, counters); });
  return counters;
}

ExpertMeters Meters::ForExpertsOf(const ir::PrimitiveGraph& graph) {
  const std::lock_guard lock(mutex_);
  ExpertMeters found;
  for (ir::NodeId node = 0; node < graph.nodes.size(); ++node) {
    const auto* sort = graph.nodes[node].As<ir::primitive::GroupBy>();
    if (sort == nullptr) continue;
    const int dispatch = found.meters_.size();
    ExpertMeter* known = experts_.Find([&](const ExpertMeter& meter) {
      return meter.dispatch == dispatch && meter.rows.size() == sort->groups;
    });
    found.meters_.emplace_back(node, known ? known : &experts_.Add(dispatch, sort->groups));
  }
  return found;
}

bool Meters::CountFallback(NoCode cause, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  fallback_reason_ = reason;
  return fallbacks_[static_cast<int>(cause)]++ == 0;
}

}  // namespace tilejit::engine
