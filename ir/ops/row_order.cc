#include "ir/ops/row_order.h"

#include <algorithm>

#include "ir/support/overloaded.h"
#include "ir/support/status.h"

namespace tilejit::ir {
namespace {

Expr OperandOf(Expr x, int index) { return {x.builder(), x.node().operands[index]}; }

std::optional<int64_t> WholeNumber(Expr x) {
  const Node node = x.node();
  const auto* constant = node.As<primitive::Constant>();
  const Dim* value = constant ? std::get_if<Dim>(&constant->value) : nullptr;
  return value ? value->constant() : std::nullopt;
}

// Whether a top-k chose the ids, so that none is -1.
bool IsChosen(Expr ids) {
  return ids.builder().graph().nodes[ids.builder().view(ids.id()).base].As<primitive::TopK>();
}

// One step by which ids are made from others, and which leaves their stable sort as it was.
struct OrderlyStep {
  Expr source;
  bool is_offset = false;  // That holds only if no slot is empty: -1 would go from last to first.
};

std::optional<OrderlyStep> LastOrderlyStep(Expr ids) {
  const Node node = ids.node();
  if (node.As<primitive::Reshape>()) return OrderlyStep{OperandOf(ids, 0)};
  const auto* map = node.As<primitive::Map>();
  for (int side = 0; map && side < std::ssize(node.operands); ++side) {
    const Expr source = OperandOf(ids, side);
    if (!IsSignedInteger(source.dtype()) || source.shape() != node.shape) continue;
    if (map->op == ScalarOp::kCast) return OrderlyStep{source};
    if (map->op != ScalarOp::kAdd && map->op != ScalarOp::kMul) break;
    const Expr other = OperandOf(ids, 1 - side);
    if (ElementCount(other.shape()) != 1) continue;
    const std::optional<int64_t> number = WholeNumber(other);
    if (map->op == ScalarOp::kMul && number > 0) return OrderlyStep{source};
    if (map->op == ScalarOp::kAdd && number.value_or(0) >= 0)
      return OrderlyStep{source, number != 0};
  }
  return std::nullopt;
}

// Returns the earliest ids that are sure to sort as `ids` do.
Expr SortKey(Expr ids) {
  std::optional<Expr> offset;
  while (const std::optional<OrderlyStep> step = LastOrderlyStep(ids)) {
    if (step->is_offset && !offset) offset = ids;
    ids = step->source;
  }
  return offset && !IsChosen(ids) ? *offset : ids;
}

// The axis of `from` that starts where `axis` of `to` does, in row-major order.
std::optional<int> AxisBeforeReshape(const Shape& from, const Shape& to, int axis) {
  const Dim outer = ElementCount(absl::MakeSpan(to).first(axis));
  Dim passed = 1;
  for (int source = 0; source < std::ssize(from); ++source) {
    if (passed == outer && from[source] != 1) return source;
    passed = passed * from[source];
  }
  return std::nullopt;
}

}  // namespace

RowOrder RowOrders::SortedBy(Expr ids, std::optional<Expr> map, Place place) {
  const Expr key = SortKey(ids);
  Sort sort{key.id(), map ? map->id() : -1, ++dispatches_, place};
  const auto known = std::ranges::find_if(
      sorts_, [&](const Sort& other) { return other.ids == sort.ids && other.map == sort.map; });
  if (known != sorts_.end()) return {.sort = static_cast<int>(known - sorts_.begin())};
  // Ids that the caller gives may ascend, and then the sort moves nothing.
  for (int axis = 0; IsChosen(key) && axis < key.rank(); ++axis) {
    sort.unsorted_axes.push_back(Of(key, axis).input_axis);
  }
  sorts_.push_back(std::move(sort));
  return {.sort = static_cast<int>(sorts_.size()) - 1};
}

RowOrder RowOrders::Of(Expr x, int axis) {
  InferNewNodes();
  return orders_[x.id()][axis];
}

RowOrder RowOrders::Align(RowOrder a, RowOrder b) {
  if (a.sort < b.sort) std::swap(a, b);
  if (a.sort < 0) {
    const auto [low, high] = std::minmax(a.input_axis, b.input_axis);
    return {.input_axis = low < 0 ? high : low};
  }
  if (b.sort >= 0 && b.sort != a.sort) {
    mismatch_.Update(BadInput("rows that ", Describe(b.sort), " sorted meet rows that ",
                              Describe(a.sort),
                              " sorted by other ids, so they belong to different "
                              "slots; dispatch both by the same ids, or combine each with its own "
                              "groups first"));
  } else if (b.input_axis >= 0 &&
             std::ranges::count(sorts_[a.sort].unsorted_axes, b.input_axis) > 0) {
    mismatch_.Update(BadInput("rows that ", Describe(a.sort),
                              " sorted by expert meet values in "
                              "the order of the tokens; dispatch those by the same ids, or apply "
                              "them in or after combine"));
  }
  return a;
}

void RowOrders::Align(Expr x, int axis, RowOrder order) {
  const RowOrder known = Of(x, axis);
  const Node node = x.node();
  // A tensor that is empty or filled with one number is shared between all orders.
  const bool is_fill =
      node.As<primitive::Map>() && node.operands.size() == 1 && OperandOf(x, 0).rank() == 0;
  if (!is_fill && node.shape[axis] != 1) orders_[x.id()][axis] = Align(known, order);
}

absl::Status RowOrders::Check() {
  if (!sorts_.empty()) InferNewNodes();
  return mismatch_;
}

void RowOrders::InferNewNodes() {
  const std::vector<Node>& nodes = builder_.graph().nodes;
  for (NodeId id = orders_.size(); id < std::ssize(nodes); ++id) {
    const Node& node = nodes[id];
    std::vector<RowOrder> axes(node.shape.size());
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      if (node.shape[axis] != 1) axes[axis] = Infer(id, axis);
    }
    // A matmul also pairs the positions that it sums over.
    if (node.As<primitive::Matmul>()) Align(At(node.operands[0], -1), At(node.operands[1], -1));
    orders_.push_back(std::move(axes));
  }
}

