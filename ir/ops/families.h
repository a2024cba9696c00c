#pragma once

#include "ir/ops/expansion.h"
#include "ir/ops/op_table.h"

// The families of the op table, one file each, and what they share.
namespace tilejit::ir {

OpGroup ElementwiseOps();
OpGroup ActivationOps();
OpGroup RowOps();
OpGroup MatmulOps();
OpGroup ExpertOps();
OpGroup RankOps();
OpGroup ViewOps();
OpGroup PositionOps();
OpDef AttentionOp();

inline constexpr int64_t kMaxExperts = 1 << 20;

inline ParamDef Required(absl::string_view name, ParamKind kind = ParamKind::kTensor) {
  return {name, kind};
}
inline ParamDef Optional(absl::string_view name, ParamKind kind = ParamKind::kTensor) {
  return {name, kind, false};
}
inline ParamDef Defaulted(absl::string_view name, ParamKind kind, Argument value) {
  return {name, kind, false, std::move(value)};
}

inline ParamDef MaybeQuantized(ParamDef param) {
  param.takes_quantized = true;
  return param;
}

// An op that applies `Formula` to one tensor in f32, and gives a float.
template <Expr (*Formula)(Expr)>
OpDef FloatFunction(absl::string_view name, absl::string_view doc) {
  return {name, {Required("x")}, {"y"}, doc, [](Expansion& call) {
            const Tensor x = call.tensor("x");
            TJ_RETURN_IF_ERROR(CheckComputable(x.dtype));
            return call.Return(Formula(x.AsFloat()), x.FloatType());
          }};
}

// Completes the result of `grouping` for so many rows. Other groups are returned as they are.
absl::StatusOr<Groups> GroupsOver(Expansion& call, Groups groups, const Dim& rows);

// The values in a row of a tensor that is read as a weight format, if that can be decoded.
absl::StatusOr<int64_t> QuantizedDepth(Expansion& call, const Tensor& w);
// A quantized tensor as f32, and any other as it is.
absl::StatusOr<Tensor> Dequantized(Expansion& call, const Tensor& x);

// `linear` of operands whose shapes are known to fit. `batch` is the result's without its last
// size.
absl::StatusOr<Tensor> BatchedLinear(Expansion& call, const Tensor& x, const Tensor& w,
                                     Shape batch);

// Formulas on f32.
Expr Sigmoid(Expr x);
Expr Softplus(Expr x);
Expr Softmax(Expr x);

// The positions of each row's elements in a stable sort.
absl::StatusOr<Expr> SortedPositions(Expansion& call, Expr x, bool descending);
// The positions of the `k` best of each row, after checking that there are that many.
absl::StatusOr<Expr> BestPositions(Expansion& call, Expr x, const Dim& k);

// `ids` as i32 that are known to lie in [0, limit), or to be -1 if `allow_empty`. Ids that a top-k
// chose need no check at run time, and nor do those of a gather that are clamped to that range.
absl::StatusOr<Expr> CheckedIds(Expansion& call, const Tensor& ids, const Dim& limit,
                                bool allow_empty);
// The same for the rank-1 ids of a scatter: -1 is legal, and replaces all but the last of equal
// ids.
absl::StatusOr<Expr> LastOfEqualIds(Expansion& call, const Tensor& ids, const Dim& limit);

absl::Status ExpandScatter(Expansion& call);

}  // namespace tilejit::ir
