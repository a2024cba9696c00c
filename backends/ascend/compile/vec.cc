#include "backends/ascend/compile/vec.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::compile {
namespace {

// The instructions that do one job, by the Vec::Kind of their last operand.
struct Forms {
  std::optional<Op> by_kind[4];
  bool commutes;
};

Forms FormsOf(Op op) {
  using enum Op;
  static constexpr Forms kForms[] = {
      {{kAdd, kAddScalar, kRowExpandAdd, kColExpandAdd}, true},
      {{kSub, std::nullopt, kRowExpandSub, kColExpandSub}, false},
      {{kMul, kMulScalar, kRowExpandMul, kColExpandMul}, true},
      {{kDiv, std::nullopt, kRowExpandDiv, kColExpandDiv}, false},
      {{kMax, kMaxScalar}, true},
      {{kMin, kMinScalar}, true},
      {{kShiftLeft, kShiftLeft}, false},
      {{kShiftRight, kShiftRight}, false},
  };
  for (const Forms& forms : kForms) {
    if (forms.by_kind[Vec::kTile] == op) return forms;
  }
  return {{op}, false};
}

// For an instruction whose first two operands are its result and a source of that shape.
void EmitRowByRow(Emitter& out, const Extent& extent, Op op, const std::vector<Operand>& operands) {
  out.Repeat("line", extent.valid_rows, [&](const Expr& row) {
    std::vector<Operand> lines = operands;
    for (int i = 0; i < 2; ++i) lines[i] = out.LineOf(std::get<TileId>(operands[i]), row);
    out.Emit(op, std::move(lines));
  });
}

// Rows with gaps between them are worked on one by one, and adjacent rows as a single run. So a
// lanewise instruction is faster if it takes in the padding, where all its tiles have the same.
void IncludePadding(Emitter& out, const Extent& extent, Op op, std::vector<Operand>& operands) {
  const Form form = Info(op).form;
  if (form != Form::kElementwise && form != Form::kConvert) return;
  if (extent.rows == 1 || !extent.valid_cols.constant()) return;
  const int64_t cols = out[std::get<TileId>(operands[0])].cols;
  for (const Operand& operand : operands) {
    const auto* id = std::get_if<TileId>(&operand);
    if (id && (out[*id].cols != cols || out[*id].address != 0)) return;
  }
  for (Operand& operand : operands) {
    if (auto* id = std::get_if<TileId>(&operand))
      *id = out.WithValid(*id, out[*id].valid_rows, cols);
  }
}

// Runs `op` into a fresh tile. The operands are already emitted, which keeps its life short.
Vec Compute(const Vec& like, Type type, Op op, std::vector<Operand> operands) {
  Vec result = NewVec(*like.out, Info(op).name, type, like.extent);
  operands.insert(operands.begin(), result.source);
  Emitter& out = *like.out;
  IncludePadding(out, like.extent, op, operands);
  const auto tile = [&](int i) { return out[std::get<TileId>(operands[i])]; };
  if (AllowsPitch(out.chip(), op, tile(0)) && AllowsPitch(out.chip(), op, tile(1))) {
    out.Emit(op, std::move(operands));
  } else {
    EmitRowByRow(out, like.extent, op, operands);
  }
  return result;
}

// a2a3 compares and selects row by row, with a pause after each. So adjacent rows are made one, as
// far as one instruction reaches.
bool IsOneRun(const Extent& extent) {
  constexpr int64_t kMaxLanes = int64_t{255} * 64;
  return extent.rows > 1 && extent.valid_cols == extent.cols && extent.cols % 8 == 0 &&
         extent.rows * extent.cols <= kMaxLanes;
}

Extent AsOneRow(const Extent& extent) {
  return {1, extent.rows * extent.cols, 1, extent.valid_rows * extent.cols};
}

// The same bytes, which have no gaps, in another shape.
Vec Reshaped(const Vec& x, const Extent& extent) {
  if (x.kind == Vec::kScalar) return {x.out, extent, x.type, x.kind, x.source};
  Vec dense = Materialized(x);
  // From a run-time address, the checker could not tell that one long row ends in time.
  const Tile box = (*x.out)[TileOf(dense)];
  if (box.cols != x.extent.cols || !box.address.constant()) dense = Copy(dense);
  const TileId view = x.out->View(TileOf(dense), 0, [&](Tile& tile) {
    std::tie(tile.rows, tile.cols) = std::tie(extent.rows, extent.cols);
    std::tie(tile.valid_rows, tile.valid_cols) = std::tie(extent.valid_rows, extent.valid_cols);
  });
  return {x.out, extent, x.type, Vec::kTile, view};
}

Mask NewMask(Emitter& out, const Extent& extent) {
  const Extent bytes{extent.rows, ir::CeilDiv(extent.cols, 8), extent.valid_rows,
                     CeilDiv(extent.valid_cols, 8)};
  return {&out, extent, out.DeclareInUb("mask", Type::kU8, bytes)};
}

std::optional<Vec> ConvertDirectly(const Vec& x, Type to) {
  for (Rounding rounding : {Rounding::kNone, Rounding::kNearestEven}) {
    for (Saturation saturation : {Saturation::kOff, Saturation::kOn}) {
      if (AllowsConversion(x.out->chip(), x.type, to, rounding, saturation)) {
        return Compute(x, to, Op::kConvert, {TileOf(x), rounding, saturation});
      }
    }
  }
  return std::nullopt;
}

// Bytes convert only to and from f16, which holds each of them exactly.
Type Waypoint(Type from, Type to) {
  if (ByteSize(to) == 1 && from == Type::kI32) return Type::kI16;
  return ByteSize(from) == 1 || ByteSize(to) == 1 ? Type::kF16 : Type::kF32;
}

}  // namespace

