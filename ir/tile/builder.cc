#include "ir/tile/builder.h"

#include <algorithm>

namespace tilejit::ir::tile {
namespace {

std::optional<Index> Fold(ScalarOp op, const std::vector<Index>& operands) {
  if (op != ScalarOp::kAdd && op != ScalarOp::kMul && op != ScalarOp::kDiv) return std::nullopt;
  const Index a = operands[0];
  const Index b = operands[1];
  const Index neutral = op == ScalarOp::kAdd ? 0 : 1;
  if (b == neutral) return a;
  if (op == ScalarOp::kDiv) return std::nullopt;
  if (a == neutral) return b;
  if (op == ScalarOp::kMul && (a == 0 || b == 0)) return 0;
  if (!a.constant() || !b.constant()) return std::nullopt;
  return (op == ScalarOp::kAdd ? SaturatingAdd : SaturatingMultiply)(*a.constant(), *b.constant());
}

// The only piece, if the extent is static and needs no more.
std::optional<Piece> WholeExtent(const Dim& extent, Tiling tiling) {
  const std::optional<int64_t> size = extent.constant();
  if (!size || *size < 1 || *size > tiling.step) return std::nullopt;
  return Piece{0, *size, std::min(tiling.step, RoundUp(*size, tiling.granule))};
}

// Where the step divides the extent, every piece is full.
Piece Sharpened(Piece piece, const Dim& extent) {
  if (extent.KnownMultiple() % piece.box == 0) piece.size = piece.box;
  return piece;
}

}  // namespace

Kernel KernelBuilder::Finish() && {
  kernel_.body = std::move(region_);
  return std::move(kernel_);
}

Value KernelBuilder::NewValue(std::optional<TileType> type) {
  kernel_.values.push_back(type);
  in_scope_.push_back(true);
  return static_cast<Value>(in_scope_.size() - 1);
}

Region KernelBuilder::Nested(absl::FunctionRef<void()> body) {
  const size_t first_inner = in_scope_.size();
  Region outer = std::exchange(region_, {});
  body();
  std::fill(in_scope_.begin() + first_inner, in_scope_.end(), false);
  return std::exchange(region_, std::move(outer));
}

Index KernelBuilder::SymbolValue(int index) {
  for (const op::Symbol& known : symbols_) {
    if (known.index == index && InScope(known.result)) return known.result;
  }
  Append(symbols_.emplace_back(op::Symbol{NewValue(), index}));
  return symbols_.back().result;
}

Index KernelBuilder::Size(const Dim& size) {
  Index sum = 0;
  for (const Dim::Term& term : size.terms()) {
    Index product = term.coefficient;
    for (int symbol : term.symbols) product = Mul(SymbolValue(symbol), product);
    sum = Add(sum, product);
  }
  return sum;
}

Index KernelBuilder::Arith(ScalarOp op, std::vector<Index> operands) {
  if (const std::optional<Index> folded = Fold(op, operands)) return *folded;
  for (const op::Arith& known : arithmetic_) {
    if (known.op == op && known.operands == operands && InScope(known.result)) return known.result;
  }
  Append(arithmetic_.emplace_back(op::Arith{NewValue(), op, std::move(operands)}));
  return arithmetic_.back().result;
}

Value KernelBuilder::AsValue(Index index) {
  return *(index.value() ? index : Arith(ScalarOp::kCast, {index})).value();
}

Index KernelBuilder::Collapse(ScalarOp op, Value column) {
  const Value result = NewValue();
  Append(op::Collapse{result, op, column});
  return result;
}

Index KernelBuilder::Read(int buffer, Index offset) {
  const Value result = NewValue();
  Append(op::Read{result, buffer, offset});
  return result;
}

Piece KernelBuilder::Spread(const Dim& extent, Tiling tiling) {
  const std::optional<Piece> whole = WholeExtent(extent, tiling);
  const int64_t step = whole ? whole->box : tiling.step;
  const int64_t least_step = tiling.least_step < step ? tiling.least_step : 0;
  if (whole && least_step == 0) return *whole;
  const op::Block block{NewValue(), NewValue(), static_cast<int>(kernel_.grid.size())};
  kernel_.grid.push_back({.extent = extent, .step = step, .least_step = least_step});
  Append(block);
  const Piece piece{block.start, block.size, step};
  return least_step == 0 ? Sharpened(piece, extent) : piece;
}

Index KernelBuilder::SpreadGroups(GridAxis axis) {
  const op::Block block{NewValue(), NewValue(), static_cast<int>(kernel_.grid.size())};
  kernel_.grid.push_back(std::move(axis));
  Append(block);
  return block.start;
}

KernelBuilder::Values KernelBuilder::For(Index begin, Index end, int64_t step, const Values& inits,
                                         LoopBody body) {
  op::For loop{{}, {}, begin, end, step};
  const auto like = [this](Value value) {
    return NewValue(kernel_.values[static_cast<int>(value)]);
  };
  Values inside;
  Values next;
  loop.body = Nested([&] {
    loop.start = NewValue();
    loop.size = NewValue();
    for (Value init : inits) inside.push_back(like(init));
    next = body({loop.start, loop.size, step}, inside);
  });
  Values results;
  for (size_t i = 0; i < inits.size(); ++i) {
    loop.carries.push_back({inits[i], inside[i], next[i], results.emplace_back(like(inits[i]))});
  }
  Append(std::move(loop));
  return results;
}

KernelBuilder::Values KernelBuilder::Sweep(const Dim& extent, Tiling tiling, const Values& inits,
                                           LoopBody body) {
  if (const std::optional<Piece> whole = WholeExtent(extent, tiling)) return body(*whole, inits);
  return For(0, Size(extent), tiling.step, inits, [&](const Piece& piece, const Values& carries) {
    return body(Sharpened(piece, extent), carries);
  });
}

void KernelBuilder::ForEach(Index begin, Index end, absl::FunctionRef<void(Index)> body) {
  For(begin, end, 1, {}, [&](const Piece& piece, const Values&) {
    body(piece.start);
    return Values{};
  });
}

void KernelBuilder::If(Index condition, absl::FunctionRef<void()> body) {
  Append(op::If{condition, Nested(body)});
}

TileType KernelBuilder::Covering(const Values& tiles, DType dtype) const {
  TileType cover = TileOver(dtype, {}, {});
  for (Value tile : tiles) {
    const TileType& part = kernel_.type(tile);
    if (part.rows > 1)
      std::tie(cover.rows, cover.valid_rows) = std::tie(part.rows, part.valid_rows);
    if (part.cols > 1)
      std::tie(cover.cols, cover.valid_cols) = std::tie(part.cols, part.valid_cols);
  }
  return cover;
}

Value KernelBuilder::Broadcast(Value tile, TileType shape) {
  shape.dtype = type(tile).dtype;
  return shape == type(tile) ? tile : Make<op::Broadcast>(shape, tile);
}

Value KernelBuilder::Map(ScalarOp op, Values operands) {
  const bool compares = Info(op).kind == ScalarKind::kComparison;
  const TileType result = Covering(operands, compares ? DType::kBool : type(operands.back()).dtype);
  for (Value& operand : operands) operand = Broadcast(operand, result);
  return Make<op::Map>(result, op, std::move(operands));
}

Value KernelBuilder::Cast(Value tile, DType dtype, ScalarOp op) {
  if (type(tile).dtype == dtype) return tile;
  return Make<op::Map>(Covering({tile}, dtype), op, Values{tile});
}

}  // namespace tilejit::ir::tile
