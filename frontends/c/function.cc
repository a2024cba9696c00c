// The tilejit_function_* and tilejit_phases_* functions.

#include <algorithm>
#include <utility>
#include <vector>

#include "frontends/c/boundary.h"
#include "frontends/c/call_arguments.h"
#include "frontends/c/communicator.h"
#include "frontends/c/graph_builder.h"
#include "frontends/c/handles.h"

namespace c = tilejit::c;
namespace engine = tilejit::engine;

namespace {

template <typename Declaration>
const char* NameAt(const std::vector<Declaration>& declared, size_t index) {
  return index < declared.size() ? declared[index].name.c_str() : nullptr;
}

// Reads the arguments that several functions share, and passes them to `work`.
template <typename Work>
tilejit_status WithArguments(const engine::Function* function,
                             absl::Span<const tilejit_tensor> inputs,
                             absl::Span<const tilejit_tensor> outputs,
                             const tilejit_context* context, Work work) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::CheckNotNull("function", function));
    c::CallArguments arguments;
    TJ_RETURN_IF_ERROR(arguments.ReadTensors(function->graph(), inputs, outputs));
    TJ_RETURN_IF_ERROR(arguments.ReadContext(context));
    return work(arguments);
  });
}

engine::Function* ImplOf(const tilejit_function* function) {
  return function ? function->impl.get() : nullptr;
}

tilejit_status PrepareWith(decltype(&engine::Function::Prepare) how, tilejit_function* function,
                           absl::Span<const tilejit_tensor> inputs,
                           absl::Span<const tilejit_tensor> outputs, const tilejit_context* context,
                           size_t* workspace_bytes) {
  return WithArguments(
      ImplOf(function), inputs, outputs, context, [&](const c::CallArguments& call) {
        TJ_ASSIGN_OR_RETURN(const int64_t bytes,
                            (*function->impl.*how)(call.inputs(), call.outputs(), call.context()));
        if (workspace_bytes != nullptr) *workspace_bytes = bytes;
        return absl::OkStatus();
      });
}

}  // namespace

tilejit_status tilejit_function_create(tilejit_engine* engine, const tilejit_graph* graph,
                                       tilejit_function** function) {
  return tilejit_function_create_named(engine, graph, nullptr, function);
}

tilejit_status tilejit_function_create_named(tilejit_engine* engine, const tilejit_graph* graph,
                                             const char* name, tilejit_function** function) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::ClearResult("function", function));
    TJ_RETURN_IF_ERROR(c::CheckNotNull("engine", engine));
    TJ_RETURN_IF_ERROR(c::CheckUsable(graph));
    TJ_ASSIGN_OR_RETURN(auto made,
                        engine->impl.MakeFunction(graph->builder.graph(), name ? name : ""));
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

int32_t tilejit_function_input_rank(const tilejit_function* function, size_t index) {
  if (tilejit_function_input_name(function, index) == nullptr) return 0;
  return function->impl->graph().inputs()[index].shape.size();
}

tilejit_status tilejit_function_infer(tilejit_function* function, const tilejit_tensor* inputs,
                                      size_t input_count, tilejit_tensor_type* outputs,
                                      size_t output_count) {
  const auto infer = [&](const c::CallArguments& call) {
    TJ_RETURN_IF_ERROR(engine::CheckOutputCount(function->impl->graph(), output_count));
    TJ_RETURN_IF_ERROR(c::CheckNotNull("outputs", outputs));
    TJ_ASSIGN_OR_RETURN(const auto types, function->impl->InferOutputs(call.inputs()));
    std::ranges::transform(types, outputs, c::WriteType);
    return absl::OkStatus();
  };
  return WithArguments(ImplOf(function), {inputs, input_count}, {}, nullptr, infer);
}

tilejit_status tilejit_function_prepare(tilejit_function* function, const tilejit_tensor* inputs,
                                        size_t input_count, const tilejit_tensor* outputs,
                                        size_t output_count, const tilejit_context* context,
                                        size_t* workspace_bytes) {
  return PrepareWith(&engine::Function::Prepare, function, {inputs, input_count},
                     {outputs, output_count}, context, workspace_bytes);
}

tilejit_status tilejit_function_prepare_up_to(tilejit_function* function,
                                              const tilejit_tensor* inputs, size_t input_count,
                                              const tilejit_tensor* outputs, size_t output_count,
                                              const tilejit_context* context,
                                              size_t* workspace_bytes) {
  return PrepareWith(&engine::Function::PrepareUpTo, function, {inputs, input_count},
                     {outputs, output_count}, context, workspace_bytes);
}

