#pragma once

#include <optional>
#include <vector>

#include "ir/graph/primitives.h"
#include "ir/graph/view.h"
#include "ir/lower/attention.h"
#include "ir/lower/target.h"

namespace tilejit::ir {

// The nodes of one kernel: an anchor, the producers folded into its loads, and its epilogue.
struct FusionGroup {
  enum class Kind : uint8_t {
    kElementwise,  // Maps and gathers; every store has the group's shape.
    kRows,         // Maps, gathers and reductions, so a task walks whole rows.
    kTopK,         // Rows, ending in a top-k of short rows or of few choices.
    kScan,         // Rows, ending in running sums.
    kSort,         // Any other top-k. It reads its rows from memory.
    kMatmul,       // Matmuls that share their left operand, and maps on the results.
    kAttention,    // Matmuls, maps and a softmax that feed another matmul, and maps on its result.
    kDequantize,
    kStack,  // A copy of a tensor that is stored as a pointer table.
    kCheckIds,
    kGroupBy,
    kExchange,
    kScatter,
  };

  struct Store {
    struct Part {
      NodeId concat;
      int index;
    };

    NodeId node;
    std::optional<int> output;  // The graph's output; if absent, the node's temporary.
    std::optional<Part> part;   // If set, the node goes into a Concat's output or temporary.
    // If set, the node goes to the output or the temporary of this cast of its Transpose or
    // Reshape.
    std::optional<NodeId> copy;
  };

  Kind kind;
  Shape shape;                // Of its last node. All its stores share the sizes but the last.
  std::vector<NodeId> nodes;  // Computed here, in order. Other operands are loaded.
  std::vector<Store> stores;
  std::optional<Attention> attention;

  bool Computes(NodeId id) const;
  bool WalksRows() const {
    return kind == Kind::kRows || kind == Kind::kTopK || kind == Kind::kScan;
  }
};

// Cuts the graph into kernels, in launch order. `views` is AllViews(graph).
std::vector<FusionGroup> Fuse(const PrimitiveGraph& graph, absl::Span<const View> views,
                              const Target::Abilities& abilities);

// The row gather that `matmul` can fold into its load of the left operand, if any.
const Node* FoldedGather(const PrimitiveGraph& graph, const Node& matmul,
                         const Target::Abilities& abilities);

}  // namespace tilejit::ir
