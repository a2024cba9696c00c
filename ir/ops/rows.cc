#include "ir/ops/families.h"

namespace tilejit::ir {
namespace {

Expr RowMean(Expr x) { return RowSum(x) / x.Number(x.width()); }

Expr LogSoftmax(Expr x) {
  const Expr shifted = x - RowMax(x);
  return shifted - Log(RowSum(Exp(shifted)));
}

template <Expr (*Formula)(Expr)>
absl::Status ExpandFloatRows(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, call.Rows("x"));
  return call.Return(Formula(x.AsFloat()), x.FloatType());
}

template <Expr (*Sum)(Expr)>
absl::Status ExpandSum(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, call.Rows("x"));
  const DType dtype = Promote(x.dtype, DType::kI32);
  return call.Return(Sum(x.For(dtype)), dtype);
}

template <ScalarOp Op>
absl::Status ExpandExtreme(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, call.Rows("x"));
  if (x.dtype != DType::kBool) return call.Return(Reduce(Op, x.For(x.dtype)), x.dtype);
  const Expr extreme = Reduce(Op, x.For(DType::kI32));
  return call.Return(Less(extreme.Number(0.0), extreme), DType::kBool);
}

absl::StatusOr<Tensor> Ranked(const Expansion& call) {
  TJ_ASSIGN_OR_RETURN(Tensor x, call.Rows("x"));
  if (x.dtype == DType::kI64) return BadInput("i64 is for ids; rank cast(x, i32) instead");
  return x;
}

absl::Status ReturnValuesAndIds(Expansion& call, const Tensor& x, Expr ids) {
  return call.Return(
      {Tensor{Gather(x.held, ids, x.rank() - 1), x.dtype}, Tensor{ids, DType::kI32}});
}

absl::Status ExpandArgmax(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, Ranked(call));
  if (x.held.width() == 0) return BadInput("an empty row has no largest element");
  TJ_ASSIGN_OR_RETURN(const Expr ids, BestPositions(call, x.held, 1));
  return call.Return(ids, DType::kI32);
}

absl::Status ExpandTopK(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, Ranked(call));
  TJ_ASSIGN_OR_RETURN(const Expr ids, BestPositions(call, x.held, call.integer("k")));
  return ReturnValuesAndIds(call, x, ids);
}

absl::Status ExpandSort(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, Ranked(call));
  TJ_ASSIGN_OR_RETURN(const Expr ids, SortedPositions(call, x.held, call.flag("descending")));
  return ReturnValuesAndIds(call, x, ids);
}

template <bool kCentered>
absl::Status ExpandNorm(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor x, call.Rows("x"));
  const Expr centered = kCentered ? x.AsFloat() - RowMean(x.AsFloat()) : x.AsFloat();
  Expr y = centered * (1.0 / Sqrt(RowMean(centered * centered) + call.number("eps")));
  std::vector<Tensor> operands = {{y, x.FloatType()}};
  for (const absl::string_view param : {"gamma", "beta"}) {
    if (!call.Has(param)) continue;
    const Tensor affine = call.tensor(param);
    TJ_RETURN_IF_ERROR(CheckComputable(affine.dtype));
    if (!call.BroadcastsTo(affine.shape(), x.shape())) {
      return BadInput("'", param, "' must hold one value per column: [", call.Text(y.width()), "]");
    }
    y = param == "gamma" ? y * affine.AsFloat() : y + affine.AsFloat();
    operands.push_back(affine);
  }
  return call.Return(y, ResultType(operands));
}

absl::Status ExpandQuantize(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor input, call.Rows("x"));
  const auto [codes, scale] = Quantize(input.AsFloat());
  return call.Return({Tensor{codes, DType::kI8}, Tensor{scale, DType::kF32}});
}

OpDef OnRows(absl::string_view name, absl::string_view doc, absl::Status (*expand)(Expansion&)) {
  return {name, {Required("x")}, {"y"}, doc, expand};
}

}  // namespace

Expr Softmax(Expr x) {
  const Expr e = Exp(x - RowMax(x));
  return e * (1 / RowSum(e));
}

OpGroup RowOps() {
  return {
      "Over the last axis",
      {
          OnRows("row_sum", "The axis stays, with size 1. Bool, i8 and i16 give i32.",
                 ExpandSum<RowSum>),
          OnRows("row_mean", "Likewise. Integers give f32; an empty row gives NaN.",
                 ExpandFloatRows<RowMean>),
          OnRows("row_max", "Likewise. NaN propagates; an empty row gives the type's lowest value.",
                 ExpandExtreme<ScalarOp::kMax>),
          OnRows("row_min", "Likewise, with the type's highest value.",
                 ExpandExtreme<ScalarOp::kMin>),
          OnRows("row_argmax", "The ids of `topk(x, k=1)`.", ExpandArgmax),
          OnRows("cumsum", "The running sums, with the type of `row_sum`.", ExpandSum<RunningSum>),
          OnRows("softmax", "A row of only -inf gives NaN.", ExpandFloatRows<Softmax>),
          OnRows("log_softmax", "`log(softmax(x))`, without underflow.",
                 ExpandFloatRows<LogSoftmax>),
          {"rms_norm",
           {Required("x"), Optional("gamma"), Defaulted("eps", ParamKind::kNumber, 1e-6)},
           {"y"},
           "`x * rsqrt(row_mean(x * x) + eps) * gamma`.",
           ExpandNorm<false>},
          {"layer_norm",
           {Required("x"), Optional("gamma"), Optional("beta"),
            Defaulted("eps", ParamKind::kNumber, 1e-5)},
           {"y"},
           "`rms_norm(x - row_mean(x), gamma, eps) + beta`.",
           ExpandNorm<true>},
          {"topk",
           {Required("x"), Required("k", ParamKind::kInteger)},
           {"values", "ids"},
           "The k largest, best first, with distinct i32 ids. NaN beats every number, and ties go "
           "to the lowest id.",
           ExpandTopK},
          {"sort",
           {Required("x"), Defaulted("descending", ParamKind::kFlag, false)},
           {"values", "ids"},
           "A stable sort, with the i32 position that each value had. NaN is the largest, and the "
           "two zeros are equal.",
           ExpandSort},
          {"quantize",
           {Required("x")},
           {"q", "scale"},
           "Symmetric i8 per row: the f32 `scale` is `row_max(abs(x)) / 127`, and `q` is "
           "`round(x / scale)`. A zero row gives zeros.",
           ExpandQuantize},
      }};
}

}  // namespace tilejit::ir
