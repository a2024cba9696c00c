#include "ir/lower/evaluator.h"

#include <algorithm>
#include <bit>

namespace tilejit::ir {

using tile::Piece;
using tile::Value;

Value ReductionIdentity(tile::KernelBuilder& out, ScalarOp op, const tile::TileType& type) {
  if (IsFloat(type.dtype)) return out.Make<tile::op::Splat>(type, FloatIdentity(op));
  return out.Make<tile::op::Splat>(type, tile::Index(IntegerIdentity(op, type.dtype)));
}

Evaluator::Evaluator(LaunchBuilder& out, const FusionGroup& group, const Domain& domain)
    : out_(out), context_(out.context()), group_(group), domain_(domain) {
  for (const Domain::Axis& axis : domain.outer)
    outer_.push_back(out.Spread(axis.extent, {axis.step}).start);
}

void Evaluator::MoveToRow(tile::Index row) {
  rows_ = {row};
  std::erase_if(tiles_,
                [&](const auto& known) { return RowWidth(context_.node(known.first)) != 1; });
}

void Evaluator::SetRowsInRuns(const Piece& rows, int64_t run) {
  rows_ = {rows.start, out_.Mul(rows.size, run), rows.box * run};
  run_ = run;
  tiles_.clear();
}

tile::Address Evaluator::Locate(const Placement& placement, const Piece& cols,
                                tile::Access access) {
  const auto stride = [&](const Domain::Axis& axis) {
    return axis.source < 0 ? 0 : out_.Size(placement.strides[axis.source]);
  };
  tile::Address address{out_.Bind(placement.buffer, access), out_.Size(placement.offset),
                        stride(domain_.rows), stride(domain_.cols)};
  for (size_t i = 0; i < outer_.size(); ++i) {
    out_.Advance(address, outer_[i], stride(domain_.outer[i]));
  }
  out_.Advance(address, rows_.start, address.row_stride);
  out_.Advance(address, cols.start, address.col_stride);
  if (out_.kernel().buffers[address.buffer].sliced) address.slice = outer_[0];
  if (run_ > 1) {
    const Dim& within = placement.strides[domain_.outer.back().source];
    if (rows_.box > run_ && placement.strides[domain_.rows.source] != within * run_) {
      address.runs = {run_, address.row_stride};
    }
    address.row_stride = out_.Size(within);
  }
  return address;
}

tile::Address Evaluator::LocateMatrix(NodeId weight) {
  const Placement from = context_.Stored(weight);
  tile::Address address{out_.Bind(from.buffer, tile::Access::kIn), out_.Size(from.offset),
                        out_.Size(from.strides.back()), out_.Size(from.strides.end()[-2])};
  const Shape& shape = context_.node(weight).shape;
  for (size_t i = 0; i < outer_.size(); ++i) {
    const int back = std::ssize(group_.shape) - domain_.outer[i].source;
    if (back <= 2 || back > std::ssize(shape) || shape.end()[-back] == 1) continue;
    const std::optional<int64_t> batches = domain_.outer[i].extent.constant();
    const std::optional<int64_t> matrices = shape.end()[-back].constant();
    const int64_t share = batches && matrices ? *batches / *matrices : 1;
    out_.Advance(address, out_.Arith(ScalarOp::kDiv, {outer_[i], share}),
                 out_.Size(from.strides.end()[-back]));
  }
  return address;
}

Value Evaluator::Load(const Placement& from, DType dtype, const Piece& cols,
                      std::optional<Value> ids, const Dim& id_stride,
                      std::optional<tile::Index> id_limit) {
  const tile::Address address = Locate(from, cols, tile::Access::kIn);
  const bool has_rows =
      address.row_stride != 0 || address.runs || (ids && out_.type(*ids).rows > 1);
  const bool has_cols = address.col_stride != 0 || (ids && out_.type(*ids).cols > 1);
  return out_.Load(
      TileOver(dtype, has_rows ? rows_ : Piece{}, has_cols ? cols : Piece{}),
      {.from = address, .ids = ids, .id_stride = out_.Size(id_stride), .id_limit = id_limit});
}

Value Evaluator::Fill(const Node& constant, tile::TileType type) {
  type.dtype = constant.dtype;
  const auto& value = constant.As<primitive::Constant>()->value;
  if (const auto* real = std::get_if<double>(&value)) {
    return out_.Make<tile::op::Splat>(type, static_cast<float>(*real));
  }
  const tile::Index whole = out_.Size(std::get<Dim>(value));
  return out_.Make<tile::op::Splat>(type, whole);
}

Value Evaluator::ComputeMap(const Node& node, const Piece& cols) {
  const auto is_constant = [&](NodeId id) { return context_.node(id).As<primitive::Constant>(); };
  std::vector<Value> varying;
  for (NodeId operand : node.operands) {
    if (!is_constant(operand)) varying.push_back(Evaluate(operand, cols));
  }
  // A constant is made at the size that it is needed in.
  const tile::TileType shape = out_.Covering(varying, node.dtype);
  std::vector<Value> operands;
  auto next = varying.begin();
  for (NodeId operand : node.operands) {
    operands.push_back(is_constant(operand) ? Fill(context_.node(operand), shape) : *next++);
  }
  const ScalarOp op = node.As<primitive::Map>()->op;
  if (Info(op).kind == ScalarKind::kConversion) return out_.Cast(operands[0], node.dtype, op);
  return out_.Map(op, std::move(operands));
}

Value Evaluator::Compute(const Node& node, const Piece& cols) {
  if (node.As<primitive::Constant>()) return Fill(node, TileOver(node.dtype, Piece{}, Piece{}));
  if (node.As<primitive::Iota>()) {
    return out_.Make<tile::op::Iota>(TileOver(node.dtype, Piece{}, cols), cols.start);
  }
  if (const auto* table = node.As<primitive::Table>()) {
    std::vector<int32_t> bits(std::bit_ceil(table->values.size()));
    std::ranges::transform(table->values, bits.begin(), std::bit_cast<int32_t, float>);
    const tile::TileType type = TileOver(DType::kI32, Piece{}, cols);
    const Value positions = out_.Make<tile::op::Iota>(type, cols.start);
    return out_.Cast(out_.Make<tile::op::Lookup>(type, positions, std::move(bits)), node.dtype,
                     ScalarOp::kBitcast);
  }
  if (const auto* gather = node.As<primitive::Gather>()) {
    const Value ids = Evaluate(node.operands[1], cols);
    const int64_t choices =
        context_.node(node.operands[0]).shape[gather->axis].constant().value_or(0);
    const auto limit = choices > 0 ? std::optional<tile::Index>(choices) : std::nullopt;
    return Load(GatherSource(context_, node, group_.shape.size()), node.dtype, cols, ids,
                context_.views()[node.operands[0]].strides[gather->axis], limit);
  }
  return ComputeMap(node, cols);
}

Value Evaluator::Evaluate(NodeId id, const Piece& wanted) {
  const Node& node = context_.node(id);
  // A column is the same for any columns that it is broadcast over.
  const bool is_column =
      node.shape.empty() ||
      (node.shape.back() == 1 && domain_.cols.source == std::ssize(group_.shape) - 1);
  const Piece cols = is_column ? Piece{} : wanted;
  if (const auto known = tiles_.find(id); known != tiles_.end()) {
    const auto& [known_cols, tile] = known->second;
    if (out_.InScope(tile) && (is_column || known_cols == cols)) return tile;
  }
  const Value tile =
      group_.Computes(id)
          ? Compute(node, cols)
          : Load(Aligned(context_.Stored(id), node.shape, group_.shape.size()), node.dtype, cols);
  Define(id, cols, tile);
  return tile;
}

Value Evaluator::EvaluateFull(NodeId id, const Piece& cols) {
  return out_.Broadcast(Evaluate(id, cols), TileOver(context_.node(id).dtype, rows_, cols));
}

void Evaluator::Store(const FusionGroup::Store& store, const Piece& cols) {
  Store(store, cols, EvaluateFull(store.node, cols));
}

void Evaluator::Store(const FusionGroup::Store& store, const Piece& cols, Value tile,
                      std::optional<tile::Index> adds) {
  const Placement to =
      Aligned(context_.Destination(store), context_.node(store.node).shape, group_.shape.size());
  const tile::Address address = Locate(to, cols, tile::Access::kOut);
  out_.Store(address, out_.Cast(tile, out_.kernel().buffers[address.buffer].dtype), adds);
}

}  // namespace tilejit::ir
