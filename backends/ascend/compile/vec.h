#pragma once

#include <cstdint>
#include <optional>

#include "backends/ascend/compile/emitter.h"

// The vector unit as functions of values. Each emits an instruction or a few, into a fresh tile.
namespace tilejit::ascend::compile {

// Lanes in UB. Lanes that repeat are not written out until an instruction needs them so: most
// have forms that take a number, a column or a row.
struct Vec {
  enum Kind : uint8_t {
    kTile,
    kScalar,  // `source` is a float or an Expr.
    kColumn,  // Lane r of the one-row tile `source` fills row r.
    kRow,     // The one-row tile `source` fills every row.
  };

  // The same number in every lane, of this type and extent.
  Vec Number(double number) const;

  Emitter* out;
  Extent extent;
  Type type;
  Kind kind;
  Operand source;
};

// One bit for each lane of `extent`. Where its rows have no gaps, neither have the bits.
struct Mask {
  Emitter* out;
  Extent extent;
  TileId bits;
};

Vec NewVec(Emitter& out, absl::string_view name, Type type, const Extent& extent);
// Write the lanes out, if they are not yet. Each call does so anew.
Vec Materialized(const Vec& x);
TileId TileOf(const Vec& x);
Vec Copy(const Vec& x);
void CopyInto(const Vec& to, const Vec& x);
// One lane for each row of `x`, in one row.
Vec NewRowOfResults(const Vec& x);

// For the scalar unit, which sees integers alone.
void ForEachLane(const Vec& x, absl::FunctionRef<void(const Expr& row, const Expr& col)> visit);
Expr ReadLane(const Vec& x, const Expr& row, const Expr& col);
TileElement LaneOf(const Vec& tile, const Expr& row, const Expr& col);

Vec Unary(Op op, const Vec& x);
// `op` is the form that takes two tiles, or a shift, whose `b` must be a number.
Vec Binary(Op op, const Vec& a, const Vec& b);

inline Vec operator+(const Vec& a, const Vec& b) { return Binary(Op::kAdd, a, b); }
inline Vec operator-(const Vec& a, const Vec& b) { return Binary(Op::kSub, a, b); }
inline Vec operator*(const Vec& a, const Vec& b) { return Binary(Op::kMul, a, b); }
inline Vec operator/(const Vec& a, const Vec& b) { return Binary(Op::kDiv, a, b); }
inline Vec operator+(const Vec& a, double b) { return a + a.Number(b); }
inline Vec operator*(const Vec& a, double b) { return a * a.Number(b); }

// Any but kGt and kGe, on either chip.
Mask Compare(const Vec& a, Comparison comparison, const Vec& b);
// By kAnd or kOr.
Mask Combine(Op op, const Mask& a, const Mask& b);
Vec Select(const Mask& mask, const Vec& if_set, const Vec& if_clear);

// To the nearest value, by way of other types if the chip needs it. Floats saturate into integers,
// and NaN gives no defined integer. An integer wraps from i64 to i32, and must otherwise fit.
Vec Convert(const Vec& x, Type to);
// One conversion of f32, with the given rounding to a whole number.
Vec RoundTo(const Vec& x, Type to, Rounding rounding);
Vec Bitcast(const Vec& x, Type to);
Vec Transpose(const Vec& x);

// A one-row tile seen as one column-major column, which has the same bytes.
TileId AsColumn(Emitter& out, TileId row);
// The whole width of a tile's valid rows, as i32.
TileId AsWords(Emitter& out, TileId tile);

}  // namespace tilejit::ascend::compile
