#include "backends/ascend/compile/gather.h"

#include "backends/ascend/compile/expansions.h"

namespace tilejit::ascend::compile {

Vec ConstantRow(Emitter& out, absl::string_view name, absl::Span<const int32_t> numbers) {
  constexpr int64_t kShortestLoop = 4;
  const int64_t count = std::ssize(numbers);
  Vec row = NewVec(out, name, Type::kI32, {1, count, 1, count});
  // A run with an even step is a loop.
  for (int64_t first = 0, end = 0; first < count; first = end) {
    const int64_t step = first + 1 < count ? int64_t{numbers[first + 1]} - numbers[first] : 0;
    for (end = first + 1; end < count && int64_t{numbers[end]} - numbers[end - 1] == step;) ++end;
    if (end - first < kShortestLoop) end = first + 1;
    out.Repeat("i", end - first, [&](const Expr& i) {
      out.Append(Write{LaneOf(row, 0, i + first), i * step + numbers[first]});
    });
  }
  return row;
}

Vec CountingRow(Emitter& out, const Expr& first, int64_t count, const Expr& valid) {
  Vec row = NewVec(out, "iota", Type::kI32, {1, count, 1, valid});
  out.Emit(Op::kIota, {row.source, first});
  return row;
}

// The instruction takes whole rows of its box, and checks no index.
Vec GatherLanes(const Vec& source, const Vec& indices) {
  Emitter& out = *source.out;
  const TileId table = TileOf(source);
  Vec all = Materialized(indices);
  Extent whole = indices.extent;
  whole.valid_cols = whole.cols = out[TileOf(all)].cols;
  const auto narrowed = [&](const Vec& x) {
    const TileId view = out.WithValid(TileOf(x), whole.valid_rows, indices.extent.valid_cols);
    return Vec{&out, indices.extent, x.type, Vec::kTile, view};
  };
  if (indices.extent.valid_cols != whole.cols) {
    const Vec padded = Copy({&out, whole, Type::kI32, Vec::kScalar, Expr(0)});
    // On a2a3 a move writes whole blocks, which would put undefined lanes over the zeros.
    out.Emit(Op::kMulScalar, {narrowed(padded).source, all.source, all.Number(1).source});
    all = padded;
  }
  const Vec clamped = Clamp(all, 0, static_cast<double>(out[table].rows * out[table].cols - 1));
  const TileId scratch = out.DeclareInUb("scratch", Type::kI32, whole);
  const Vec result = NewVec(out, "gathered", source.type, whole);
  out.Emit(Op::kGather, {result.source, table, clamped.source, scratch});
  return narrowed(result);
}

Vec GatherGrid(const Vec& source, const Vec& rows, const Vec& cols) {
  Emitter& out = *source.out;
  const Vec table = Materialized(source);
  const Extent extent{rows.extent.cols, cols.extent.cols, rows.extent.valid_cols,
                      cols.extent.valid_cols};
  const Vec starts = rows * static_cast<double>(out[TileOf(table)].cols);
  return GatherLanes(table, Vec{&out, extent, Type::kI32, Vec::kColumn, TileOf(starts)} +
                                Vec{&out, extent, Type::kI32, Vec::kRow, TileOf(cols)});
}

}  // namespace tilejit::ascend::compile
