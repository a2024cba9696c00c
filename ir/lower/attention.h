#pragma once

#include <optional>
#include <vector>

#include "absl/types/span.h"

#include "ir/graph/primitives.h"
#include "ir/graph/view.h"

namespace tilejit::ir {

// The nodes of a matmul whose left operand is a softmax of other matmuls:
//
//   scores  = maps of `products`, and of anything else
//   maximum = row_max(scores)
//   shift   = maps of `maximum`, and of other columns
//   total   = row_sum(exp(scores - shift))
//   result  = (exp(scores - shift) * factor) x values, where `factor` is maps of those columns
//
// A change of `shift` only scales a row of `total` and of `result`. So both can be summed block by
// block over the keys, against the greatest score so far, and corrected at the end.
struct Attention {
  // A key is hidden from a query, with a score of -inf, unless `node` is:
  struct Mask {
    enum Kind : uint8_t { kTrue, kFalse, kNotMinusInfinity };
    NodeId node;
    Kind kind;
  };
  // A mask that compares the key's position with a column of i32: the first key that a query sees
  // is `node` + `offset`, or the last is one before that.
  struct Bound {
    NodeId node;
    int offset;
    bool is_end;
  };

  std::vector<NodeId> products;
  NodeId scores;
  NodeId maximum;
  NodeId shift;
  NodeId total;
  NodeId factor;
  bool divides = false;          // By `factor`.
  std::vector<DType> roundings;  // Of the weights, in order.
  NodeId result;
  // If the values are the transposed result of a Dequantize, that node. It is decoded by the block.
  std::optional<NodeId> decoded;
  // What the kernel may use to skip keys. The scores still apply all of them.
  std::vector<Mask> masks;
  std::vector<Bound> bounds;

  std::vector<NodeId> nodes;     // All that the kernel computes before `result`, in order.
  std::vector<NodeId> operands;  // All that it reads from memory for them and for `result`.
};

// Every such matmul whose scores and weights nothing else needs.
std::vector<Attention> FindAttention(const PrimitiveGraph& graph, absl::Span<const View> views);

// For each symbol, whether it counts the keys of an Attention and sizes no other matmul's work.
// Then no schedule that matters depends on its value.
std::vector<bool> SymbolsOfKeys(const PrimitiveGraph& graph);

}  // namespace tilejit::ir
