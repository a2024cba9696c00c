// The tilejit_engine_* and tilejit_function_* functions.

#include "engine/engine.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "frontends/c/boundary.h"
#include "frontends/c/call_arguments.h"
#include "frontends/c/graph_builder.h"

namespace c = tilejit::c;
namespace engine = tilejit::engine;

struct tilejit_engine {
  engine::Engine impl;
};

struct tilejit_function {
  // A copy of `text` that lasts as long as the function.
  const char* Keep(std::string text) const {
    const std::lock_guard lock(kept_mutex);
    return kept.insert(std::move(text)).first->c_str();
  }

  std::unique_ptr<engine::Function> impl;
  mutable std::mutex kept_mutex;
  mutable std::set<std::string> kept;
};

namespace {

engine::LogCallback ReadLog(tilejit_log_callback log, void* user) {
  if (log == nullptr) return nullptr;
  return [log, user](engine::LogLevel level, absl::string_view message) {
    log(user, level == engine::LogLevel::kWarning ? TILEJIT_LOG_WARNING : TILEJIT_LOG_INFO,
        std::string(message).c_str());
  };
}

absl::StatusOr<engine::Options> ReadOptions(const tilejit_options* given) {
  TJ_ASSIGN_OR_RETURN(const tilejit_options options, c::ReadSized("tilejit_options", given));
  TJ_RETURN_IF_ERROR(c::CheckFlags(
      "tilejit_options", options.flags,
      TILEJIT_ENGINE_NO_FALLBACK | TILEJIT_ENGINE_NO_DISK_CACHE | TILEJIT_ENGINE_BATCH_INVARIANT));
  TJ_ASSIGN_OR_RETURN(const engine::Target target,
                      engine::ParseTarget(options.target ? options.target : "cpu"));
  return engine::Options{.target = target,
                         .allow_fallback = !(options.flags & TILEJIT_ENGINE_NO_FALLBACK),
                         .threads = options.threads,
                         .disk_cache = !(options.flags & TILEJIT_ENGINE_NO_DISK_CACHE),
                         .cache_dir = std::string(c::OrEmpty(options.cache_dir)),
                         .cores = options.cores,
                         .cpu_isa = std::string(c::OrEmpty(options.cpu_isa)),
                         .batch_invariant = (options.flags & TILEJIT_ENGINE_BATCH_INVARIANT) != 0,
                         .log = ReadLog(options.log, options.log_user)};
}

template <typename Declaration>
const char* NameAt(const std::vector<Declaration>& declared, size_t index) {
  return index < declared.size() ? declared[index].name.c_str() : nullptr;
}

// Reads the arguments that infer, prepare and call share, and passes them to `work`.
tilejit_status WithArguments(const tilejit_function* function,
                             absl::Span<const tilejit_tensor> inputs,
                             absl::Span<const tilejit_tensor> outputs,
                             const tilejit_context* context,
                             absl::FunctionRef<absl::Status(const c::CallArguments&)> work) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::CheckNotNull("function", function));
    c::CallArguments arguments;
    TJ_RETURN_IF_ERROR(arguments.ReadTensors(function->impl->graph(), inputs, outputs));
    TJ_RETURN_IF_ERROR(arguments.ReadContext(context));
    return work(arguments);
  });
}

}  // namespace

tilejit_status tilejit_engine_create(const tilejit_options* options, tilejit_engine** engine) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::ClearResult("engine", engine));
    TJ_ASSIGN_OR_RETURN(engine::Options read, ReadOptions(options));
    TJ_ASSIGN_OR_RETURN(engine::Engine made, engine::Engine::Create(std::move(read)));
    *engine = new tilejit_engine{std::move(made)};
    return absl::OkStatus();
  });
}

void tilejit_engine_destroy(tilejit_engine* engine) { delete engine; }

tilejit_status tilejit_engine_wait(tilejit_engine* engine, const tilejit_context* context) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::CheckNotNull("engine", engine));
    // This refuses a stream, and without one every call ends before it returns.
    return c::CallArguments().ReadContext(context);
  });
}

