// tilejit_graph_describe. The names of tensors and dimensions need no escapes in JSON.

#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "frontends/c/boundary.h"
#include "frontends/c/graph_builder.h"
#include "ir/graph/specialize.h"

namespace tilejit::c {
namespace {

template <typename Items, typename Print>
std::string JsonList(const Items& items, Print print) {
  const auto append = [&](std::string* out, const auto& item) { out->append(print(item)); };
  return absl::StrCat("[", absl::StrJoin(items, ",", append), "]");
}

std::string JsonShape(const ir::Shape& shape, absl::Span<const std::string> names) {
  const auto print_term = [&](const ir::Dim::Term& term) {
    std::string text = absl::StrCat("[", term.coefficient);
    for (int symbol : term.symbols) absl::StrAppend(&text, ",\"", names[symbol], "\"");
    return text + "]";
  };
  return JsonList(shape, [&](const ir::Dim& size) { return JsonList(size.terms(), print_term); });
}

absl::StatusOr<std::string> JsonOutputs(const ir::Graph& graph, absl::Span<const int64_t> sizes) {
  ir::Specialization specialization;
  std::vector<std::string> open;
  for (size_t dim = 0; dim < graph.dim_names().size(); ++dim) {
    const std::string& name = graph.dim_names()[dim];
    const int64_t size = sizes.empty() ? -1 : sizes[dim];
    if (size < -1 || size > ir::kMaxElements) {
      return BadInput("dimension '", name, "' cannot be ", size, "; give -1, or a size up to ",
                      ir::kMaxElements);
    }
    if (size < 0) open.push_back(name);
    specialization.dims.push_back({.dynamic = size < 0, .value = size < 0 ? 0 : size});
  }
  const absl::StatusOr<ir::PrimitiveGraph> primitives = ir::Specialize(graph, specialization);
  if (absl::IsFailedPrecondition(primitives.status())) return "null";
  TJ_RETURN_IF_ERROR(primitives.status());
  return JsonList(primitives->outputs, [&](const ir::Parameter& output) {
    const ir::Shape shape =
        output.format ? ir::ShapeInValues(output.shape, *output.format) : output.shape;
    return absl::StrFormat(R"({"name":"%s","dtype":"%s","shape":%s})", output.name,
                           Name(output.format.value_or(output.dtype)), JsonShape(shape, open));
  });
}

absl::StatusOr<std::string> JsonGraph(const ir::Graph& graph, absl::Span<const int64_t> sizes) {
  const std::vector<std::string>& names = graph.dim_names();
  if (!sizes.empty() && sizes.size() != names.size()) {
    return BadInput("the graph has ", names.size(), " dimensions, not ", sizes.size(),
                    "; give a size for each, or none");
  }
  const std::string dims = JsonList(names, [&](const std::string& name) {
    return absl::StrFormat(R"({"name":"%s","dynamic":%s})", name,
                           graph.is_dynamic(&name - names.data()) ? "true" : "false");
  });
  const std::string inputs = JsonList(graph.inputs(), [&](const ir::Graph::Input& input) {
    return absl::StrFormat(R"({"name":"%s","dtype":"%s","shape":%s,"weight":%s})", input.name,
                           Name(input.dtype), JsonShape(input.shape, names),
                           input.is_weight ? "true" : "false");
  });
  TJ_ASSIGN_OR_RETURN(const std::string outputs, JsonOutputs(graph, sizes));
  return absl::StrFormat(R"({"dims":%s,"inputs":%s,"outputs":%s})", dims, inputs, outputs);
}

}  // namespace
}  // namespace tilejit::c

tilejit_status tilejit_graph_describe(tilejit_graph* graph, const int64_t* sizes, size_t size_count,
                                      const char** json) {
  return tilejit::c::Report([&] {
    TJ_RETURN_IF_ERROR(tilejit::c::ClearResult("json", json));
    TJ_RETURN_IF_ERROR(tilejit::c::CheckUsable(graph));
    TJ_RETURN_IF_ERROR(tilejit::c::CheckArray("sizes", sizes, size_count));
    TJ_ASSIGN_OR_RETURN(graph->description,
                        tilejit::c::JsonGraph(graph->builder.graph(), {sizes, size_count}));
    *json = graph->description.c_str();
    return absl::OkStatus();
  });
}
