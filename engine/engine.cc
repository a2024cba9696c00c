#include "engine/engine.h"

#include <algorithm>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"

#include "cache/settings.h"
#include "engine/guarded.h"
#include "engine/observe/prometheus.h"
#include "engine/runtime.h"
#include "engine/targets.h"
#include "engine/threads/thread_pool.h"
#include "engine/warm/warm_up.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

constexpr size_t kLongestName = 48;

absl::StatusOr<std::shared_ptr<Runtime>> MakeRuntime(
    Options options, absl::StatusOr<std::unique_ptr<Backend>> backend) {
  TJ_RETURN_IF_ERROR(CheckOptions(options));
  // A back end that refuses this machine is one more reason to fall back.
  if (!backend.ok() && !absl::IsUnimplemented(backend.status())) return backend.status();
  std::optional<cache::Settings> disk;
  if (options.disk_cache) {
    TJ_ASSIGN_OR_RETURN(disk, cache::ResolveSettings(options.cache_dir, options.cache_layers,
                                                     options.cache_max_bytes));
  }

  auto runtime = std::make_shared<Runtime>(std::move(options));
  runtime->refusal = backend.status();
  runtime->pool = MakeThreadPool(runtime->options.threads);
  if (backend.ok() && *backend != nullptr) {
    Evidence& evidence = runtime->evidence.emplace(
        runtime->options.target, FailureFolder(runtime->options, disk ? disk->folder : ""));
    runtime->compiler.emplace(runtime->options, *std::move(backend), std::move(disk), runtime->log,
                              runtime->trace, evidence);
    if (const DeviceBackend* device = runtime->compiler->backend().AsDevice()) {
      runtime->devices.emplace(*device, *runtime);
    }
  }
  return runtime;
}

// Such a name needs no escaping in any of our formats.
bool IsName(absl::string_view name) {
  return !name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || absl::string_view("_-.:/").find(c) != absl::string_view::npos;
  });
}

std::string DefaultName(absl::string_view file, const std::string& text) {
  file.remove_prefix(file.rfind('/') + 1);
  if (absl::ConsumeSuffix(&file, ".tj") && IsName(file)) return std::string(file);
  const auto hash = static_cast<uint32_t>(std::hash<std::string>()(text));
  return absl::StrCat("graph_", absl::Hex(hash, absl::kZeroPad8));
}

// Their code is in memory. A call that fails here fails again when it is made, and says why then.
void Rehearse(FunctionState& function, const std::vector<WarmCall>& calls) {
  Prepared prepared;
  for (const WarmCall& call : calls) WarmUp(function, call, /*workers=*/1, prepared).IgnoreError();
}

}  // namespace

absl::StatusOr<Engine> Engine::Create(Options options) {
  const ForkDelay delay;
  TJ_ASSIGN_OR_RETURN(auto runtime, MakeRuntime(options, MakeBackend(options)));
  return Engine(std::move(runtime));
}

absl::StatusOr<Engine> Engine::Create(Options options, std::unique_ptr<Backend> backend) {
  const ForkDelay delay;
  TJ_ASSIGN_OR_RETURN(auto runtime, MakeRuntime(std::move(options), std::move(backend)));
  return Engine(std::move(runtime));
}

absl::StatusOr<std::unique_ptr<Function>> Engine::MakeFunction(ir::Graph graph,
                                                               std::string name) const {
  if (!name.empty() && !IsName(name)) {
    return BadInput("'", absl::CHexEscape(name.substr(0, 2 * kLongestName)),
                    "' cannot name a function; use up to ", kLongestName,
                    " letters, digits and characters of _-.:/");
  }
  std::unique_ptr<Function> function;
  {
    const ForkDelay delay;
    TJ_RETURN_IF_ERROR(ir::CheckGraph(graph));
    const std::string text = PrintWarmGraph(graph);
    if (name.empty()) name = DefaultName(graph.file(), text);
    auto owned = std::make_unique<FunctionState>(runtime_, std::move(graph), std::move(name));
    FunctionState& state = *owned;
    function = std::make_unique<Function>(std::move(owned));
    const std::lock_guard lock(runtime_->mutex);
    runtime_->functions.push_back(&state);
    if (const auto warm = runtime_->warm_calls.find(text); warm != runtime_->warm_calls.end()) {
      Rehearse(state, warm->second);
    }
  }
  runtime_->log.Deliver();
  return function;
}

