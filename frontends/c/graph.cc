// The tilejit_graph_* functions.

#include <algorithm>
#include <utility>

#include "engine/guarded.h"
#include "frontends/c/boundary.h"
#include "frontends/c/graph_builder.h"
#include "frontends/text/parse.h"
#include "ir/graph/print.h"
#include "ir/graph/specialize.h"

namespace c = tilejit::c;
namespace ir = tilejit::ir;

namespace {

// Takes one step in building a graph, unless an earlier one failed.
tilejit_status Build(tilejit_graph* graph, absl::FunctionRef<absl::Status(c::GraphBuilder&)> step) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::CheckUsable(graph));
    // Needs no memory, so it stands if there is none left to say more.
    graph->first_error = absl::ResourceExhaustedError("");
    graph->first_error = tilejit::engine::Guarded([&] { return step(graph->builder); });
    return graph->first_error;
  });
}

}  // namespace

tilejit_status tilejit_graph_create(tilejit_graph** graph) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::ClearResult("graph", graph));
    *graph = new tilejit_graph{c::GraphBuilder(ir::Graph())};
    return absl::OkStatus();
  });
}

tilejit_status tilejit_graph_parse(const char* text, size_t size, const char* file,
                                   tilejit_graph** graph) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::ClearResult("graph", graph));
    TJ_RETURN_IF_ERROR(c::CheckArray("text", text, size));
    TJ_ASSIGN_OR_RETURN(ir::Graph parsed,
                        tilejit::text::ParseGraph({text, size}, file ? file : "<text>"));
    *graph = new tilejit_graph{c::GraphBuilder(std::move(parsed))};
    return absl::OkStatus();
  });
}

void tilejit_graph_destroy(tilejit_graph* graph) { delete graph; }

tilejit_status tilejit_graph_dim(tilejit_graph* graph, const char* name, uint64_t flags,
                                 tilejit_value* dim) {
  return Build(graph, [&](c::GraphBuilder& builder) {
    TJ_RETURN_IF_ERROR(c::ClearResult("dim", dim));
    TJ_RETURN_IF_ERROR(c::CheckFlags(c::OrEmpty(name), flags, TILEJIT_DIM_DYNAMIC));
    TJ_ASSIGN_OR_RETURN(*dim, builder.Dim(c::OrEmpty(name), flags & TILEJIT_DIM_DYNAMIC));
    return absl::OkStatus();
  });
}

tilejit_status tilejit_graph_input(tilejit_graph* graph, const char* name, tilejit_dtype dtype,
                                   const tilejit_argument* shape, uint64_t flags,
                                   tilejit_value* input) {
  return Build(graph, [&](c::GraphBuilder& builder) {
    TJ_RETURN_IF_ERROR(c::ClearResult("input", input));
    TJ_RETURN_IF_ERROR(c::CheckNotNull("shape", shape));
    TJ_RETURN_IF_ERROR(c::CheckFlags(c::OrEmpty(name), flags, TILEJIT_INPUT_WEIGHT));
    TJ_ASSIGN_OR_RETURN(const ir::DType type, c::ReadDType(c::OrEmpty(name), dtype));
    TJ_ASSIGN_OR_RETURN(
        *input, builder.Input(c::OrEmpty(name), type, *shape, flags & TILEJIT_INPUT_WEIGHT));
    return absl::OkStatus();
  });
}

tilejit_status tilejit_graph_op(tilejit_graph* graph, const char* op,
                                const tilejit_argument* arguments, size_t argument_count,
                                tilejit_value* results, size_t result_count) {
  return Build(graph, [&](c::GraphBuilder& builder) {
    TJ_RETURN_IF_ERROR(c::CheckArray("results", results, result_count));
    TJ_RETURN_IF_ERROR(c::CheckArray("arguments", arguments, argument_count));
    std::fill_n(results, result_count, 0);
    return builder.Op(c::OrEmpty(op), {arguments, argument_count}, {results, result_count});
  });
}

tilejit_status tilejit_graph_output(tilejit_graph* graph, const char* name, tilejit_value value) {
  return Build(graph,
               [&](c::GraphBuilder& builder) { return builder.Output(c::OrEmpty(name), value); });
}

tilejit_status tilejit_graph_check(const tilejit_graph* graph) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::CheckUsable(graph));
    return ir::CheckGraph(graph->builder.graph());
  });
}

tilejit_status tilejit_graph_print(tilejit_graph* graph, const char** text) {
  return c::Report([&] {
    TJ_RETURN_IF_ERROR(c::ClearResult("text", text));
    TJ_RETURN_IF_ERROR(c::CheckUsable(graph));
    graph->text = ir::PrintGraph(graph->builder.graph());
    *text = graph->text.c_str();
    return absl::OkStatus();
  });
}