Vec Vec::Number(double number) const {
  return {out, extent, type, kScalar,
          IsFloat(type) ? Operand(static_cast<float>(number))
                        : Operand(Expr(static_cast<int64_t>(number)))};
}

Vec NewVec(Emitter& out, absl::string_view name, Type type, const Extent& extent) {
  return {&out, extent, type, Vec::kTile, out.DeclareInUb(name, type, extent)};
}

Vec Materialized(const Vec& x) { return x.kind == Vec::kTile ? x : Copy(x); }

TileId TileOf(const Vec& x) { return std::get<TileId>(Materialized(x).source); }

Vec Copy(const Vec& x) {
  Vec copy = NewVec(*x.out, x.kind == Vec::kTile ? "copy" : "filled", x.type, x.extent);
  CopyInto(copy, x);
  return copy;
}

void CopyInto(const Vec& to, const Vec& x) {
  constexpr Op kCopies[] = {Op::kMove, Op::kFill, Op::kRowExpand, Op::kColExpand};
  Emitter& out = *x.out;
  // The scalar unit writes one integer sooner than it could ask the vector unit to.
  const bool one_integer =
      x.kind == Vec::kScalar && !IsFloat(x.type) && x.extent.rows * x.extent.cols == 1;
  if (one_integer || !Allows(out.chip(), kCopies[x.kind], x.type)) {
    return ForEachLane(to, [&](const Expr& row, const Expr& col) {
      out.Append(Write{LaneOf(to, row, col), ReadLane(x, row, col)});
    });
  }
  const Tile into = out[TileOf(to)];
  if (x.kind == Vec::kScalar && !AllowsFill(out.chip(), into)) {
    return out.Emit(Op::kFill, {out.WithValid(TileOf(to), into.valid_rows, into.cols), x.source});
  }
  // a2a3 moves only between equal boxes.
  if (x.kind == Vec::kTile &&
      (out[TileOf(x)].rows != into.rows || out[TileOf(x)].cols != into.cols)) {
    return out.Emit(Op::kMulScalar, {to.source, x.source, x.Number(1).source});
  }
  const Operand source =
      x.kind == Vec::kColumn ? AsColumn(out, std::get<TileId>(x.source)) : x.source;
  out.Emit(kCopies[x.kind], {to.source, source});
}

Vec NewRowOfResults(const Vec& x) {
  return NewVec(*x.out, "reduced", x.type, {1, x.extent.rows, 1, x.extent.valid_rows});
}

void ForEachLane(const Vec& x, absl::FunctionRef<void(const Expr&, const Expr&)> visit) {
  x.out->Repeat("r", x.extent.valid_rows, [&](const Expr& row) {
    x.out->Repeat("c", x.extent.valid_cols, [&](const Expr& col) { visit(row, col); });
  });
}

Expr ReadLane(const Vec& x, const Expr& row, const Expr& col) {
  if (x.kind == Vec::kScalar) return std::get<Expr>(x.source);
  if (x.kind == Vec::kTile) return x.out->ReadScalar("lane", LaneOf(x, row, col));
  return x.out->ReadScalar("lane", LaneOf(x, 0, x.kind == Vec::kColumn ? row : col));
}

TileElement LaneOf(const Vec& tile, const Expr& row, const Expr& col) {
  const TileId id = std::get<TileId>(tile.source);
  return {id, row * (*tile.out)[id].cols + col};
}

Vec Unary(Op op, const Vec& x) { return Compute(x, x.type, op, {TileOf(x)}); }

Vec Binary(Op op, const Vec& a, const Vec& b) {
  const Forms forms = FormsOf(op);
  if (forms.commutes && a.kind != Vec::kTile && b.kind == Vec::kTile) return Binary(op, b, a);
  const std::optional<Op> form = forms.by_kind[b.kind];
  if (!form) return Compute(a, a.type, op, {TileOf(a), TileOf(b)});
  if (b.kind != Vec::kColumn) return Compute(a, a.type, *form, {TileOf(a), b.source});

  Emitter& out = *a.out;
  const TileId first = TileOf(a);
  const TileId column = AsColumn(out, std::get<TileId>(b.source));
  const int64_t rows = out[column].rows, cols = kBlockBytes / ByteSize(a.type);
  const TileId scratch = out.DeclareInUb("scratch", a.type, {rows, cols, rows, cols});
  return Compute(a, a.type, *form, {first, column, scratch});
}

