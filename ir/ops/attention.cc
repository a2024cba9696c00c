// Attention is two matmuls with a softmax between them. Lowering fuses that shape, whoever wrote
// it.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/ops/families.h"

namespace tilejit::ir {
namespace {

class AttentionExpansion {
 public:
  AttentionExpansion(Expansion& call, Tensor q, Tensor k, Tensor v)
      : call_(call), q_(q), k_(k), v_(v) {}

  absl::Status Expand() {
    TJ_RETURN_IF_ERROR(CheckOperands());
    TJ_ASSIGN_OR_RETURN(const Tensor products, BatchedLinear(call_, q_, k_, batch_));
    TJ_ASSIGN_OR_RETURN(Expr scores, Scaled(products.held));
    TJ_ASSIGN_OR_RETURN(scores, Masked(scores));
    TJ_ASSIGN_OR_RETURN(scores, Causal(scores));
    TJ_ASSIGN_OR_RETURN(const Expr weights, Weights(scores));
    TJ_ASSIGN_OR_RETURN(Tensor values, Dequantized(call_, v_));
    values.held = SwapLastAxes(values.held);
    // Only bf16 has a multiply that is worth a rounding.
    const bool narrow = q_.dtype == DType::kBF16 && v_.dtype == DType::kBF16;
    TJ_ASSIGN_OR_RETURN(
        const Tensor y,
        BatchedLinear(call_, {weights, narrow ? DType::kBF16 : DType::kF32}, values, batch_));
    return call_.Return(y.held, q_.dtype);
  }

 private:
  // Positions are i32, and so are their differences.
  static constexpr int64_t kMaxPositions = int64_t{1} << 30;
  static constexpr double kHidden = -std::numeric_limits<double>::infinity();

  static Dim FromEnd(const Tensor& tensor, int back) { return tensor.shape().end()[-back]; }
  Dim heads() const { return FromEnd(q_, 3); }
  Dim queries() const { return FromEnd(q_, 2); }
  Dim keys() const { return FromEnd(k_, 2); }

  absl::Status CheckOperands() {
    if (std::min({q_.rank(), k_.rank(), v_.rank()}) < 3) {
      return BadInput(
          "q must be [.., heads, queries, dim], and k and v [.., kv_heads, keys, dim]; ",
          "reshape them");
    }
    for (const Tensor& operand : {q_, k_, v_}) {
      if (IsFloat(operand.dtype) || IsQuantized(operand.dtype)) continue;
      return BadInput("q must be a float, and k and v floats or of a quantized type; cast them");
    }
    if (!call_.Equal(FromEnd(q_, 1), FromEnd(k_, 1))) {
      return BadInput("a query has ", call_.Text(FromEnd(q_, 1)), " values, but a key has ",
                      call_.Text(FromEnd(k_, 1)), "; make the two sizes equal");
    }
    if (!call_.Equal(FromEnd(k_, 3), FromEnd(v_, 3)) || !call_.Equal(keys(), FromEnd(v_, 2))) {
      return BadInput("k and v must have as many heads and keys; only their last sizes may differ");
    }
    if (!call_.AtLeast(kMaxPositions, keys() + queries())) {
      return BadInput("there may be at most ", kMaxPositions, " queries and keys; split them");
    }
    TJ_RETURN_IF_ERROR(CheckHeads());
    std::vector<Shape> leading;
    for (const Tensor& operand : {q_, k_, v_}) {
      leading.push_back(operand.shape());
      leading.back().resize(operand.rank() - 3);
    }
    TJ_RETURN_IF_ERROR(call_.CheckBroadcast(leading));
    batch_ = BroadcastShape(leading);
    batch_.insert(batch_.end(), {heads(), queries()});
    return absl::OkStatus();
  }

  absl::Status CheckHeads() {
    const Dim kv_heads = FromEnd(k_, 3);
    if ((kv_heads == heads() || kv_heads == 1) && kv_heads == FromEnd(v_, 3))
      return absl::OkStatus();
    TJ_RETURN_IF_ERROR(call_.Static(FromEnd(v_, 3)).status());
    TJ_ASSIGN_OR_RETURN(const int64_t all, call_.Static(heads()));
    TJ_ASSIGN_OR_RETURN(const int64_t shared, call_.Static(kv_heads));
    if (shared > 0 && all % shared == 0) return absl::OkStatus();
    return BadInput("the ", all, " heads of q cannot share the ", shared,
                    " of k and v evenly; the heads come before the queries and the keys, so ",
                    "transpose the tensors if they are the other way round");
  }