tilejit_status tilejit_function_create(tilejit_engine* engine, const tilejit_graph* graph,
                                       tilejit_function** function) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::ClearResult("function", function));
    TJ_RETURN_IF_ERROR(c::CheckNotNull("engine", engine));
    TJ_RETURN_IF_ERROR(c::CheckUsable(graph));
    TJ_ASSIGN_OR_RETURN(auto made, engine->impl.MakeFunction(graph->builder.graph()));
    *function = new tilejit_function{std::move(made)};
    return absl::OkStatus();
  });
}

void tilejit_function_destroy(tilejit_function* function) { delete function; }

const char* tilejit_function_input_name(const tilejit_function* function, size_t index) {
  return function ? NameAt(function->impl->graph().inputs(), index) : nullptr;
}

const char* tilejit_function_output_name(const tilejit_function* function, size_t index) {
  return function ? NameAt(function->impl->graph().outputs(), index) : nullptr;
}

tilejit_status tilejit_function_infer(tilejit_function* function, const tilejit_tensor* inputs,
                                      size_t input_count, tilejit_tensor_type* outputs,
                                      size_t output_count) {
  const auto infer = [&](const c::CallArguments& call) {
    TJ_RETURN_IF_ERROR(engine::CheckOutputCount(function->impl->graph(), output_count));
    TJ_RETURN_IF_ERROR(c::CheckNotNull("outputs", outputs));
    TJ_ASSIGN_OR_RETURN(const auto types, function->impl->InferOutputs(call.inputs()));
    for (size_t i = 0; i < types.size(); ++i) {
      outputs[i] = {c::CodeOf(types[i].dtype), static_cast<int32_t>(types[i].shape.size())};
      std::ranges::copy(types[i].shape, outputs[i].shape);
    }
    return absl::OkStatus();
  };
  return WithArguments(function, {inputs, input_count}, {}, nullptr, infer);
}

tilejit_status tilejit_function_prepare(tilejit_function* function, const tilejit_tensor* inputs,
                                        size_t input_count, const tilejit_tensor* outputs,
                                        size_t output_count, const tilejit_context* context,
                                        size_t* workspace_bytes) {
  const auto prepare = [&](const c::CallArguments& call) {
    TJ_ASSIGN_OR_RETURN(const int64_t bytes,
                        function->impl->Prepare(call.inputs(), call.outputs(), call.context()));
    if (workspace_bytes != nullptr) *workspace_bytes = bytes;
    return absl::OkStatus();
  };
  return WithArguments(function, {inputs, input_count}, {outputs, output_count}, context, prepare);
}

tilejit_status tilejit_function_call(tilejit_function* function, const tilejit_tensor* inputs,
                                     size_t input_count, const tilejit_tensor* outputs,
                                     size_t output_count, const tilejit_context* context) {
  const auto run = [&](const c::CallArguments& call) {
    return function->impl->Run(call.inputs(), call.outputs(), call.context());
  };
  return WithArguments(function, {inputs, input_count}, {outputs, output_count}, context, run);
}

tilejit_status tilejit_function_counters(const tilejit_function* function,
                                         tilejit_counters* counters) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::CheckNotNull("function", function));
    TJ_RETURN_IF_ERROR(c::CheckNotNull("counters", counters));
    const engine::Counters read = function->impl->counters();
    const tilejit_counters ours{.target = Name(read.target).data(),
                                .fallback_reason = function->Keep(read.fallback_reason),
                                .calls = read.calls,
                                .launches = read.launches,
                                .compiles = read.compiles,
                                .cache_hits = read.cache_hits,
                                .fallbacks = read.fallbacks,
                                .cycles = read.cycles,
                                .compile_ms = read.compile_ms,
                                .load_ms = read.load_ms,
                                .run_ms = read.run_ms};
    return c::WriteSized("tilejit_counters", counters, &ours, sizeof(ours));
  });
}