Mask Compare(const Vec& a, Comparison comparison, const Vec& b) {
  const Vec first = Materialized(a);
  if (!AllowsComparison(a.out->chip(), a.type, comparison) && a.type == Type::kI32) {
    // Equality works, and so does the maximum.
    const Vec larger = Binary(Op::kMax, first, b);
    return comparison == Comparison::kLt ? Compare(larger, Comparison::kNe, first)
                                         : Compare(larger, Comparison::kEq, b);
  }
  if (IsOneRun(a.extent)) {
    const Extent row = AsOneRow(a.extent);
    return {a.out, a.extent, Compare(Reshaped(first, row), comparison, Reshaped(b, row)).bits};
  }
  const bool scalar = b.kind == Vec::kScalar;
  const Operand second = scalar ? b.source : TileOf(b);
  Emitter& out = *a.out;
  Mask mask = NewMask(out, a.extent);
  // The vendor's CPU mode takes the mask's valid width for the source's pitch.
  const Expr rows = a.extent.valid_rows;
  const TileId bits =
      scalar && rows != 1 ? out.WithValid(mask.bits, rows, out[TileOf(first)].cols / 8) : mask.bits;
  out.Emit(scalar ? Op::kCompareScalar : Op::kCompare, {bits, first.source, second, comparison});
  return mask;
}

Mask Combine(Op op, const Mask& a, const Mask& b) {
  const Mask mask = NewMask(*a.out, IsOneRun(a.extent) ? AsOneRow(a.extent) : a.extent);
  a.out->Emit(op, {mask.bits, a.bits, b.bits});
  return {a.out, a.extent, mask.bits};
}

Vec Select(const Mask& mask, const Vec& if_set, const Vec& if_clear) {
  Emitter& out = *mask.out;
  if (IsOneRun(mask.extent)) {
    const Extent row = AsOneRow(mask.extent);
    const Vec set = Reshaped(if_set, row);
    return Reshaped(Select({&out, row, mask.bits}, set, Reshaped(if_clear, row)), if_set.extent);
  }
  // Rows use up whole bytes of the mask, or the vendor's CPU mode would run on into the next row.
  const Expr rows = if_set.extent.valid_rows;
  const Expr cols = rows == 1 ? if_set.extent.valid_cols : CeilDiv(if_set.extent.valid_cols, 8) * 8;
  const auto padded = [&](const Vec& x) { return out.WithValid(TileOf(x), rows, cols); };
  const TileId a = padded(if_set), b = padded(if_clear);
  const TileId scratch = out.DeclareInUb("scratch", Type::kU32, {1, 16, 1, 16});
  Vec result = NewVec(out, "select", if_set.type, if_set.extent);
  out.Emit(Op::kSelect, {padded(result), mask.bits, a, b, scratch});
  return result;
}

Vec Convert(const Vec& x, Type to) {
  if (x.type == to) return x;
  if (std::optional<Vec> converted = ConvertDirectly(x, to)) return *std::move(converted);
  return Convert(Convert(x, Waypoint(x.type, to)), to);
}

Vec RoundTo(const Vec& x, Type to, Rounding rounding) {
  const Saturation saturation = IsFloat(to) ? Saturation::kOff : Saturation::kOn;
  return Compute(x, to, Op::kConvert, {TileOf(x), rounding, saturation});
}

Vec Bitcast(const Vec& x, Type to) {
  return {x.out, x.extent, to, Vec::kTile, x.out->Reinterpret(TileOf(x), to)};
}

Vec Transpose(const Vec& x) {
  Emitter& out = *x.out;
  const TileId source = TileOf(x);
  // The instruction writes whole squares, so both sides of the result are padded.
  Extent padded = x.extent.Transposed();
  padded.rows = out[source].cols;
  padded.cols = ir::RoundUp(out[source].rows, std::max(kFractal, kBlockBytes / ByteSize(x.type)));
  const TileId scratch = out.DeclareInUb("scratch", x.type, padded);
  const TileId result = out.DeclareInUb("transposed", x.type, padded);
  out.Emit(Op::kTranspose, {result, source, scratch});
  // Operands of arithmetic get the box of their extent: the vendor's CPU mode adds no others.
  Vec turned{&out, x.extent.Transposed(), x.type, Vec::kTile, result};
  if (ByteSize(x.type) < 4) return turned;
  if (padded.cols != ir::RoundUp(turned.extent.cols, kBlockBytes / 4)) return Copy(turned);
  turned.source = out.View(result, 0, [&](Tile& view) { view.rows = turned.extent.rows; });
  return turned;
}

TileId AsColumn(Emitter& out, TileId row) {
  return out.View(row, 0, [](Tile& view) {
    view.name = "column";
    view.layout = Layout::kDN;
    view.rows = std::exchange(view.cols, 1);
    view.valid_rows = std::exchange(view.valid_cols, 1);
  });
}

TileId AsWords(Emitter& out, TileId tile) {
  return out.View(tile, 0, [](Tile& view) {
    view.name = "words";
    view.valid_cols = view.cols = view.cols * ByteSize(view.type) / ByteSize(Type::kI32);
    view.type = Type::kI32;
  });
}

}  // namespace tilejit::ascend::compile
