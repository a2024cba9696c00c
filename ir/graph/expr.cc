#include "ir/graph/expr.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tilejit::ir {
namespace {

bool IsExactIn(DType wide, DType narrow) { return wide == DType::kF32 && IsFloat(narrow); }

}  // namespace

// Sizes that differ are equal by a guard. Of those, a constant makes the better code.
Shape BroadcastShape(const std::vector<Shape>& shapes) {
  Shape result;
  for (const Shape& shape : shapes) {
    if (shape.size() > result.size())
      result.insert(result.begin(), shape.size() - result.size(), 1);
    for (size_t back = 1; back <= shape.size(); ++back) {
      const Dim& size = shape[shape.size() - back];
      Dim& merged = result[result.size() - back];
      if (merged == 1 || (size != 1 && size.constant())) merged = size;
    }
  }
  return result;
}

Shape Expr::WithWidth(Dim width) const {
  Shape result = shape();
  result.back() = std::move(width);
  return result;
}

Expr Expr::Number(double value) const {
  if (!IsFloat(dtype())) return Number(Dim(static_cast<int64_t>(value)));
  return Cast(Constant(*builder_, value), dtype());
}

Expr Expr::Number(const Dim& value) const { return Constant(*builder_, value, dtype()); }

Expr Expr::Apply(Primitive op, const std::vector<Expr>& others, DType dtype, Shape shape) const {
  std::vector<NodeId> operands = {id_};
  for (Expr other : others) operands.push_back(other.id());
  return {*builder_, builder_->Add(std::move(op), std::move(operands), dtype, std::move(shape))};
}

Expr Constant(PrimitiveBuilder& builder, double value) {
  return {builder, builder.Add(primitive::Constant{value}, {}, DType::kF32, {})};
}

Expr Constant(PrimitiveBuilder& builder, const Dim& value, DType dtype) {
  if (!IsFloat(dtype)) return {builder, builder.Add(primitive::Constant{value}, {}, dtype, {})};
  if (value.constant())
    return Cast(Constant(builder, static_cast<float>(*value.constant())), dtype);
  return Cast({builder, builder.Add(primitive::Constant{value}, {}, DType::kF32, {})}, dtype);
}

Expr Iota(PrimitiveBuilder& builder, const Dim& size) {
  return {builder, builder.Add(primitive::Iota{}, {}, DType::kI32, {size})};
}

Expr Table(PrimitiveBuilder& builder, std::vector<float> values) {
  const Dim size = std::ssize(values);
  return {builder, builder.Add(primitive::Table{std::move(values)}, {}, DType::kF32, {size})};
}

Expr Map(ScalarOp op, const std::vector<Expr>& operands) {
  std::vector<Shape> shapes;
  shapes.reserve(operands.size());
  for (Expr operand : operands) shapes.push_back(operand.shape());
  const bool compares = Info(op).kind == ScalarKind::kComparison;
  return operands[0].Apply(primitive::Map{op}, {operands.begin() + 1, operands.end()},
                           compares ? DType::kBool : operands.back().dtype(),
                           BroadcastShape(shapes));
}

Expr Cast(Expr x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const Node node = x.node();
  if (const auto* constant = node.As<primitive::Constant>(); constant && x.dtype() == DType::kI64) {
    return Constant(x.builder(), std::get<Dim>(constant->value), dtype);
  }
  // Widening and narrowing again gives the value that we started from.
  if (const auto* map = node.As<primitive::Map>(); map && map->op == ScalarOp::kCast) {
    const Expr source(x.builder(), node.operands[0]);
    if (source.dtype() == dtype && IsExactIn(x.dtype(), dtype) && source.shape() == node.shape) {
      return source;
    }
  }
  // A concatenation is stored, so its parts are narrowed on their way there.
  const auto is_concat = [&](NodeId id) {
    return x.builder().graph().nodes[id].As<primitive::Concat>() != nullptr;
  };
  if (is_concat(x.id()) && ByteSize(dtype) < ByteSize(x.dtype()) &&
      std::ranges::none_of(node.operands, is_concat)) {
    std::vector<Expr> parts;
    for (NodeId part : node.operands) parts.push_back(Cast({x.builder(), part}, dtype));
    return Assemble(parts, *node.As<primitive::Concat>());
  }
  // Where a reshape needed a copy, that copy may as well be the narrow one.
  if (node.As<primitive::Reshape>() && ByteSize(dtype) < ByteSize(node.dtype)) {
    const Node copy = Expr(x.builder(), node.operands[0]).node();
    if (copy.op == Primitive(primitive::Map{ScalarOp::kCast})) {
      const Expr source(x.builder(), copy.operands[0]);
      if (source.dtype() == copy.dtype && source.shape() == copy.shape)
        return Reshape(Cast(source, dtype), node.shape);
    }
  }
  return x.Apply(primitive::Map{ScalarOp::kCast}, {}, dtype, node.shape);
}

Expr Copy(Expr x) { return x.Apply(primitive::Map{ScalarOp::kCast}, {}, x.dtype(), x.shape()); }

