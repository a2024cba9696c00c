#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

#include "ir/graph/expr.h"
#include "ir/graph/graph.h"
#include "ir/ops/row_order.h"
#include "ir/support/status.h"

namespace tilejit::ir {

// A value of the source graph. A float may be held in f32 although its type is narrower. Rank 0 is
// a number, whose type gives way to a tensor's of the same kind. A quantized type is held as its
// bytes.
struct Tensor {
  Expr held;
  DType dtype;

  Shape shape() const;
  int rank() const { return held.rank(); }
  // Converted for arithmetic in `type`, which for a float means f32.
  Expr For(DType type) const { return Cast(held, IsFloat(type) ? DType::kF32 : type); }
  Expr AsFloat() const { return For(DType::kF32); }
  Expr Rounded() const { return IsQuantized(dtype) ? held : Cast(held, dtype); }
  // The type of a float function of this tensor.
  DType FloatType() const { return IsFloat(dtype) ? dtype : DType::kF32; }
};

// Which slots `dispatch` sent to which rank.
struct Routes {
  int64_t ranks;
  int64_t local_experts;
  Dim capacity;
  Expr sent;      // [ranks, capacity * k], each slot's expert on that rank, or -1
  Expr received;  // [ranks * capacity, k], the same of each rank's slots here, checked
  Expr place;     // [.., k], the row in which each slot's result comes back, or -1
};

// How `dispatch` sorted the slots. With `routes`, they are those that came to this rank.
struct Groups {
  int64_t experts;
  Expr offsets;          // [experts + 1]
  Expr place;            // [.., k], the row of each slot
  Expr expert;           // [rows, 1]
  bool has_empty_slots;  // Whose rows must be 0.
  std::optional<Routes> routes;
  RowOrder order;                     // Of the rows.
  std::vector<RowOrder> token_order;  // Of each axis of x but the last.
  // From `grouping`, which has only these and `experts` until a matmul tells the number of rows.
  std::optional<Expr> sizes;
};

using Value = std::variant<Tensor, Groups>;

// The type of an elementwise op on these tensors.
DType ResultType(const std::vector<Tensor>& tensors);

// One call while it is written as primitives: its arguments, the checks on them, and its results.
// An op returns the bare cause of an error. Its caller adds the place, the op and the shapes.
class Expansion {
 public:
  // `values` and `dims` are what the graph's ValueRefs and named dimensions stand for.
  Expansion(PrimitiveBuilder& builder, RowOrders& orders, const Graph::Call& call,
            absl::Span<const Value> values, absl::Span<const Dim> dims)
      : builder_(builder), orders_(orders), call_(call), values_(values), dims_(dims) {}

  // Runs the op.
  absl::StatusOr<std::vector<Value>> Run();

  PrimitiveBuilder& builder() const { return builder_; }
  RowOrders& orders() const { return orders_; }
  Place place() const { return call_.place; }
  const OpDef& op() const { return *call_.op; }
  bool Has(absl::string_view param) const;
  Tensor tensor(absl::string_view param) const;
  // A tensor that has axes and can be computed with.
  absl::StatusOr<Tensor> Rows(absl::string_view param) const;
  const Groups& groups(absl::string_view param) const;
  Dim integer(absl::string_view param) const;
  double number(absl::string_view param) const { return std::get<double>(Find(param)); }
  bool flag(absl::string_view param) const { return std::get<bool>(Find(param)); }
  const std::string& word(absl::string_view param) const {
    return std::get<Word>(Find(param)).text;
  }
  Shape list(absl::string_view param) const;

  // A size that decides which primitives there are. kFailedPrecondition if it is dynamic.
  absl::StatusOr<int64_t> Static(const Dim& size) const;
  // An `axis` argument, counted from the end if negative.
  absl::StatusOr<int> Axis(const Dim& axis, int rank) const;

  // These are true unless the sizes rule it out; what depends on a symbol becomes a guard.
  bool Equal(const Dim& a, const Dim& b) { return builder_.Assume({Guard::kZero, a - b}); }
  bool AtLeast(const Dim& a, const Dim& b) { return builder_.Assume({Guard::kNotNegative, a - b}); }
  bool Equal(const Shape& a, const Shape& b);
  bool BroadcastsTo(const Shape& from, const Shape& to);
  absl::Status CheckBroadcast(const std::vector<Shape>& shapes);

  std::string Text(const Dim& dim) const { return dim.ToString(builder_.graph().SymbolNames()); }
  std::string Text(const Shape& shape) const;

  absl::Status Return(Expr held, DType dtype) { return Return({Tensor{held, dtype}}); }
  absl::Status Return(std::vector<Value> results);

 private:
  size_t IndexOf(absl::string_view param) const;
  const Argument& Find(absl::string_view param) const { return *call_.arguments[IndexOf(param)]; }
  absl::Status CheckKinds() const;
  // "linear(x: bf16[4, 64], w: bf16[128, 32])"
  std::string Describe() const;

  PrimitiveBuilder& builder_;
  RowOrders& orders_;
  const Graph::Call& call_;
  absl::Span<const Value> values_;
  absl::Span<const Dim> dims_;
  std::vector<Value> results_;
};

// Refuses arithmetic on the storage type u8.
absl::Status CheckComputable(DType dtype);

}  // namespace tilejit::ir
