#include "backends/ascend/compile/expansions.h"

#include <bit>
#include <cmath>

#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::compile {
namespace {

using enum Comparison;

Vec ReduceByInstruction(Op op, const Vec& x) {
  Emitter& out = *x.out;
  TileId source = TileOf(x);
  const Tile box = out[source];
  const TileId scratch =
      out.DeclareInUb("scratch", x.type, {box.rows, box.cols, box.valid_rows, box.valid_cols});
  const Op reduce = op == Op::kAdd ? Op::kRowSum : op == Op::kMax ? Op::kRowMax : Op::kRowMin;
  // The vendor's CPU mode compiles a sum only if both boxes have as many rows. A column's are whole
  // blocks, and a view of so many long rows would leave UB.
  constexpr int64_t kWidestTallView = 1024;
  const int64_t rows = ir::RoundUp(x.extent.rows, kBlockBytes / ByteSize(x.type));
  if (op == Op::kAdd && rows != box.rows && box.cols > kWidestTallView) {
    const Vec sums = NewVec(out, "sums", x.type, {box.rows, 1, x.extent.valid_rows, 1});
    out.Emit(reduce, {sums.source, source, scratch});
    return box.rows == 1 ? sums : Transpose(sums);
  }
  Vec result = NewRowOfResults(x);
  if (op == Op::kAdd && rows != box.rows) {
    source = out.View(source, 0, [&](Tile& view) { view.rows = rows; });
  }
  out.Emit(reduce, {AsColumn(out, TileOf(result)), source, scratch});
  return result;
}

// In place, combines the upper half of the rows or columns into the lower, until `kept` are left.
// Returns those. A single one has a constant extent, like the running total that it is added to:
// the vendor's CPU mode adds only tiles of one type.
Vec Fold(Op op, const Vec& x, bool rows, int64_t kept) {
  Emitter& out = *x.out;
  const TileId tile = TileOf(x);
  const int64_t pitch = (rows ? out[tile].cols : 1) * ByteSize(x.type);
  Extent extent = x.extent;
  int64_t& count = rows ? extent.rows : extent.cols;
  Expr& valid = rows ? extent.valid_rows : extent.valid_cols;
  const auto lines = [&](int64_t first, int64_t at_most, const Expr& how_many) {
    return out.View(tile, first * pitch, [&](Tile& view) {
      if (rows) view.rows = at_most;
      (rows ? view.valid_rows : view.valid_cols) = how_many;
    });
  };
  while (count > kept) {
    const int64_t half = std::bit_floor<uint64_t>(count - 1);
    out.Branch(Less(half, valid), [&] {
      const Expr pairs = out.Bind("pairs", valid - half);
      const TileId lower = lines(0, count - half, pairs);
      out.Emit(op, {lower, lower, lines(half, count - half, pairs)});
    });
    valid = half == 1 ? Expr(1) : out.Bind("remaining", Min(valid, half));
    count = half;
  }
  return {&out, extent, x.type, Vec::kTile, lines(0, count, valid)};
}

// a2a3's own row reductions of integers run a scalar loop for each row. A view must start on a
// block, so the last block of columns is folded as rows.
Vec ReduceByFolding(Op op, const Vec& x) {
  const int64_t block = kBlockBytes / ByteSize(x.type);
  const Vec narrow = x.extent.cols > block ? Copy(Fold(op, Copy(x), /*rows=*/false, block)) : x;
  return Fold(op, Transpose(narrow), /*rows=*/true, 1);
}

// a2a3's instruction pauses after each repeat of a row, and halving takes far fewer steps.
Vec ReduceFloats(Op op, const Vec& x) {
  constexpr int64_t kKept = 128;
  const bool folds = x.out->chip() == Chip::kA2A3 && x.extent.cols > 2 * kKept;
  return ReduceByInstruction(op, folds ? Copy(Fold(op, Copy(x), /*rows=*/false, kKept)) : x);
}

}  // namespace

bool IsOrdinaryNumber(const Vec& x) {
  return x.kind == Vec::kScalar && !std::isnan(std::get<float>(x.source));
}