  absl::StatusOr<Expr> Scaled(Expr products) {
    const Dim depth = FromEnd(q_, 1);
    const Expr scale = call_.Has("scale") ? products.Number(call_.number("scale"))
                       : depth.constant()
                           ? products.Number(1 / std::sqrt(std::max<double>(*depth.constant(), 1)))
                           : 1 / Sqrt(products.Number(depth));
    if (!call_.Has("softcap")) return products * scale;
    const double cap = call_.number("softcap");
    if (!(cap > 0) || std::isinf(cap)) {
      return BadInput("'softcap' must be a positive number; for no cap, leave it out");
    }
    return Map(ScalarOp::kTanh, {products * (scale / cap)}) * cap;
  }

  absl::StatusOr<Expr> Masked(Expr scores) {
    if (!call_.Has("mask")) return scores;
    const Tensor mask = call_.tensor("mask");
    if ((mask.dtype != DType::kBool && !IsFloat(mask.dtype)) ||
        !call_.BroadcastsTo(mask.shape(), scores.shape())) {
      return BadInput("'mask' must be a float or a bool that broadcasts to ",
                      call_.Text(scores.shape()));
    }
    if (mask.dtype == DType::kBool) return Select(mask.held, scores, scores.Number(kHidden));
    return scores + mask.AsFloat();
  }

  absl::StatusOr<Expr> Causal(Expr scores) {
    const bool windowed = call_.Has("window");
    if (!windowed && (!call_.flag("causal") || queries() == 1)) return scores;
    const Expr key = Iota(call_.builder(), keys());
    const Expr own =
        Reshape(Iota(call_.builder(), queries()), {queries(), 1}) + key.Number(keys() - queries());
    Expr seen = Map(ScalarOp::kLessEqual, {key, own});
    if (windowed) {
      Dim window = call_.integer("window");
      if (window.constant()) window = std::min(*window.constant(), kMaxPositions);
      if (!call_.AtLeast(window, 1) || !call_.AtLeast(kMaxPositions, window)) {
        return BadInput("'window' must be at least 1; to see every earlier key, use causal=true");
      }
      seen = Map(ScalarOp::kAnd, {seen, Less(own - own.Number(window), key)});
    }
    return Select(seen, scores, scores.Number(kHidden));
  }

  // A softmax, with a sink among its terms, which gives zeros for a row that is all hidden.
  absl::StatusOr<Expr> Weights(Expr scores) {
    std::optional<Expr> sink;
    if (call_.Has("sinks")) {
      const Tensor sinks = call_.tensor("sinks");
      if (!IsFloat(sinks.dtype) || !call_.Equal(sinks.shape(), {heads()})) {
        return BadInput("'sinks' must hold one float for each head: ", call_.Text(Shape{heads()}));
      }
      sink = Cast(Reshape(sinks.held, {heads(), 1, 1}), DType::kF32);
    }
    Expr shift = Max(RowMax(scores), scores.Number(std::numeric_limits<float>::lowest()));
    if (sink) shift = Max(shift, *sink);
    const Expr powers = Exp(scores - shift);
    Expr total = RowSum(powers);
    if (sink) total = total + Exp(*sink - shift);
    const Expr zero = total.Number(0.0);
    return powers * Select(Equal(total, zero), zero, 1 / total);
  }

  Expansion& call_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
  Shape batch_;  // [.., heads, queries]
};

absl::Status ExpandAttention(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Tensor q, call.Rows("q"));
  TJ_ASSIGN_OR_RETURN(const Tensor k, call.Rows("k"));
  TJ_ASSIGN_OR_RETURN(const Tensor v, call.Rows("v"));
  return AttentionExpansion(call, q, k, v).Expand();
}

}  // namespace

OpDef AttentionOp() {
  using enum ParamKind;
  return {
      "attention",
      {Required("q"), MaybeQuantized(Required("k")), MaybeQuantized(Required("v")),
       Optional("mask"), Optional("scale", kNumber), Defaulted("causal", kFlag, false),
       Optional("window", kInteger), Optional("softcap", kNumber), Optional("sinks")},
      {"y"},
      "`softmax(q k^T * scale) v`, in the type of `q` [.., heads, queries, dim]. `k` and `v` are "
      "[.., kv_heads, keys, dim]. See [attention](attention.md) for masks, caches and score rules "
      "of your own.",
      ExpandAttention};
}

}  // namespace tilejit::ir
