#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"

#include "backends/task_pool.h"
#include "engine/call/call_context.h"
#include "engine/compile/compiler.h"
#include "engine/compile/variant_cache.h"
#include "engine/device/device_calls.h"
#include "engine/exec/workspace.h"
#include "engine/observe/log.h"
#include "engine/observe/prometheus.h"
#include "engine/observe/trace.h"
#include "engine/options.h"
#include "engine/threads/fork_safety.h"
#include "engine/warm/warm_list.h"
#include "ir/support/status.h"

namespace tilejit::engine {

struct FunctionState;

// What the functions of one engine share.
struct Runtime {
  explicit Runtime(Options given) : options(std::move(given)) {}

  absl::Status CheckStream(const void* stream) const {
    if (stream == nullptr || devices) return absl::OkStatus();
    return Refused("the context has a stream, but target ", Name(options.target),
                   " runs on the host; leave `stream` NULL");
  }

  TaskPool& PoolOf(const CallContext& context) const {
    return context.pool ? *context.pool : *pool;
  }
  int WorkersOf(const CallContext& context) const {
    return devices ? 1 : PoolOf(context).workers();
  }

  const Options options;
  std::atomic<OnMiss> on_miss = options.on_miss;
  Log log{options.log};
  Trace trace{options.trace_events};
  Recorder recorder{log};
  VariantCache variant_cache{options.max_loaded, log};
  std::optional<Evidence> evidence;
  // Absent for the Eigen target, and if the back end refused to start.
  std::optional<Compiler> compiler;
  std::optional<DeviceCalls> devices;  // If the target is a device.
  absl::Status refusal;                // Why the target can run nothing at all, if so.
  std::unique_ptr<TaskPool> pool;
  Workspaces workspaces;

  Mutex mutex;  // Guards the members below.
  std::vector<FunctionState*> functions;
  // The totals of destroyed functions whose name a live one shares. They stay in the metrics, since
  // Prometheus takes a total that falls for a reset.
  CountersByName departed;
  // What warm-up lists have asked for, by PrintWarmGraph, and its code, which is never unloaded.
  std::map<std::string, std::vector<WarmCall>> warm_calls;
  std::set<std::shared_ptr<Code>> warm_code;
};

}  // namespace tilejit::engine