// A negative `axis` counts from the end, as broadcasting does.
RowOrder RowOrders::At(NodeId id, int axis) const {
  const std::vector<RowOrder>& axes = orders_[id];
  if (axis < 0) axis += std::ssize(axes);
  return axis < 0 ? RowOrder() : axes[axis];
}

RowOrder RowOrders::Infer(NodeId id, int axis) {
  const std::vector<Node>& nodes = builder_.graph().nodes;
  const Node& node = nodes[id];
  const int from_end = axis - static_cast<int>(node.shape.size());
  const auto first = [&](int its_axis) { return At(node.operands[0], its_axis); };
  const auto paired = [&] {
    RowOrder order;
    for (NodeId operand : node.operands) order = Align(order, At(operand, from_end));
    return order;
  };
  return Match(
      node.op, [&](const primitive::Input&) { return RowOrder{.input_axis = input_axes_++}; },
      [&](const primitive::Constant&) { return RowOrder(); },
      [&](const primitive::Iota&) { return RowOrder(); },
      [&](const primitive::Table&) { return RowOrder(); },
      [&](const primitive::Reshape&) {
        const auto source = AxisBeforeReshape(nodes[node.operands[0]].shape, node.shape, axis);
        return source ? first(*source) : RowOrder();
      },
      [&](const primitive::Transpose& op) { return first(op.axes[axis]); },
      [&](const primitive::Slice& op) {
        // Each part of an input may have an order of its own.
        const bool cuts_input = axis == op.axis && first(axis).sort < 0;
        return cuts_input ? RowOrder{.input_axis = input_axes_++} : first(axis);
      },
      [&](const primitive::Map&) { return paired(); },
      [&](const primitive::Reduce&) { return paired(); },
      [&](const primitive::Scan&) { return paired(); },
      [&](const primitive::Concat& op) { return axis == op.axis ? RowOrder() : paired(); },
      [&](const primitive::Gather& op) {
        return axis == op.axis ? At(node.operands[1], axis) : paired();
      },
      [&](const primitive::Matmul&) {
        if (from_end == -1) return At(node.operands[1], -2);
        return from_end == -2 ? first(-2) : Align(first(from_end), At(node.operands[1], from_end));
      },
      [&](const primitive::Scatter& op) {
        return axis == op.axis ? first(axis) : Align(first(axis), At(node.operands[2], axis));
      },
      [&](const primitive::Dequantize&) { return first(axis); },
      [&](const primitive::Stored&) { return first(axis); },
      [&](const primitive::TopK&) { return from_end == -1 ? RowOrder() : first(axis); },
      [&](const primitive::CheckIds&) { return paired(); },
      [&](const primitive::GroupBy&) { return RowOrder(); },
      [&](const primitive::SortResult&) { return RowOrder(); },
      [&](const primitive::Exchange& op) {
        return op.kind == ExchangeKind::kAllReduce ? paired() : RowOrder();
      });
}

std::string RowOrders::Describe(int sort) const {
  const Sort& by = sorts_[sort];
  return by.place.line > 0 ? absl::StrCat("the dispatch at ", by.place.line, ":", by.place.column)
                           : absl::StrCat("dispatch number ", by.dispatch);
}

}  // namespace tilejit::ir