Vec Extreme(Op op, const Vec& a, const Vec& b) {
  if (!IsFloat(a.type)) return Binary(op, a, b);
  if (a.kind == Vec::kScalar && b.kind != Vec::kScalar) return Extreme(op, b, a);
  const Vec x = Materialized(a);
  if (IsOrdinaryNumber(b)) return Select(Compare(x, kEq, x), Binary(op, x, b), x);
  const Vec y = Materialized(b);
  const Mask y_wins = op == Op::kMax ? Compare(x, kLt, y) : Compare(y, kLt, x);
  return Select(Combine(Op::kOr, y_wins, Compare(y, kNe, y)), y, x);
}

Vec Clamp(const Vec& x, double lowest, double highest) {
  return Binary(Op::kMin, Binary(Op::kMax, x, x.Number(lowest)), x.Number(highest));
}

Vec Abs(const Vec& x) { return IsFloat(x.type) ? Unary(Op::kAbs, x) : Binary(Op::kMax, x, x * -1); }

// The instructions shift all lanes alike. Counts that differ take a step for each of their bits.
Vec Shift(Op op, const Vec& x, const Vec& counts, int bits) {
  const auto* scalar = std::get_if<Expr>(&counts.source);
  if (scalar && scalar->constant()) {
    return Binary(op, x, x.Number(static_cast<double>(scalar->value & (bits - 1))));
  }
  const Vec all = Materialized(counts);
  Vec shifted = Materialized(x);
  for (int step = 1; step < bits; step *= 2) {
    const Mask takes = Compare(Binary(Op::kAnd, all, x.Number(step)), kNe, x.Number(0));
    shifted = Select(takes, Binary(op, shifted, x.Number(step)), shifted);
  }
  return shifted;
}

// A float quotient, rounded to nearest, leaves a remainder of at most |b| / 2 plus a few parts in
// 2^24 of |a|. For 16 bits that is under |b|. For 32 it still fits, so wrapping arithmetic finds it
// exactly, and dividing it again brings it under |b|. The quotient is then right, or one too far
// from zero, in which case the remainder's sign is not a's.
Vec DivideIntegers(const Vec& a, const Vec& b, int bits) {
  const Vec dividend = Materialized(a), zero = a.Number(0);
  const auto* scalar = std::get_if<Expr>(&b.source);
  const int64_t known = scalar ? scalar->constant().value_or(0) : 0;
  if (known > 0 && known <= Highest(a.type) && std::has_single_bit<uint64_t>(known)) {
    // A shift rounds down, so a negative dividend is first raised.
    const Vec raise =
        Binary(Op::kShiftRight, dividend, a.Number(31)) * static_cast<double>(1 - known);
    return Binary(Op::kShiftRight, dividend + raise, a.Number(std::countr_zero<uint64_t>(known)));
  }
  const Mask by_zero = Compare(b, kEq, zero);
  const Vec divisor = Select(by_zero, a.Number(1), b);
  const Vec float_divisor = Convert(divisor, Type::kF32);
  const Vec float_dividend = Convert(dividend, Type::kF32);

  Vec quotient = Convert(float_dividend / float_divisor, Type::kI32);
  Vec remainder = dividend - quotient * divisor;
  if (bits > 16) {
    const Vec correction = Convert(Convert(remainder, Type::kF32) / float_divisor, Type::kI32);
    quotient = quotient + correction;
    remainder = remainder - correction * divisor;
  }
  const Vec signs = Convert(remainder, Type::kF32) * float_dividend;
  const Mask too_far = Compare(signs, kLt, signs.Number(0));
  return Select(by_zero, zero, Select(too_far, quotient - Clamp(quotient, -1, 1), quotient));
}

Vec ReduceRows(Op op, const Vec& lanes, bool may_have_nans) {
  const Vec x = Materialized(lanes);
  if (!IsFloat(x.type)) {
    const bool folds = x.out->chip() == Chip::kA2A3 && x.out->options().folds_rows;
    return folds ? ReduceByFolding(op, x) : ReduceByInstruction(op, x);
  }
  if (op == Op::kAdd || !may_have_nans) return ReduceFloats(op, x);
  // The extreme never sees a NaN. A sum of the NaNs alone brings them back.
  const Mask is_number = Compare(x, kEq, x);
  const Vec zero = Materialized(x.Number(0));
  const Vec extreme = ReduceFloats(op, Select(is_number, x, zero));
  return extreme + ReduceFloats(Op::kAdd, Select(is_number, zero, x));
}

}  // namespace tilejit::ascend::compile
