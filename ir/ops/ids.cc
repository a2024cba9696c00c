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
