#include "backends/ascend/compile/wide_integers.h"

#include <vector>

#include "backends/ascend/compile/scope.h"

namespace tilejit::ascend::compile {
namespace {

using ir::ScalarOp;

constexpr int64_t kWord = int64_t{1} << 32;

// low + high * 2^32. The scalar unit's arithmetic must not overflow, so what wraps works on these.
struct Words {
  Expr low;
  Expr high;
};

// Each word is about 2^31 at most, so the product of two fits.
Words Split(Emitter& out, const Expr& x) {
  const Expr carry = out.Bind("carry", x % kWord / (kWord / 2));
  return {out.Bind("low", x % kWord - carry * kWord), out.Bind("high", x / kWord + carry)};
}

Words Compute(Emitter& out, ScalarOp op, const std::vector<Expr>& operands) {
  const Expr& first = operands.front();
  if (op == ScalarOp::kNeg) return Compute(out, ScalarOp::kSub, {0, first});
  if (op == ScalarOp::kAbs) {
    return Compute(out, ScalarOp::kMul, {first, Expr::Select(Less(first, 0), -1, 1)});
  }
  if (op != ScalarOp::kAdd && op != ScalarOp::kSub && op != ScalarOp::kMul) {
    return {ScalarExpr(op, operands), 0};
  }
  const Words a = Split(out, first), b = Split(out, operands.back());
  if (op == ScalarOp::kMul) return {a.low * b.low, a.high * b.low % kWord + a.low * b.high % kWord};
  return {ScalarExpr(op, {a.low, b.low}), ScalarExpr(op, {a.high, b.high})};
}

// A write keeps the low bits, which is the wrapping.
void WriteWords(Emitter& out, const TileElement& lane, const Words& value) {
  out.Append(Write{lane, value.low});
  if (value.high == 0) return;
  const TileElement upper{AsWords(out, lane.tile), lane.offset * 2 + 1};
  out.Append(Write{upper, out.ReadScalar("upper", upper) + value.high});
}

}  // namespace

Vec MapWide(ScalarOp op, absl::Span<const Vec> operands) {
  Emitter& out = *operands[0].out;
  const bool compares = ir::Info(op).kind == ir::ScalarKind::kComparison;
  Vec result =
      NewVec(out, ir::Info(op).name, compares ? Type::kI32 : Type::kI64, operands[0].extent);
  ForEachLane(result, [&](const Expr& row, const Expr& col) {
    std::vector<Expr> values;
    for (const Vec& operand : operands) values.push_back(ReadLane(operand, row, col));
    WriteWords(out, LaneOf(result, row, col), Compute(out, op, values));
  });
  return result;
}

Vec ReduceWideRows(ScalarOp op, const Vec& x) {
  Emitter& out = *x.out;
  Vec result = NewRowOfResults(x);
  out.Repeat("r", x.extent.valid_rows, [&](const Expr& row) {
    const TileElement total = LaneOf(result, 0, row);
    out.Append(Write{total, ReadLane(x, row, 0)});
    out.Loop("c", 1, x.extent.valid_cols, 1, [&](const Expr& col) {
      WriteWords(out, total, Compute(out, op, {ReadLane(result, 0, row), ReadLane(x, row, col)}));
    });
  });
  return result;
}

Vec ScanWideRows(const Vec& x) {
  Emitter& out = *x.out;
  Vec sums = NewVec(out, "sums", Type::kI64, x.extent);
  out.Repeat("r", x.extent.valid_rows, [&](const Expr& row) {
    out.Append(Write{LaneOf(sums, row, 0), ReadLane(x, row, 0)});
    out.Loop("c", 1, x.extent.valid_cols, 1, [&](const Expr& col) {
      const std::vector<Expr> terms = {ReadLane(sums, row, col - 1), ReadLane(x, row, col)};
      WriteWords(out, LaneOf(sums, row, col), Compute(out, ScalarOp::kAdd, terms));
    });
  });
  return sums;
}

}  // namespace tilejit::ascend::compile
