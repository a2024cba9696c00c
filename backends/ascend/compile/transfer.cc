#include "backends/ascend/compile/transfer.h"

#include <bit>
#include <string>

#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"
#include "ir/support/status.h"

namespace tilejit::ascend::compile {
namespace {

bool HasDenseRows(const Window& window, const Extent& extent) {
  return window.col_stride == 1 || extent.valid_cols == 1;
}

// Its columns are lines. Those of one row take a whole block of UB for each element, which a short
// row does not repay and a long one has no room for.
bool IsWorthTransposing(const Window& window, const Extent& extent) {
  if (extent.rows > 1) return window.row_stride == 1;
  return extent.cols >= kFractal && extent.cols <= 8 * kFractal;
}

// The scalar unit moves any element as an integer of its size.
Type BitsOf(Type type) {
  constexpr Type kIntegers[] = {Type::kI8, Type::kI16, Type::kI32, Type::kI64};
  return kIntegers[std::countr_zero(static_cast<unsigned>(ByteSize(type)))];
}

// Loads or stores the dense rows of `window`, which are the columns of a ZN tile. One instruction
// does, if the lines do not overlap and it can hold their stride. If not, each takes its own.
void TransferLines(Emitter& out, Op op, TileId tile, const Window& window, const Extent& extent) {
  const Tile type = out[tile];
  const auto transfer = [&](TileId part, const Expr& line, const Expr& stride) {
    GlobalView view = window.From(line, 0);
    view.stride = stride;
    view.layout = type.layout == Layout::kZN ? Layout::kDN : Layout::kND;
    op == Op::kLoad ? out.Emit(op, {part, view}) : out.Emit(op, {view, part});
  };
  if (extent.valid_rows == 1) return transfer(tile, 0, extent.valid_cols);

  const Expr& stride = window.row_stride;
  const int64_t limit = MaxStride(out.chip(), type.space, type.type);
  const Expr apart = LessEqual(extent.cols, stride) == 1 ? 1 : LessEqual(extent.valid_cols, stride);
  out.Branch(
      Both(apart, LessEqual(stride, limit)), [&] { transfer(tile, 0, stride); },
      [&] {
        out.Repeat("line", extent.valid_rows, [&](const Expr& line) {
          transfer(out.LineOf(tile, line), line, extent.valid_cols);
        });
      });
}

Expr ReadId(Emitter& out, const Indirection& ids, const Expr& row, const Expr& col) {
  return out.ReadScalar("id", TileElement{ids.tile, row * ids.row_step + col * ids.col_step});
}

Window Shifted(Window window, const Expr& elements) {
  window.offset = window.offset + elements;
  return window;
}

void GatherRows(const Vec& result, const Window& from, const Indirection& ids) {
  Emitter& out = *result.out;
  const TileId tile = TileOf(result);
  const Extent line{1, result.extent.cols, 1, result.extent.valid_cols};
  out.Repeat("line", result.extent.valid_rows, [&](const Expr& row) {
    const Expr id = ReadId(out, ids, row, 0);
    out.Branch(LessEqual(0, id), [&] {
      TransferLines(out, Op::kLoad, out.LineOf(tile, row),
                    Shifted(from, row * from.row_stride + id * ids.stride), line);
    });
  });
  // Afterwards, so that the loads wait for no other pipe.
  out.Repeat("line", result.extent.valid_rows, [&](const Expr& row) {
    out.Branch(Less(ReadId(out, ids, row, 0), 0),
               [&] { out.Emit(Op::kFill, {AsWords(out, out.LineOf(tile, row)), Expr(0)}); });
  });
}

// The scalar unit waits for each line of global memory, so short rows are brought to UB whole.
bool PicksWithinRows(const Window& from, const Indirection& ids) {
  constexpr int64_t kMaxChoices = 512;
  return ids.stride == 1 && from.col_stride == 0 && from.row_stride != 0 && ids.limit > 0 &&
         ids.limit <= kMaxChoices;
}

void PickWithinRows(const Vec& result, Window from, const Indirection& ids) {
  Emitter& out = *result.out;
  from.type = BitsOf(from.type);
  from.col_stride = 1;
  const Extent whole{result.extent.rows, ids.limit, result.extent.valid_rows, ids.limit};
  const Vec rows = LoadVec(out, "choices", from, whole, std::nullopt);
  const Vec bits = Bitcast(result, from.type);
  ForEachLane(bits, [&](const Expr& row, const Expr& col) {
    const Expr id = ReadId(out, ids, row, col);
    const Expr element = ReadLane(rows, row, Min(Max(id, 0), ids.limit - 1));
    out.Append(Write{LaneOf(bits, row, col), Expr::Select(Less(id, 0), 0, element)});
  });
}

void LoadElements(const Vec& result, Window from, const std::optional<Indirection>& ids) {
  Emitter& out = *result.out;
  from.type = BitsOf(from.type);
  const Vec bits = Bitcast(result, from.type);
  ForEachLane(bits, [&](const Expr& row, const Expr& col) {
    const TileElement lane = LaneOf(bits, row, col);
    const auto copy = [&](const Window& window) {
      out.Append(Write{lane, out.ReadScalar("element", window.From(row, col))});
    };
    if (!ids) return copy(from);
    const Expr id = ReadId(out, *ids, row, col);
    out.Branch(
        LessEqual(0, id), [&] { copy(Shifted(from, id * ids->stride)); },
        [&] { out.Append(Write{lane, 0}); });
  });
}

// Scalar stores would make cores share cache lines. So each element becomes a line of its own.
void StoreElements(const Window& to, const Vec& x) {
  Emitter& out = *x.out;
  const Vec bits = Bitcast(x, BitsOf(x.type));
  const Extent column{x.extent.cols, 1, x.extent.valid_cols, 1};
  out.Repeat("r", x.extent.valid_rows, [&](const Expr& row) {
    const Vec spread = NewVec(out, "spread", x.type, column);
    const Vec spread_bits = Bitcast(spread, bits.type);
    out.Repeat("c", x.extent.valid_cols, [&](const Expr& col) {
      out.Append(Write{LaneOf(spread_bits, col, 0), ReadLane(bits, row, col)});
    });
    TransferLines(out, Op::kStore, TileOf(spread), Shifted(to, row * to.row_stride).Transposed(),
                  column);
  });
}

}  // namespace

GlobalView Window::From(const Expr& row, const Expr& col) const {
  return {type, buffer, slice, offset + row * row_stride + col * col_stride};
}

Vec LoadVec(Emitter& out, absl::string_view name, const Window& from, const Extent& extent,
            const std::optional<Indirection>& ids) {
  const bool dense = HasDenseRows(from, extent);
  if (!dense && !ids && IsWorthTransposing(from, extent) &&
      Allows(out.chip(), Op::kTranspose, from.type)) {
    return Transpose(LoadVec(out, name, from.Transposed(), extent.Transposed(), ids));
  }
  Vec result = NewVec(out, name, from.type, extent);
  if (dense && !ids) {
    TransferLines(out, Op::kLoad, TileOf(result), from, extent);
  } else if (dense && ids->col_step == 0) {
    GatherRows(result, from, *ids);
  } else if (ids && PicksWithinRows(from, *ids)) {
    PickWithinRows(result, from, *ids);
  } else {
    LoadElements(result, from, ids);
  }
  return result;
}

void StoreVec(const Window& to, const Vec& x) {
  if (!HasDenseRows(to, x.extent)) return StoreElements(to, x);
  TransferLines(*x.out, Op::kStore, TileOf(x), to, x.extent);
}

absl::StatusOr<TileId> LoadOperand(Emitter& out, absl::string_view name, const Window& from,
                                   const Extent& extent, Layout preferred) {
  const bool by_rows = HasDenseRows(from, extent);
  const bool by_columns = HasDenseRows(from.Transposed(), extent.Transposed());
  if (!by_rows && !by_columns) {
    return Refused("the cube cannot load an operand that has a unit stride along neither axis; ",
                   "pass a contiguous tensor");
  }
  const Layout layout = by_rows && by_columns ? preferred : by_rows ? Layout::kNZ : Layout::kZN;
  const TileId tile = out.Declare({std::string(name), Space::kL1, from.type, extent.rows,
                                   extent.cols, layout, extent.valid_rows, extent.valid_cols});
  if (layout == Layout::kNZ) {
    TransferLines(out, Op::kLoad, tile, from, extent);
  } else {
    TransferLines(out, Op::kLoad, tile, from.Transposed(), extent.Transposed());
  }
  return tile;
}

absl::Status StoreAccumulator(Emitter& out, Op op, const Window& to, TileId accumulator) {
  const Tile tile = out[accumulator];
  if (!HasDenseRows(to, {tile.rows, tile.cols, tile.valid_rows, tile.valid_cols})) {
    return Refused("the cube cannot store a matmul whose columns are not adjacent; ",
                   "pass a contiguous output");
  }
  GlobalView view = to.From(0, 0);
  view.stride = tile.valid_rows == 1 ? tile.valid_cols : to.row_stride;
  out.Emit(op, {view, accumulator});
  return absl::OkStatus();
}

}  // namespace tilejit::ascend::compile