tilejit_status tilejit_function_call(tilejit_function* function, const tilejit_tensor* inputs,
                                     size_t input_count, const tilejit_tensor* outputs,
                                     size_t output_count, const tilejit_context* context) {
  bool reached_engine = false;
  const auto run = [&](const c::CallArguments& call) {
    TJ_RETURN_IF_ERROR(call.CheckPoolCanRun());
    reached_engine = true;
    return function->impl->Run(call.inputs(), call.outputs(), call.context());
  };
  const tilejit_status code =
      WithArguments(ImplOf(function), {inputs, input_count}, {outputs, output_count}, context, run);
  return reached_engine ? code : c::TellPeers(code, ImplOf(function), context);
}

tilejit_status tilejit_function_counters(const tilejit_function* function,
                                         tilejit_counters* counters) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::CheckNotNull("function", function));
    TJ_RETURN_IF_ERROR(c::CheckNotNull("counters", counters));
    const engine::Counters read = function->impl->counters();
    const auto because = [&](engine::NoCode cause) {
      return read.fallbacks_by_cause[static_cast<int>(cause)];
    };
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
                                .run_ms = read.run_ms,
                                .failures = read.failures,
                                .misses = read.misses,
                                .fallbacks_refused = because(engine::NoCode::kRefused),
                                .fallbacks_compiling = because(engine::NoCode::kCompiling),
                                .fallbacks_frozen = because(engine::NoCode::kFrozen)};
    return c::WriteSized("tilejit_counters", counters, &ours, sizeof(ours));
  });
}

tilejit_status tilejit_function_expert_rows(const tilejit_function* function, size_t dispatch,
                                            int64_t* rows, size_t capacity, size_t* experts) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::ClearResult("experts", experts));
    TJ_RETURN_IF_ERROR(c::CheckNotNull("function", function));
    TJ_RETURN_IF_ERROR(c::CheckArray("rows", rows, capacity));
    const engine::Counters read = function->impl->counters();
    std::fill_n(rows, capacity, 0);
    if (dispatch < read.expert_rows.size()) {
      *experts = read.expert_rows[dispatch].size();
      std::copy_n(read.expert_rows[dispatch].begin(), std::min(*experts, capacity), rows);
    }
    return absl::OkStatus();
  });
}

tilejit_status tilejit_phases_create(tilejit_function* function, tilejit_phases** phases) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::ClearResult("phases", phases));
    TJ_RETURN_IF_ERROR(c::CheckNotNull("function", function));
    *phases = new tilejit_phases{function->impl, function->impl->MakePhasedCall()};
    return absl::OkStatus();
  });
}

void tilejit_phases_destroy(tilejit_phases* phases) { delete phases; }

tilejit_status tilejit_phases_begin(tilejit_phases* phases, const tilejit_tensor* inputs,
                                    size_t input_count, const tilejit_tensor* outputs,
                                    size_t output_count, const tilejit_context* context,
                                    int32_t* count) {
  if (count != nullptr) *count = 0;
  if (phases == nullptr) {
    return c::TellPeers(c::Report([] { return c::NullArgument("phases"); }), nullptr, context);
  }
  bool reached_engine = false;
  const auto begin = [&](const c::CallArguments& call) {
    TJ_RETURN_IF_ERROR(c::CheckNotNull("count", count));
    reached_engine = true;
    TJ_ASSIGN_OR_RETURN(*count, phases->impl->Begin(call.inputs(), call.outputs(), call.context()));
    return absl::OkStatus();
  };
  const tilejit_status code = WithArguments(phases->function.get(), {inputs, input_count},
                                            {outputs, output_count}, context, begin);
  return reached_engine ? code : c::TellPeers(code, phases->function.get(), context);
}

void tilejit_phases_run(tilejit_phases* phases, int32_t phase, int32_t thread) {
  // What goes wrong leaves the phase unfinished, which tilejit_phases_end reports.
  c::Report([&] {
    if (phases != nullptr) phases->impl->Run(phase, thread);
    return absl::OkStatus();
  });
}

tilejit_status tilejit_phases_end(tilejit_phases* phases) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::CheckNotNull("phases", phases));
    return phases->impl->End();
  });
}
