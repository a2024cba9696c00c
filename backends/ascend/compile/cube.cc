#include "backends/ascend/compile/cube.h"

#include "backends/ascend/program/chip.h"
#include "ir/status.h"

namespace tilejit::ascend::compile {
namespace {

namespace op = ir::tile::op;
using Reader = ir::tile::Pitches::Reader;

Space SpaceOf(ir::tile::Space space) {
  constexpr Space kSpaces[] = {Space::kUb, Space::kL1, Space::kLeft, Space::kRight, Space::kAcc};
  return kSpaces[static_cast<int>(space)];
}

}  // namespace

TileId Cube::Declare(ir::tile::Value value, bool compact) {
  const ir::tile::TileType& type = scope_.kernel().type(value);
  const Space space = SpaceOf(type.space);
  const Extent extent = scope_.ExtentOf(value);
  return out_.Declare({std::string(Name(space)), space, TypeOf(type.dtype), extent.rows,
                       extent.cols, RequiredLayout(out_.chip(), space).value_or(Layout::kNZ),
                       extent.valid_rows, extent.valid_cols, compact});
}

bool Cube::IsCompact(ir::tile::Value accumulator, Reader reader) {
  const absl::StatusOr<bool> compact = pitches_.IsCompact(accumulator, reader);
  scope_.Fail(compact.status());
  return compact.value_or(false);
}

void Cube::Load(const op::Load& load) {
  const ir::tile::TileType& type = scope_.kernel().type(load.result);
  if (ir::IsCoded(type.dtype)) {
    return scope_.Fail(
        Refused("the cube cannot read ", ir::Name(type.dtype), "; load bf16, f16 or i8 instead"));
  }
  if (load.ids || type.space != ir::tile::Space::kMat) {
    return scope_.Fail(
        Refused("the cube loads only to L1, and not through ids; gather the rows in ",
                "an earlier kernel, and stage them in the mat space"));
  }
  const absl::StatusOr<TileId> tile = LoadOperand(
      out_, scope_.NameOf(load), scope_.WindowOf(load.from), scope_.ExtentOf(load.result),
      type.layout == ir::tile::Layout::kZn ? Layout::kZN : Layout::kNZ);
  if (!tile.ok()) return scope_.Fail(tile.status());
  held_[load.result] = {*tile};
}

void Cube::Move(const op::Move& move) {
  const TileId source = held_[move.tile].tile;
  const Tile from = out_[source];
  const ir::tile::Space to = scope_.kernel().type(move.result).space;
  if (from.space != Space::kL1 || (to != ir::tile::Space::kLeft && to != ir::tile::Space::kRight)) {
    return scope_.Fail(Refused("on the cube, only moves from the mat space to an operand are ",
                               "lowered; store the tile and load it again"));
  }
  if (to == ir::tile::Space::kLeft && from.layout != Layout::kNZ) {
    return scope_.Fail(Refused("the cube cannot load a left operand whose rows are not dense; ",
                               "pass a contiguous tensor"));
  }
  // The cube has no strides: it takes each operand to be packed for its valid shape.
  const TileId tile =
      Declare(move.result, from.valid_rows != from.rows || from.valid_cols != from.cols);
  out_.Emit(Op::kMove, {tile, source});
  held_[move.result] = {tile};
}

void Cube::Zero(ir::tile::Value accumulator) {
  held_[accumulator] = {Declare(accumulator, IsCompact(accumulator, Reader::kStore)), 1};
}

void Cube::Multiply(const op::Mma& mma) {
  const auto& [sum, untouched] = held_[mma.acc];
  const TileId left = held_[mma.left].tile, right = held_[mma.right].tile;
  if (out_[left].type != out_[right].type) {
    return scope_.Fail(Refused("the cube cannot multiply ", Name(out_[left].type), " by ",
                               Name(out_[right].type), "; cast both to one type"));
  }
  IsCompact(mma.acc, Reader::kAccumulate);
  out_.Branch(
      untouched, [&] { out_.Emit(Op::kMatmul, {sum, left, right}); },
      [&] { out_.Emit(Op::kMatmulAcc, {sum, sum, left, right}); });
  held_[mma.result] = {sum};
}

void Cube::Narrow(const op::Narrow& narrow) {
  if (scope_.kernel().type(narrow.tile).space != ir::tile::Space::kAcc) {
    return scope_.Fail(Refused("an operand is packed for its valid shape; load it narrow instead"));
  }
  const Extent extent = scope_.ExtentOf(narrow.result);
  const bool compact = IsCompact(narrow.result, Reader::kStore);
  const TileId view = out_.View(held_[narrow.tile].tile, 0, [&](Tile& tile) {
    tile.valid_rows = extent.valid_rows;
    tile.valid_cols = extent.valid_cols;
    tile.compact = compact;
  });
  held_[narrow.result] = {view, held_[narrow.tile].untouched};
}

void Cube::Store(const op::Store& store) {
  if (held_[store.tile].untouched != 0) {
    return scope_.Fail(Refused("the cube cannot clear an accumulator; store a vec tile of zeros"));
  }
  scope_.Fail(StoreAccumulator(out_, scope_.WindowOf(store.to), held_[store.tile].tile));
}

void Cube::BeginTrip(const op::Carry& carry, const Expr& start, const Expr& begin) {
  const auto& [tile, untouched] = held_[carry.init];
  held_[carry.inside] = {tile, Both(untouched, Expr::Binary(Expr::kEqual, start, begin))};
}

void Cube::EndLoop(const op::Carry& carry, bool makes_a_trip) {
  const Held& next = held_[carry.next];
  if (next.tile != held_[carry.init].tile || next.untouched != 0) {
    scope_.Fail(Refused("on the cube a loop can only carry an accumulator that each trip adds to"));
  }
  if (!makes_a_trip && held_[carry.init].untouched != 0) {
    scope_.Fail(Refused("the cube cannot clear an accumulator, and this loop may make no trip; ",
                        "raise its end with max"));
  }
  held_[carry.result] = next;
}

}  // namespace tilejit::ascend::compile
