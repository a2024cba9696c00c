#include "engine/warm/warm_list.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"

#include "ir/graph/print.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

// In the order of WarmSize::Kind.
constexpr const char* kRelations[] = {"=", "~", "<="};

std::string Header() { return absl::StrCat(kWarmListHeader, " ", kWarmListVersion, "\n"); }

template <typename Declaration>
void AppendStorage(std::string& line, absl::string_view side,
                   const std::vector<Declaration>& declared,
                   const std::vector<ir::Storage>& storages) {
  for (size_t i = 0; i < storages.size(); ++i) {
    // A new way to store a tensor fails to compile here until a list can hold it.
    const auto [strided_axes, sliced, packing, unit_axis] = storages[i];
    const std::string tensor = absl::StrCat(" ", side, ".", declared[i].name);
    if (sliced) absl::StrAppend(&line, tensor, ":sliced");
    if (packing) absl::StrAppend(&line, tensor, ":packed=", packing.ToString());
    std::vector<int> axes;
    for (int axis = 0; axis < ir::kMaxRank; ++axis) {
      if (strided_axes >> axis & 1) axes.push_back(axis);
    }
    if (!axes.empty()) absl::StrAppend(&line, tensor, ":strided=", absl::StrJoin(axes, ","));
    if (unit_axis >= 0) absl::StrAppend(&line, tensor, ":unit=", unit_axis + 0);
  }
}

std::string PrintCall(const ir::Graph& graph, const WarmCall& call) {
  std::string line = "call";
  for (size_t dim = 0; dim < call.dims.size(); ++dim) {
    const WarmSize size = call.dims[dim];
    absl::StrAppend(&line, " ", graph.dim_names()[dim], kRelations[size.kind], size.value);
  }
  AppendStorage(line, "in", graph.inputs(), call.inputs);
  AppendStorage(line, "out", graph.outputs(), call.outputs);
  return line + "\n";
}

}  // namespace

// Graph text does not fix the order of the dimensions, but code depends on it.
std::string PrintWarmGraph(const ir::Graph& graph) {
  std::string text = "graph";
  for (const std::string& name : graph.dim_names()) absl::StrAppend(&text, " ", name);
  return absl::StrCat(text, "\n", ir::PrintGraph(graph), "end\n");
}

std::string PrintWarmList(const WarmList& list) {
  std::string text = Header();
  for (const auto& [graph, calls] : list) {
    absl::StrAppend(&text, "\n", PrintWarmGraph(graph));
    for (const WarmCall& call : calls) text += PrintCall(graph, call);
  }
  return text;
}

SizeRange RangeOf(WarmSize size) {
  if (size.kind != WarmSize::kLike)
    return {size.kind == WarmSize::kUpTo ? 0 : size.value, size.value};
  const int size_class = ir::SizeClass(size.value);
  const bool is_last = size_class + 1 == ir::kSizeClasses;
  return {ir::LowestSize(size_class), is_last ? size.value : ir::LowestSize(size_class + 1) - 1};
}

Tensor StandIn(TensorType type, ir::Storage storage) {
  Tensor tensor{.dtype = type.dtype,
                .shape = std::move(type.shape),
                .sliced = storage.sliced,
                .packing = storage.packing};
  if (storage.strided_axes == 0) return tensor;
  tensor.strides.resize(tensor.shape.size());
  int64_t dense = 1;
  for (int axis = static_cast<int>(tensor.shape.size()) - 1; axis >= 0; --axis) {
    tensor.strides[axis] =
        axis == storage.unit_axis ? 1 : dense << (storage.strided_axes >> axis & 1);
    dense = tensor.strides[axis] * tensor.shape[axis];
  }
  return tensor;
}

void Recorder::Add(const ir::Graph& graph, const ir::Specialization& specialization,
                   absl::Span<const int64_t> sizes, bool has_peers) {
  WarmCall call{.inputs = specialization.inputs, .outputs = specialization.outputs};
  WarmCall classes = call;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const auto [dynamic, value] = specialization.dims[dim];
    const bool adapted = dynamic && !graph.is_dynamic(dim);
    // A busier rank may have chosen the class.
    const bool raised = has_peers && dynamic && ir::SizeClass(sizes[dim]) != value;
    call.dims.push_back({adapted ? WarmSize::kLike : WarmSize::kExactly,
                         raised ? ir::TypicalSize(value) : sizes[dim]});
    classes.dims.push_back({dynamic ? WarmSize::kLike : WarmSize::kExactly, value});
  }
  const std::string line = PrintCall(graph, call);

  const std::lock_guard lock(mutex_);
  if (bytes_ > kMaxBytes) return;
  const auto [section, is_new] = sections_.try_emplace(PrintWarmGraph(graph));
  if (!section->second.specializations.insert(PrintCall(graph, classes)).second) return;
  section->second.lines += line;
  bytes_ += line.size() + (is_new ? section->first.size() : 0);
  if (bytes_ > kMaxBytes) {
    log_.Warn(absl::StrCat("the warm-up list has reached ", kMaxBytes >> 20,
                           " MiB, so no more calls are recorded; use fewer graphs and shapes"));
  }
}

std::string Recorder::Text() {
  const std::lock_guard lock(mutex_);
  std::string text = Header();
  for (const auto& [graph, section] : sections_) absl::StrAppend(&text, "\n", graph, section.lines);
  return text;
}

}  // namespace tilejit::engine
