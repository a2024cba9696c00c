#include "benchmarks/scaling/record.h"

#include <nlohmann/json.hpp>

#include "benchmarks/scaling/median.h"
#include "engine/observe/trace.h"
#include "ir/support/status.h"

namespace tilejit::scaling {
namespace {

// Notes the clock at the start of each run, and at the end of each task.
class RecordingPool final : public TaskPool {
 public:
  explicit RecordingPool(int workers) : workers_(workers) {}

  int workers() const override { return workers_; }
  void Run(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) override {
    starts.push_back(stamps.size());
    Stamp();
    for (int64_t task = 0; task < tasks; ++task) {
      body(task, 0);
      Stamp();
    }
  }

  // The lists keep their memory, so only the first call grows them.
  absl::Status Time(Call call) {
    stamps.clear();
    starts.clear();
    Stamp();
    TJ_RETURN_IF_ERROR(call(*this));
    starts.push_back(stamps.size());
    Stamp();
    return absl::OkStatus();
  }

  std::vector<int64_t> stamps;
  std::vector<size_t> starts;  // The first stamp of each run, and then the call's last.

 private:
  void Stamp() { stamps.push_back(engine::Now()); }

  const int workers_;
};

}  // namespace

absl::StatusOr<std::vector<RecordedPhase>> Record(Call call, int workers, int repeats) {
  RecordingPool pool(workers);
  TJ_RETURN_IF_ERROR(pool.Time(call));
  const std::vector<size_t> starts = pool.starts;
  std::vector<std::vector<double>> until(pool.stamps.size());  // Each stamp, from the one before.
  for (int repeat = 0; repeat < repeats; ++repeat) {
    TJ_RETURN_IF_ERROR(pool.Time(call));
    if (pool.starts != starts) return Bug("two calls of one shape had different tasks");
    for (size_t i = 1; i < until.size(); ++i) {
      until[i].push_back((pool.stamps[i] - pool.stamps[i - 1]) * 1e-3);
    }
  }
  std::vector<RecordedPhase> phases;
  for (size_t i = 1; i < until.size(); ++i) {
    if (i == starts[phases.size()]) {
      phases.push_back({.lead = Median(until[i])});
    } else {
      phases.back().tasks.push_back(Median(until[i]));
    }
  }
  return phases;
}

absl::StatusOr<std::vector<std::string>> NamePhases(Call call, int workers,
                                                    const engine::Engine& traced) {
  RecordingPool pool(workers);
  TJ_RETURN_IF_ERROR(pool.Time(call));
  TJ_ASSIGN_OR_RETURN(const std::string text, traced.TraceJson());
  const nlohmann::json trace = nlohmann::json::parse(text);
  std::vector<std::string> names(pool.starts.size());
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    if (event.at("cat") != "kernel") continue;
    const double begin = event.at("ts"), end = begin + event.at("dur").get<double>();
    for (size_t phase = 0; phase + 1 < names.size(); ++phase) {
      const double start = pool.stamps[pool.starts[phase]] * 1e-3;
      if (start < begin || start > end) continue;
      absl::StrAppend(&names[phase], names[phase].empty() ? "" : " ",
                      event.at("name").get<std::string>());
    }
  }
  names.back() = "(return)";
  return names;
}

}  // namespace tilejit::scaling
