#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

#include "ir/graph/expr.h"
#include "ir/graph/graph.h"

namespace tilejit::ir {

// What is known of the order of the positions along one axis. An input's order is the caller's
// business, so it may meet any other until a top-k shows that it is that of the unsorted tokens.
struct RowOrder {
  int sort = -1;        // The sort that placed the positions.
  int input_axis = -1;  // An axis of an input whose positions they are.
};

// Follows the order of each axis from `dispatch` through the primitives, to find where two rows
// meet that belong to different slots.
class RowOrders {
 public:
  // `builder` must outlive this object.
  explicit RowOrders(const PrimitiveBuilder& builder) : builder_(builder) {}

  // Returns the order of the rows that the dispatch at `place` sorts by `ids`, on the ranks of
  // `map` if there is one. Ids that provably sort alike give the same order.
  RowOrder SortedBy(Expr ids, std::optional<Expr> map, Place place);

  RowOrder Of(Expr x, int axis);
  // Returns the order of two axes whose positions are paired.
  RowOrder Align(RowOrder a, RowOrder b);
  // Pairs an axis of `x` with `order`. Nodes that are added later inherit the result.
  void Align(Expr x, int axis, RowOrder order);

  // Returns the first mismatch in all the nodes so far.
  absl::Status Check();

 private:
  struct Sort {
    NodeId ids;
    NodeId map;
    int dispatch;  // Counted from 1.
    Place place;
    std::vector<int> unsorted_axes;  // Axes of the graph's inputs.
  };

  void InferNewNodes();
  RowOrder Infer(NodeId id, int axis);
  RowOrder At(NodeId id, int axis) const;
  std::string Describe(int sort) const;

  const PrimitiveBuilder& builder_;
  std::vector<std::vector<RowOrder>> orders_;  // By node and axis.
  std::vector<Sort> sorts_;
  int dispatches_ = 0;
  int input_axes_ = 0;
  absl::Status mismatch_;
};

}  // namespace tilejit::ir
