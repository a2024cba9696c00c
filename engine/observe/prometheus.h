#pragma once

#include <map>
#include <string>

#include "engine/observe/counters.h"

namespace tilejit::engine {

// The totals of the functions of each name. No name needs escaping.
using CountersByName = std::map<std::string, Counters>;

// Adds all that PrometheusText shows.
void AddMetrics(const Counters& more, Counters& total);

std::string PrometheusText(const EngineCounters& engine, const CountersByName& functions);

}  // namespace tilejit::engine
