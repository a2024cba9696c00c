#pragma once

#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"

#include "ir/tile/tile_ir.h"

namespace tilejit::ir::tile {

// The part of an axis that a tile covers.
struct Piece {
  Index start = 0;
  Index size = 1;
  int64_t box = 1;
  bool operator==(const Piece&) const = default;
};

// How an axis is cut. A static extent below `step` gets a smaller box, rounded up to `granule`.
struct Tiling {
  int64_t step;
  int64_t granule = 1;
  int64_t least_step = 0;  // For Spread: see GridAxis::least_step.
};

inline TileType TileOver(DType dtype, const Piece& rows, const Piece& cols,
                         Space space = Space::kVec, Layout layout = Layout::kRowMajor) {
  return {dtype, rows.box, cols.box, rows.size, cols.size, space, layout};
}

// Writes a kernel's body, front to back. It folds and shares index arithmetic.
class KernelBuilder {
 public:
  using Values = std::vector<Value>;
  // Takes this trip's piece and carries, and returns the next carries.
  using LoopBody = absl::FunctionRef<Values(const Piece&, const Values&)>;

  Kernel& kernel() { return kernel_; }
  TileType type(Value tile) const { return kernel_.type(tile); }
  bool InScope(Value value) const { return in_scope_[static_cast<int>(value)]; }
  Kernel Finish() &&;

  Index Size(const Dim& size);
  Index Arith(ScalarOp op, std::vector<Index> operands);
  Index Add(Index a, Index b) { return Arith(ScalarOp::kAdd, {a, b}); }
  Index Mul(Index a, Index b) { return Arith(ScalarOp::kMul, {a, b}); }
  Index Less(Index a, Index b) { return Arith(ScalarOp::kLess, {a, b}); }
  void Advance(Address& address, Index position, Index stride) {
    address.offset = Add(address.offset, Mul(position, stride));
  }
  // The index as a value, which a carry needs.
  Value AsValue(Index index);
  Index Collapse(ScalarOp op, Value column);
  Index Read(int buffer, Index offset);
  void Write(int buffer, Index offset, Index value) { Append(op::Write{buffer, offset, value}); }

  // This task's piece of a new grid axis. An extent that fits one piece adds no axis.
  Piece Spread(const Dim& extent, Tiling tiling);
  // This task's number on a new grid axis with groups.
  Index SpreadGroups(GridAxis axis);
  Values For(Index begin, Index end, int64_t step, const Values& inits, LoopBody body);
  // A loop over [0, extent); or, if that fits one piece, the body alone.
  Values Sweep(const Dim& extent, Tiling tiling, const Values& inits, LoopBody body);
  void ForEach(Index begin, Index end, absl::FunctionRef<void(Index)> body);
  void If(Index condition, absl::FunctionRef<void()> body);

  // Appends an op that defines one tile: `Make<op::Move>(type, source)`.
  template <typename Kind, typename... Fields>
  Value Make(const TileType& type, Fields... fields) {
    const Value result = NewValue(type);
    Append(Kind{result, std::move(fields)...});
    return result;
  }
  Value Load(const TileType& type, op::Load load) {
    load.result = NewValue(type);
    Append(load);
    return load.result;
  }
  void Store(const Address& to, Value tile, std::optional<Index> adds = std::nullopt) {
    Append(op::Store{to, tile, adds});
  }
  void StoreQuantized(const Address& to, Value tile, const Quantizing& how) {
    Append(op::Store{to, tile, std::nullopt, how});
  }
  // The box and extents that all of `tiles` broadcast to.
  TileType Covering(const Values& tiles, DType dtype) const;
  // The tile with the box and extents of `shape`.
  Value Broadcast(Value tile, TileType shape);
  // Broadcasts the operands. The result is bool, or has the last operand's type.
  Value Map(ScalarOp op, Values operands);
  Value Cast(Value tile, DType dtype, ScalarOp op = ScalarOp::kCast);
  // A tile of the shape and type of `like`.
  Value Splat(Value like, std::variant<Index, float> value) {
    return Make<op::Splat>(type(like), value);
  }

 private:
  Value NewValue(std::optional<TileType> type = std::nullopt);
  template <typename Kind>
  void Append(Kind kind) {
    region_.push_back({std::move(kind)});
  }
  Region Nested(absl::FunctionRef<void()> body);
  Index SymbolValue(int index);

  Kernel kernel_;
  Region region_;  // The innermost one that is open.
  std::vector<bool> in_scope_;
  std::vector<op::Arith> arithmetic_;
  std::vector<op::Symbol> symbols_;
};

}  // namespace tilejit::ir::tile
