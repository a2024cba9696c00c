#include "ir/ops/families.h"

namespace tilejit::ir {
namespace {

absl::Status CheckCountable(Expansion& call, const Dim& count) {
  if (call.AtLeast(Highest(DType::kI32), count)) return absl::OkStatus();
  return BadInput("ids are i32 and cannot count to ", call.Text(count), "; split the tensor");
}

// Whether the ids come from a top-k over at most `limit` columns.
bool ChosenBelow(Expr ids, const Dim& limit) {
  const Node source = Expr(ids.builder(), ids.builder().view(ids.id()).base).node();
  if (!source.As<primitive::TopK>()) return false;
  const Dim spare = limit - Expr(ids.builder(), source.operands[0]).width();
  return spare.constant().value_or(-1) >= 0;
}

// Which ends of [0, limit) a clamp, or the minimum and maximum that make one, holds some ids to.
struct Clamped {
  bool low = false;
  bool high = false;
};

Clamped ClampedTo(Expansion& call, Expr ids, const Dim& limit, int depth = 4) {
  const Node node = ids.node();
  if (depth == 0 || (node.dtype != DType::kI32 && node.dtype != DType::kI64)) return {};
  if (const auto* constant = node.As<primitive::Constant>()) {
    const Dim& value = std::get<Dim>(constant->value);
    const bool below = (limit - value).constant().value_or(0) > 0;
    const bool fits = below || value.constant().value_or(kOverflow) <= Highest(DType::kI32);
    if (!fits || !call.AtLeast(value, 0)) return {};
    return {.low = true, .high = below};
  }
  const auto* map = node.As<primitive::Map>();
  if (!map || (map->op != ScalarOp::kMax && map->op != ScalarOp::kMin)) return {};
  const Clamped a = ClampedTo(call, {ids.builder(), node.operands[0]}, limit, depth - 1);
  const Clamped b = ClampedTo(call, {ids.builder(), node.operands[1]}, limit, depth - 1);
  if (map->op == ScalarOp::kMax) return {.low = a.low || b.low, .high = a.high && b.high};
  return {.low = a.low && b.low, .high = a.high || b.high};
}

}  // namespace

absl::StatusOr<Expr> SortedPositions(Expansion& call, Expr x, bool descending) {
  TJ_RETURN_IF_ERROR(CheckCountable(call, x.width()));
  return TopK(x, x.width(), descending);
}

absl::StatusOr<Expr> BestPositions(Expansion& call, Expr x, const Dim& k) {
  TJ_ASSIGN_OR_RETURN(const int64_t count, call.Static(k));
  if (count < 0 || !call.AtLeast(x.width(), count)) {
    return BadInput("cannot choose ", count, " of ", call.Text(x.width()),
                    "; choose no more than there are");
  }
  TJ_RETURN_IF_ERROR(CheckCountable(call, x.width()));
  return TopK(x, count);
}

absl::StatusOr<Expr> CheckedIds(Expansion& call, const Tensor& ids, const Dim& limit,
                                bool allow_empty) {
  if (ids.rank() == 0 || !IsSignedInteger(ids.dtype)) {
    return BadInput("'ids' must be a tensor of signed integers, such as i32 or i64");
  }
  TJ_RETURN_IF_ERROR(CheckCountable(call, limit));
  if (ChosenBelow(ids.held, limit)) return ids.held;
  if (!allow_empty) {
    const Clamped clamped = ClampedTo(call, ids.held, limit);
    if (clamped.low && clamped.high) return Cast(ids.held, DType::kI32);
  }
  return ids.held.Apply(primitive::CheckIds{limit, allow_empty}, {}, DType::kI32, ids.shape());
}

absl::StatusOr<Expr> LastOfEqualIds(Expansion& call, const Tensor& ids, const Dim& limit) {
  if (ids.rank() != 1 || !IsSignedInteger(ids.dtype)) {
    return BadInput("'ids' must be a tensor of signed integers with one axis, such as i32[n]");
  }
  TJ_RETURN_IF_ERROR(CheckCountable(call, limit));
  TJ_RETURN_IF_ERROR(CheckCountable(call, ids.held.width()));
  return ids.held.Apply(primitive::CheckIds{limit, /*allow_empty=*/false, /*keeps_last=*/true}, {},
                        DType::kI32, ids.shape());
}

}  // namespace tilejit::ir