absl::Status Engine::Warm(const WarmList& list, WarmReport& report) const {
  report = {};
  absl::Status status;
  for (const WarmGraph& listed : list) status.Update(Guarded([&] { return Warm(listed, report); }));
  runtime_->log.Deliver();
  return status;
}

absl::Status Engine::Warm(const WarmGraph& listed, WarmReport& report) const {
  TJ_RETURN_IF_ERROR(ir::CheckGraph(listed.graph));
  const std::string text = PrintWarmGraph(listed.graph);
  FunctionState function(runtime_, listed.graph, DefaultName(listed.graph.file(), text));
  Prepared prepared;
  std::vector<WarmCall> valid;
  absl::Status status;
  for (const WarmCall& call : listed.calls) {
    const absl::Status warmed = WarmUp(function, call, /*workers=*/1, prepared);
    if (warmed.ok()) valid.push_back(call);
    status.Update(warmed);
  }
  report.compiles += function.meters->compiles;
  report.cache_hits += function.meters->cache_hits;
  for (const auto& code : prepared.code) {
    ++(code->executable() ? report.specializations : report.refusals);
  }
  if (!runtime_->refusal.ok()) report.refusals += std::ssize(valid);

  const std::lock_guard lock(runtime_->mutex);
  runtime_->warm_code.merge(prepared.code);
  std::vector<WarmCall>& known = runtime_->warm_calls[text];
  for (const WarmCall& call : valid) {
    if (std::ranges::count(known, call) == 0) known.push_back(call);
  }
  for (FunctionState* present : runtime_->functions) {
    if (PrintWarmGraph(present->graph) == text) Rehearse(*present, valid);
  }
  return status;
}

absl::StatusOr<std::string> Engine::Recorded() const {
  if (runtime_->options.record) return runtime_->recorder.Text();
  return BadInput("this engine records no calls; create it with the option to record");
}

absl::Status Engine::Wait(void* stream) const {
  TJ_RETURN_IF_ERROR(runtime_->CheckStream(stream));
  if (stream == nullptr) return absl::OkStatus();
  return Guarded([&] { return runtime_->devices->Wait(stream); });
}

absl::StatusOr<std::shared_ptr<Accelerator>> Engine::OpenDevice(std::optional<int> index) const {
  if (runtime_->devices) return runtime_->devices->Open(index);
  return Refused("target ", Name(runtime_->options.target), " runs on the host");
}

void Engine::SetOnMiss(OnMiss on_miss) const { runtime_->on_miss = on_miss; }

EngineCounters Engine::counters() const {
  std::optional<Compiler>& compiler = runtime_->compiler;
  return {.loaded = runtime_->variant_cache.loaded(),
          .unloads = runtime_->variant_cache.unloads(),
          .background_compiles = compiler ? compiler->background_compiles() : 0,
          .cache_write_failures = compiler ? compiler->write_failures() : 0};
}

std::string Engine::Metrics() const {
  CountersByName functions;
  {
    const std::lock_guard lock(runtime_->mutex);
    functions = runtime_->departed;
    for (const FunctionState* function : runtime_->functions) {
      AddMetrics(function->meters->Read(), functions[function->meters->name]);
    }
  }
  return PrometheusText(counters(), functions);
}

absl::StatusOr<std::string> Engine::TraceJson() const {
  if (runtime_->trace.on()) return runtime_->trace.ToJson();
  return BadInput("this engine keeps no trace; create it with trace_events above 0");
}

}  // namespace tilejit::engine
