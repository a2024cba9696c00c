#include "engine/engine.h"

#include "engine/jit_function.h"
#include "engine/runtime.h"
#include "engine/targets.h"
#include "engine/thread_pool.h"
#include "ir/graph/specialize.h"
#include "ir/status.h"

namespace tilejit::engine {
namespace {

absl::StatusOr<std::shared_ptr<Runtime>> MakeRuntime(
    Options options, absl::StatusOr<std::unique_ptr<Backend>> backend) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    return BadInput("cannot use ", options.threads, " threads; give 1 to ", kMaxThreads,
                    ", or 0 for one on each CPU");
  }
  // A back end that refuses this machine is one more reason to fall back.
  if (!backend.ok() && !absl::IsUnimplemented(backend.status())) return backend.status();
  if (!options.log) options.log = [](LogLevel, absl::string_view) {};

  auto runtime = std::make_shared<Runtime>();
  runtime->refusal = backend.ok() ? CheckLaunchable(options.target) : backend.status();
  runtime->pool = MakeThreadPool(options.threads);
  runtime->options = std::move(options);
  if (backend.ok() && *backend != nullptr) {
    runtime->compiler.emplace(runtime->options, *std::move(backend));
  }
  return runtime;
}

}  // namespace

absl::StatusOr<Engine> Engine::Create(Options options) {
  TJ_ASSIGN_OR_RETURN(auto runtime, MakeRuntime(options, MakeBackend(options)));
  return Engine(std::move(runtime));
}

absl::StatusOr<Engine> Engine::Create(Options options, std::unique_ptr<Backend> backend) {
  TJ_ASSIGN_OR_RETURN(auto runtime, MakeRuntime(std::move(options), std::move(backend)));
  return Engine(std::move(runtime));
}

absl::StatusOr<std::unique_ptr<Function>> Engine::MakeFunction(ir::Graph graph) const {
  TJ_RETURN_IF_ERROR(ir::CheckGraph(graph));
  return MakeJitFunction(runtime_, std::move(graph));
}

}  // namespace tilejit::engine
