#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

#include "backends/backend.h"
#include "backends/device.h"
#include "engine/function.h"
#include "engine/observe/counters.h"
#include "engine/options.h"
#include "engine/warm/warm_list.h"
#include "ir/graph/graph.h"

namespace tilejit::engine {

struct Runtime;

struct WarmReport {
  int64_t specializations = 0;  // Those of the list that are now in memory.
  int64_t compiles = 0;
  int64_t cache_hits = 0;
  int64_t refusals = 0;  // Specializations that only the fallback can run.
};

// A target, with the threads, workspaces and kernels that its functions share. Copies refer to the
// same engine, and functions keep it alive. Safe to call from many threads.
class Engine {
 public:
  static absl::StatusOr<Engine> Create(Options options);
  // Uses `backend` in place of the one that `options.target` names.
  static absl::StatusOr<Engine> Create(Options options, std::unique_ptr<Backend> backend);

  // Checks the graph. Nothing is compiled until a call gives the sizes. `name` stands for the
  // function in metrics, traces and the log; by default it comes from the graph's file or text.
  absl::StatusOr<std::unique_ptr<Function>> MakeFunction(ir::Graph graph,
                                                         std::string name = "") const;

  // Makes the calls of the list warm, in present and future functions of its graphs. Their code
  // stays for the engine's life. After a failure it does the rest, and then returns that failure.
  absl::Status Warm(const WarmList& list, WarmReport& report) const;
  // The text of a list of all that has been called or prepared. Needs Options::record.
  absl::StatusOr<std::string> Recorded() const;
  void SetOnMiss(OnMiss on_miss) const;

  // Waits for the calls that were enqueued on `stream`, and returns the first failure among them.
  absl::Status Wait(void* stream) const;
  // Refuses if the target runs on the host. With no index, the one that host tensors would go to.
  absl::StatusOr<std::shared_ptr<Accelerator>> OpenDevice(std::optional<int> index = {}) const;

  EngineCounters counters() const;
  // The counters of the engine and of its present functions, as Prometheus text.
  std::string Metrics() const;
  // Needs Options::trace_events.
  absl::StatusOr<std::string> TraceJson() const;

 private:
  explicit Engine(std::shared_ptr<Runtime> runtime) : runtime_(std::move(runtime)) {}

  absl::Status Warm(const WarmGraph& listed, WarmReport& report) const;

  std::shared_ptr<Runtime> runtime_;
};

}  // namespace tilejit::engine