Expr Broadcast(Expr x, Shape shape) {
  if (x.shape() == shape) return x;
  return x.Apply(primitive::Map{ScalarOp::kCast}, {}, x.dtype(), std::move(shape));
}

Expr Reduce(ScalarOp op, Expr x) {
  if (x.width() == 1) return x;
  if (x.width() != 0) return x.Apply(primitive::Reduce{op}, {}, x.dtype(), x.WithWidth(1));
  const Expr identity = IsFloat(x.dtype()) ? x.Number(FloatIdentity(op))
                                           : x.Number(Dim(IntegerIdentity(op, x.dtype())));
  return Broadcast(identity, x.WithWidth(1));
}

Expr RunningSum(Expr x) {
  return x.width() == 1 ? x : x.Apply(primitive::Scan{}, {}, x.dtype(), x.shape());
}

Expr TopK(Expr x, const Dim& k, bool descending) {
  return x.Apply(primitive::TopK{descending}, {}, DType::kI32, x.WithWidth(k));
}

Expr Concat(const std::vector<Expr>& parts, int axis) {
  primitive::Concat layout{axis};
  Dim start = 0;
  for (Expr part : parts) {
    layout.parts.push_back({start, 1});
    start = start + part.shape()[axis];
  }
  return Assemble(parts, layout);
}

Expr Assemble(const std::vector<Expr>& parts, const primitive::Concat& layout) {
  // Bounds the stores of a kernel.
  constexpr size_t kMaxParts = 64;
  PrimitiveBuilder& builder = parts[0].builder();
  primitive::Concat flat{layout.axis};
  std::vector<NodeId> operands;
  std::vector<Shape> shapes;
  Dim size = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Node node = parts[i].node();
    const auto& [start, step] = layout.parts[i];
    size = size + node.shape[layout.axis];
    shapes.emplace_back(node.shape)[layout.axis] = 1;
    const auto* inner = node.As<primitive::Concat>();
    if (inner && inner->axis == layout.axis && inner->parts.size() < kMaxParts) {
      operands.insert(operands.end(), node.operands.begin(), node.operands.end());
      for (const primitive::Concat::Part& part : inner->parts) {
        flat.parts.push_back({start + part.start * step, part.step * step});
      }
    } else if (node.shape[layout.axis] != 0) {
      operands.push_back(parts[i].id());
      flat.parts.push_back(layout.parts[i]);
    }
  }
  if (operands.size() == 1) return {builder, operands[0]};
  Shape shape = BroadcastShape(shapes);
  shape[layout.axis] = size;
  // Sizes that are equal only by a guard must be one Dim, or 1 would be taken to broadcast.
  for (NodeId& operand : operands) {
    const Expr part(builder, operand);
    Shape own = shape;
    own[layout.axis] = part.shape()[layout.axis];
    operand = Broadcast(part, std::move(own)).id();
  }
  return {builder, builder.Add(std::move(flat), operands, parts[0].dtype(), std::move(shape))};
}

Expr Gather(Expr source, Expr ids, int axis) {
  Shape picked = source.shape();
  picked[axis] = 1;
  return source.Apply(primitive::Gather{axis}, {ids}, source.dtype(),
                      BroadcastShape({picked, ids.shape()}));
}

Expr Reshape(Expr x, Shape shape) {
  if (x.shape() == shape) return x;
  if (x.rank() == 0) return Broadcast(x, std::move(shape));
  return x.Apply(primitive::Reshape{}, {}, x.dtype(), std::move(shape));
}

Expr Transpose(Expr x, std::vector<int> axes) {
  if (std::ranges::is_sorted(axes)) return x;
  const Shape from = x.shape();
  Shape shape;
  for (int axis : axes) shape.push_back(from[axis]);
  return x.Apply(primitive::Transpose{std::move(axes)}, {}, x.dtype(), std::move(shape));
}

Expr SwapLastAxes(Expr x) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.end()[-2], axes.back());
  return Transpose(x, std::move(axes));
}

Expr Slice(Expr x, int axis, const Dim& start, const Dim& size, int64_t step) {
  Shape shape = x.shape();
  if (shape[axis] == size && start == 0 && step == 1) return x;
  shape[axis] = size;
  return x.Apply(primitive::Slice{axis, start, size == 1 ? 1 : step}, {}, x.dtype(),
                 std::move(shape));
}

Expr InGroups(Expr x, int64_t size) {
  Shape groups = x.WithWidth(*x.width().DivideExactly(size));
  groups.emplace_back(size);
  return Cast(Reshape(x, std::move(groups)), DType::kF32);
}

std::pair<Expr, Expr> Quantize(Expr x) {
  const Expr zero = x.Number(0.0);
  const Expr scale = Max(RowMax(Abs(x)), zero) / 127;
  const Expr scaled = x / Select(Equal(scale, zero), x.Number(1.0), scale);
  // A subnormal scale is coarse enough to send a code past -127.
  const Expr codes = Map(ScalarOp::kRound, {Max(scaled, x.Number(-127.0))});
  return {Cast(codes, DType::kI8), scale};
}

}  // namespace tilejit::ir
