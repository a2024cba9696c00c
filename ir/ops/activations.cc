#include <cmath>
#include <numbers>

#include "ir/ops/families.h"

namespace tilejit::ir {
namespace {

// x * sigmoid(t), in one division.
Expr Gated(Expr x, Expr minus_t) { return x / (Exp(minus_t) + 1); }

Expr Silu(Expr x) { return Gated(x, -x); }

Expr Gelu(Expr x) { return x * 0.5 * (Map(ScalarOp::kErf, {x * (1 / std::numbers::sqrt2)}) + 1); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative x.
Expr GeluTanh(Expr x) {
  const double slope = -2 * std::sqrt(2 / std::numbers::pi);
  return Gated(x, x * (x * x * (slope * 0.044715) + slope));
}

absl::Status ExpandRelu(Expansion& call) {
  const Tensor x = call.tensor("x");
  TJ_RETURN_IF_ERROR(CheckComputable(x.dtype));
  if (x.dtype == DType::kBool) return call.Return({x});
  const Expr value = x.For(x.dtype);
  return call.Return(Max(value, value.Number(0.0)), x.dtype);
}

}  // namespace

Expr Sigmoid(Expr x) { return Gated(x.Number(1.0), -x); }

Expr Softplus(Expr x) {
  // log(1 + e) * e / ((1 + e) - 1) cancels the rounding of 1 + e, which is what log1p is for.
  const Expr e = Exp(-Abs(x));
  const Expr sum = e + 1;
  const Expr log1p = Select(Equal(sum, x.Number(1.0)), e, Log(sum) * (e / (sum - 1)));
  return Max(x, x.Number(0.0)) + log1p;
}

OpGroup ActivationOps() {
  return {"Activations",
          {
              {"relu", {Required("x")}, {"y"}, "`maximum(x, 0)`.", ExpandRelu},
              FloatFunction<Sigmoid>("sigmoid", "`1 / (1 + exp(-x))`."),
              FloatFunction<Silu>("silu", "`x * sigmoid(x)`."),
              FloatFunction<Softplus>("softplus", "`log(1 + exp(x))`, without overflow."),
              FloatFunction<Gelu>("gelu", "`x / 2 * (1 + erf(x / sqrt(2)))`."),
              FloatFunction<GeluTanh>("gelu_tanh", "GELU by its tanh approximation."),
          }};
}

}  // namespace tilejit::ir
