#pragma once

#include <utility>
#include <vector>

#include "ir/graph/builder.h"

namespace tilejit::ir {

// A node under construction, with operators, so that an op's expansion reads like its formula.
// Operand types must already agree, and shapes must already be known to broadcast.
class Expr {
 public:
  Expr() = default;
  Expr(PrimitiveBuilder& builder, NodeId id) : builder_(&builder), id_(id) {}

  PrimitiveBuilder& builder() const { return *builder_; }
  NodeId id() const { return id_; }
  // By value: adding a node moves the others.
  Node node() const { return builder_->graph().nodes[id_]; }
  DType dtype() const { return builder_->graph().nodes[id_].dtype; }
  Shape shape() const { return builder_->graph().nodes[id_].shape; }
  int rank() const { return builder_->graph().nodes[id_].shape.size(); }
  Dim width() const { return builder_->graph().nodes[id_].shape.back(); }
  // The shape with another last size.
  Shape WithWidth(Dim width) const;

  // A constant of this expression's type.
  Expr Number(double value) const;
  Expr Number(const Dim& value) const;
  // Adds a node whose first operand is this one.
  Expr Apply(Primitive op, const std::vector<Expr>& others, DType dtype, Shape shape) const;

 private:
  PrimitiveBuilder* builder_ = nullptr;
  NodeId id_ = -1;
};

Shape BroadcastShape(const std::vector<Shape>& shapes);

Expr Constant(PrimitiveBuilder& builder, const Dim& value, DType dtype);
Expr Constant(PrimitiveBuilder& builder, double value);
Expr Iota(PrimitiveBuilder& builder, const Dim& size);
Expr Table(PrimitiveBuilder& builder, std::vector<float> values);

Expr Map(ScalarOp op, const std::vector<Expr>& operands);
Expr Cast(Expr x, DType dtype);
// The same values, stored densely.
Expr Copy(Expr x);
Expr Broadcast(Expr x, Shape shape);
Expr Reduce(ScalarOp op, Expr x);
Expr RunningSum(Expr x);
Expr TopK(Expr x, const Dim& k, bool descending = true);
// The parts end to end.
Expr Concat(const std::vector<Expr>& parts, int axis);
// The parts, each where `layout` puts it.
Expr Assemble(const std::vector<Expr>& parts, const primitive::Concat& layout);
Expr Gather(Expr source, Expr ids, int axis);
Expr Reshape(Expr x, Shape shape);
Expr Transpose(Expr x, std::vector<int> axes);
Expr SwapLastAxes(Expr x);
Expr Slice(Expr x, int axis, const Dim& start, const Dim& size, int64_t step = 1);

inline Expr operator-(Expr x) { return Map(ScalarOp::kNeg, {x}); }
inline Expr operator+(Expr a, Expr b) { return Map(ScalarOp::kAdd, {a, b}); }
inline Expr operator-(Expr a, Expr b) { return Map(ScalarOp::kSub, {a, b}); }
inline Expr operator*(Expr a, Expr b) { return Map(ScalarOp::kMul, {a, b}); }
inline Expr operator/(Expr a, Expr b) { return Map(ScalarOp::kDiv, {a, b}); }
inline Expr operator+(Expr a, double b) { return a + a.Number(b); }
inline Expr operator-(Expr a, double b) { return a - a.Number(b); }
inline Expr operator*(Expr a, double b) { return a * a.Number(b); }
inline Expr operator/(Expr a, double b) { return a / a.Number(b); }
inline Expr operator/(double a, Expr b) { return b.Number(a) / b; }

inline Expr Abs(Expr x) { return Map(ScalarOp::kAbs, {x}); }
inline Expr Exp(Expr x) { return Map(ScalarOp::kExp, {x}); }
inline Expr Log(Expr x) { return Map(ScalarOp::kLog, {x}); }
inline Expr Sqrt(Expr x) { return Map(ScalarOp::kSqrt, {x}); }
inline Expr Max(Expr a, Expr b) { return Map(ScalarOp::kMax, {a, b}); }
inline Expr Min(Expr a, Expr b) { return Map(ScalarOp::kMin, {a, b}); }
inline Expr Less(Expr a, Expr b) { return Map(ScalarOp::kLess, {a, b}); }
inline Expr Equal(Expr a, Expr b) { return Map(ScalarOp::kEqual, {a, b}); }
inline Expr Select(Expr c, Expr a, Expr b) { return Map(ScalarOp::kSelect, {c, a, b}); }
inline Expr RowSum(Expr x) { return Reduce(ScalarOp::kAdd, x); }
inline Expr RowMax(Expr x) { return Reduce(ScalarOp::kMax, x); }

// Each row as rows of so many f32, which divides its width.
Expr InGroups(Expr x, int64_t size);
// The i8 codes of rows of f32, and a scale for each row.
std::pair<Expr, Expr> Quantize(Expr x);

}  // namespace tilejit::ir
