#include "backends/ascend/compile/cube.h"

#include <algorithm>
#include <bit>

#include "backends/ascend/compile/epilogue.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"
#include "ir/formats/weight_format.h"
#include "ir/support/status.h"

namespace tilejit::ascend::compile {
namespace {

namespace op = ir::tile::op;
using Reader = ir::tile::Pitches::Reader;

constexpr int64_t kScalesInUnit = ir::kMxDepth / ir::kActivationGroup;

// Of integers, whose sums are exact, a slice is as deep as half of each L0 buffer allows.
int64_t SliceDepth(Chip chip, const Tile& left, const Tile& right) {
  const int64_t room = SizeOf(chip, Space::kLeft).usable / 2 / std::max(left.rows, right.cols);
  const int64_t deepest = std::max<int64_t>(std::bit_floor<uint64_t>(room), kSliceBytes);
  return (IsFloat(left.type) ? kSliceBytes : deepest) / ByteSize(left.type);
}

}  // namespace

TileId Cube::Declare(Space space, Type type, const Extent& extent, bool compact) {
  return out_.Declare({std::string(Name(space)), space, type, extent.rows, extent.cols,
                       *RequiredLayout(out_.chip(), space), extent.valid_rows, extent.valid_cols,
                       compact});
}

bool Cube::IsCompact(ir::tile::Value accumulator, Reader reader) {
  const absl::StatusOr<bool> compact = pitches_.IsCompact(accumulator, reader);
  scope_.Fail(compact.status());
  return compact.value_or(false);
}

// A panel of blocks that are as deep as a fractal is a ZN matrix. Panels that are as wide as one,
// and have no depth, are an NZ matrix together.
void Cube::LoadPacked(const op::Load& load) {
  const Window from = scope_.WindowOf(load.from, load.result);
  const Extent extent = scope_.ExtentOf(load.result);
  const int64_t block = kBlockBytes / ByteSize(from.type);
  const Expr depth = scope_[load.packed->rows], width = scope_[load.packed->cols];
  const bool in_strips = depth == 1 && width == block;
  if (in_strips ? from.col_stride.constant().value_or(1) % kFractal != 0
                : depth != block || width != extent.cols) {
    return scope_.Fail(Refused("the cube loads whole fractals of ", kFractal, " by ", kBlockBytes,
                               " bytes; pack the weight so, or not at all"));
  }
  GlobalView view = from.From(0, 0);
  view.stride = in_strips ? from.col_stride : from.row_stride;
  view.layout = in_strips ? Layout::kNZ : Layout::kZN;
  const TileId tile =
      out_.Declare({scope_.NameOf(load), Space::kL1, from.type, extent.rows, extent.cols,
                    view.layout, extent.valid_rows, extent.valid_cols});
  out_.Emit(Op::kLoad, {tile, view});
  held_[load.result] = {tile};
}

// Extents along K are written as multiples of kMxDepth, so that the checker sees them to be so.
void Cube::LoadScaled(const op::Load& load) {
  const ir::tile::TileType& type = scope_.kernel().type(load.result);
  const bool left = type.layout == ir::tile::Layout::kNz;
  const Extent whole = scope_.ExtentOf(load.result);
  const Expr units = Max((left ? whole.valid_cols : whole.valid_rows) / ir::kMxDepth, 1);
  const auto with_unit = [&](int64_t unit) {
    Extent extent = whole;
    int64_t& box = left ? extent.cols : extent.rows;
    box = box / ir::kMxDepth * unit;
    (left ? extent.valid_cols : extent.valid_rows) = units * unit;
    return extent;
  };

  Window from = scope_.WindowOf(load.from, load.result);
  from.type = TypeOf(type.dtype);
  const absl::StatusOr<TileId> codes =
      LoadOperand(out_, scope_.NameOf(load), from, with_unit(ir::kMxDepth / ValuesIn(from.type)),
                  left ? Layout::kNZ : Layout::kZN);
  if (!codes.ok()) return scope_.Fail(codes.status());

  const ir::tile::BlockScales& given = *load.scales;
  const Window scales = scope_.WindowOf(given.from, load.result);
  GlobalView view = scales.From(scope_[given.first_row] / scope_[given.rows],
                                scope_[given.first_col] / scope_[given.cols]);
  view.type = Type::kE8M0;
  view.stride = left ? scales.row_stride : scales.col_stride;
  view.layout = left ? Layout::kND : Layout::kDN;
  const Extent extent = with_unit(kScalesInUnit);
  const TileId tile =
      out_.Declare({"scales", Space::kL1, view.type, extent.rows, extent.cols,
                    left ? Layout::kZZ : Layout::kNN, extent.valid_rows, extent.valid_cols});
  out_.Emit(Op::kLoad, {tile, view});
  held_[load.result] = {.tile = *codes, .scales = tile};
}

void Cube::Load(const op::Load& load) {
  const ir::tile::TileType& type = scope_.kernel().type(load.result);
  if (ir::IsQuantized(type.dtype)) {
    if (type.space == ir::tile::Space::kMat) return LoadScaled(load);
    return scope_.Fail(
        Refused("the cube cannot read ", ir::Name(type.dtype), "; load bf16, f16 or i8 instead"));
  }
  if (load.ids || type.space != ir::tile::Space::kMat) {
    return scope_.Fail(
        Refused("the cube loads only to L1, and not through ids; gather the rows in ",
                "an earlier kernel, and stage them in the mat space"));
  }
  if (load.packed) return LoadPacked(load);
  const absl::StatusOr<TileId> tile =
      LoadOperand(out_, scope_.NameOf(load), scope_.WindowOf(load.from, load.result),
                  scope_.ExtentOf(load.result),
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
  if (held_[move.tile].scales && to == ir::tile::Space::kRight && from.layout != Layout::kZN) {
    return scope_.Fail(Refused("the scales of this tile are a left operand's; stage it as zn"));
  }
  Held& moved = held_[move.result] = held_[move.tile];
  moved.first_col = moved.first_col + scope_[move.first_col.value_or(0)];
}

TileId Cube::Fetch(Space space, const Held& staged, const Expr& start, int64_t box,
                   const Expr& depth) {
  const Tile from = out_[staged.tile];
  const bool left = space == Space::kLeft || space == Space::kLeftScale;
  const Extent extent = left ? Extent{from.rows, box, from.valid_rows, depth}
                             : Extent{box, from.cols, depth, from.valid_cols};
  // The cube has no strides: it takes each operand to be packed for its valid shape.
  const bool compact = extent.valid_rows != extent.rows || extent.valid_cols != extent.cols;
  const TileId tile = Declare(space, from.type, extent, compact);
  if (extent.rows == from.rows && extent.cols == from.cols &&
      Allows(out_.chip(), Op::kMove, from.type)) {
    out_.Emit(Op::kMove, {tile, staged.tile});
  } else {
    out_.Emit(Op::kExtract,
              {tile, staged.tile, left ? 0 : start, left ? staged.first_col + start : 0});
  }
  return tile;
}

void Cube::Zero(ir::tile::Value accumulator) {
  const Type type = TypeOf(scope_.kernel().type(accumulator).dtype);
  const bool compact = IsCompact(accumulator, Reader::kStore);
  held_[accumulator] = {Declare(Space::kAcc, type, scope_.ExtentOf(accumulator), compact), 1};
}

void Cube::Multiply(const op::Mma& mma) {
  const Held sum = held_[mma.acc];
  const TileId left = held_[mma.left].tile, right = held_[mma.right].tile;
  if (out_[left].type != out_[right].type) {
    return scope_.Fail(Refused("the cube cannot multiply ", Name(out_[left].type), " by ",
                               Name(out_[right].type), "; cast both to one type"));
  }
  IsCompact(mma.acc, Reader::kAccumulate);
  // Depths count in units of so many elements.
  const bool scaled = held_[mma.right].scales.has_value();
  const int64_t unit = scaled ? ir::kMxDepth / ValuesIn(out_[right].type) : 1;
  const int64_t all = out_[right].rows / unit;
  const Expr valid = out_[right].valid_rows / unit;
  const int64_t step = std::min(SliceDepth(out_.chip(), out_[left], out_[right]) / unit, all);
  const auto add_slice = [&](const Expr& slice, int64_t box) {
    const Expr start = slice * step;
    // The lower bound changes nothing, but it can be proved.
    const Expr depth = box == all     ? valid
                       : valid == all ? box
                                      : out_.Bind("depth", Min(Max(valid - start, 1), box));
    std::vector<Operand> operands = {sum.tile};
    const auto fetch = [&](Space space, const Held& staged, int64_t size) {
      operands.emplace_back(Fetch(space, staged, start * size, box * size, depth * size));
    };
    fetch(Space::kLeft, held_[mma.left], unit);
    if (scaled) fetch(Space::kLeftScale, {*held_[mma.left].scales}, kScalesInUnit);
    fetch(Space::kRight, held_[mma.right], unit);
    if (scaled) fetch(Space::kRightScale, {*held_[mma.right].scales}, kScalesInUnit);
    out_.Branch(
        Both(sum.untouched, Expr::Binary(Expr::kEqual, slice, 0)),
        [&] { out_.Emit(scaled ? Op::kMatmulMx : Op::kMatmul, operands); },
        [&] {
          std::vector<Operand> with_addend = operands;
          with_addend.insert(with_addend.begin(), sum.tile);
          out_.Emit(scaled ? Op::kMatmulMxAcc : Op::kMatmulAcc, std::move(with_addend));
        });
  };
  const int64_t whole = all / step;
  out_.Repeat("slice", whole == 1 ? 1 : Min(CeilDiv(valid, step), whole),
              [&](const Expr& slice) { add_slice(slice, step); });
  if (all % step != 0) {
    out_.Branch(Less(whole * step, valid), [&] { add_slice(whole, all % step); });
  }
  held_[mma.result] = {sum.tile};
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

bool Cube::RequireSum(ir::tile::Value accumulator) {
  if (held_[accumulator].untouched == 0) return true;
  scope_.Fail(Refused("the cube cannot clear an accumulator; store a vec tile of zeros"));
  return false;
}

void Cube::Store(const op::Store& store) {
  if (!RequireSum(store.tile)) return;
  const Window to = scope_.WindowOf(store.to, store.tile);
  const auto emit = [&](Op op) {
    scope_.Fail(StoreAccumulator(out_, op, to, held_[store.tile].tile));
  };
  // A sum must not overtake the one that it is added to.
  if (store.adds) out_.Append(Barrier{Pipe::kFix});
  out_.Branch(
      scope_[store.adds.value_or(0)], [&] { emit(Op::kStoreAdd); }, [&] { emit(Op::kStore); });
}

void Cube::Push(ir::tile::Value accumulator) {
  if (!RequireSum(accumulator)) return;
  const Extent pushed = PushedExtent(scope_.ExtentOf(accumulator));
  out_.Emit(Op::kPush, {out_.View(held_[accumulator].tile, 0, [&](Tile& view) {
              view.rows = pushed.rows;
              view.valid_cols = pushed.valid_cols;
            })});
}

void Cube::BeginTrip(const op::Carry& carry, const Expr& start, const Expr& begin) {
  const Held& first = held_[carry.init];
  held_[carry.inside] = {first.tile,
                         Both(first.untouched, Expr::Binary(Expr::kEqual, start, begin))};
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
