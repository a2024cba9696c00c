#include "ir/graph/packed_weights.h"

#include <algorithm>

#include "ir/graph/view.h"
#include "ir/support/status.h"

namespace tilejit::ir {
namespace {

absl::Status CannotReadPacked(const PrimitiveGraph& graph, int input, const Node& reader,
                              absl::string_view why) {
  return BadInput("input '", graph.inputs[input].name, "' is packed, but ",
                  reader.call < 0 ? "an output" : graph.calls[reader.call], " ", why,
                  "; pass it unpacked");
}

bool IsWholePanels(const Node& weight, const View& view, const Dim& width, Packing packing) {
  const int64_t panel = packing.rows * width.constant().value_or(0);
  const auto is_whole = [&](const Dim& elements) {
    return elements.DivideExactly(panel).has_value();
  };
  return panel > 0 && weight.shape.back() == width && view.strides.back() == 1 &&
         view.strides.end()[-2] == width && is_whole(view.offset) &&
         is_whole(weight.shape.end()[-2] * width) &&
         std::all_of(view.strides.begin(), view.strides.end() - 2, is_whole);
}

}  // namespace

absl::StatusOr<std::vector<NodeId>> MatmulsOnWeight(const PrimitiveGraph& graph, int input) {
  const std::vector<View> views = AllViews(graph);
  std::vector<NodeId> matmuls;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const auto* matmul = node.As<primitive::Matmul>();
    for (size_t i = 0; i < node.operands.size() && !node.IsView(); ++i) {
      const auto* source = graph.nodes[views[node.operands[i]].base].As<primitive::Input>();
      if (!source || source->index != input) continue;
      if (!matmul || i != 1) {
        return CannotReadPacked(graph, input, node, "does not take it as the weight of a matmul");
      }
      if (IsFloat(node.dtype) && !matmul->quantization && !IsFloat(WeightType(graph, node)))
        return CannotReadPacked(graph, input, node, "converts its integers to floats");
      matmuls.push_back(id);
    }
  }
  return matmuls;
}

absl::Status CheckPacking(const PrimitiveGraph& graph, int input, Packing packing) {
  TJ_ASSIGN_OR_RETURN(const std::vector<NodeId> matmuls, MatmulsOnWeight(graph, input));
  const std::vector<View> views = AllViews(graph);
  for (NodeId matmul : matmuls) {
    const NodeId weight = graph.nodes[matmul].operands[1];
    const Dim& width = graph.inputs[input].shape.back();
    const DType dtype = WeightType(graph, graph.nodes[matmul]);
    const int64_t blocks =
        width.constant().value_or(0) / (IsQuantized(dtype) ? ByteSize(dtype) : 1);
    if (packing.Divides(dtype, blocks * BlockValues(dtype)) &&
        IsWholePanels(graph.nodes[weight], views[weight], width, packing)) {
      continue;
    }
    return CannotReadPacked(graph, input, graph.nodes[matmul],
                            absl::StrCat("does not read whole panels of ", packing.rows, " rows"));
  }
  return absl::OkStatus();
}

absl::Status MarkPacked(PrimitiveGraph& graph, int input, Packing packing) {
  TJ_RETURN_IF_ERROR(CheckPacking(graph, input, packing));
  TJ_ASSIGN_OR_RETURN(const std::vector<NodeId> matmuls, MatmulsOnWeight(graph, input));
  for (NodeId matmul : matmuls) {
    std::get<primitive::Matmul>(graph.nodes[matmul].op).packing = packing;
  }
  return absl::OkStatus();
}

}  // namespace tilejit::ir
