#include "engine/observe/prometheus.h"

#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace tilejit::engine {
namespace {

// One metric's labels and values.
using Series = std::vector<std::pair<std::string, double>>;

template <typename Source, typename Number>
struct Metric {
  const char* name;
  Number Source::* value;
  const char* help;
};

constexpr Metric<Counters, int64_t> kCounts[] = {
    {"calls_total", &Counters::calls, "Calls that ran."},
    {"failures_total", &Counters::failures, "Calls that returned an error."},
    {"launches_total", &Counters::launches, "Launches of generated kernels."},
    {"compiles_total", &Counters::compiles, "Specializations compiled."},
    {"cache_hits_total", &Counters::cache_hits, "Specializations loaded from disk."},
    {"misses_total", &Counters::misses, "Specializations that a call did not find compiled."},
    {"simulated_cycles_total", &Counters::cycles, "Cycles as modelled by a simulator."},
};

constexpr Metric<Counters, double> kMilliseconds[] = {
    {"run_seconds_total", &Counters::run_ms, "Time spent running calls."},
    {"compile_seconds_total", &Counters::compile_ms, "Time spent compiling."},
    {"load_seconds_total", &Counters::load_ms, "Time spent reading the cache and loading code."},
};

constexpr Metric<EngineCounters, int64_t> kEngineCounts[] = {
    {"loaded_specializations", &EngineCounters::loaded, "Specializations with code in memory."},
    {"unloads_total", &EngineCounters::unloads, "Specializations unloaded to make room."},
    {"background_compiles", &EngineCounters::background_compiles, "Compiles waiting or running."},
    {"cache_write_failures_total", &EngineCounters::cache_write_failures,
     "Specializations that could not be saved to disk."},
};

// In the order of NoCode.
constexpr const char* kCauses[kNoCodeCauses] = {"refused", "compiling", "frozen"};

void Append(std::string& text, absl::string_view name, absl::string_view help,
            const Series& series) {
  absl::StrAppend(&text, "# HELP tilejit_", name, " ", help, "\n# TYPE tilejit_", name,
                  absl::EndsWith(name, "_total") ? " counter\n" : " gauge\n");
  for (const auto& [labels, value] : series) {
    absl::StrAppendFormat(&text, "tilejit_%s%s %.15g\n", name, labels, value);
  }
}

template <typename... More>
std::string Labels(const std::string& graph, const More&... more) {
  return absl::StrCat("{graph=\"", graph, more..., "\"}");
}

}  // namespace

void AddMetrics(const Counters& more, Counters& total) {
  for (const auto& metric : kCounts) total.*metric.value += more.*metric.value;
  for (const auto& metric : kMilliseconds) total.*metric.value += more.*metric.value;
  for (int cause = 0; cause < kNoCodeCauses; ++cause) {
    total.fallbacks_by_cause[cause] += more.fallbacks_by_cause[cause];
  }
  for (size_t dispatch = 0; dispatch < more.expert_rows.size(); ++dispatch) {
    AddExpertRows(dispatch, more.expert_rows[dispatch], total);
  }
}

std::string PrometheusText(const EngineCounters& engine, const CountersByName& functions) {
  std::string text;
  const auto append_each = [&](const auto& metric, double scale) {
    Series series;
    for (const auto& [graph, counters] : functions) {
      series.emplace_back(Labels(graph), scale * static_cast<double>(counters.*metric.value));
    }
    Append(text, metric.name, metric.help, series);
  };
  for (const auto& metric : kCounts) append_each(metric, 1);
  for (const auto& metric : kMilliseconds) append_each(metric, 1e-3);

  Series fallbacks, rows;
  for (const auto& [graph, counters] : functions) {
    for (int cause = 0; cause < kNoCodeCauses; ++cause) {
      fallbacks.emplace_back(Labels(graph, "\",reason=\"", kCauses[cause]),
                             counters.fallbacks_by_cause[cause]);
    }
    for (size_t dispatch = 0; dispatch < counters.expert_rows.size(); ++dispatch) {
      for (size_t expert = 0; expert < counters.expert_rows[dispatch].size(); ++expert) {
        rows.emplace_back(Labels(graph, "\",dispatch=\"", dispatch, "\",expert=\"", expert),
                          counters.expert_rows[dispatch][expert]);
      }
    }
  }
  Append(text, "fallbacks_total", "Calls that Eigen ran for lack of code.", fallbacks);
  Append(text, "expert_rows_total", "Rows sent to each expert.", rows);
  for (const auto& metric : kEngineCounts) {
    Append(text, metric.name, metric.help, {{"", engine.*metric.value}});
  }
  return text;
}

}  // namespace tilejit::engine
