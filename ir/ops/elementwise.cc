#include <algorithm>

#include "ir/math/functions.h"
#include "ir/ops/families.h"

namespace tilejit::ir {
namespace {

using enum ScalarOp;

// The narrowest integer type that holds an integer number, so that `i8 < 300` is true of all.
DType TypeThatHolds(const Tensor& number) {
  const Node node = number.held.node();
  const auto* constant = node.As<primitive::Constant>();
  if (!constant) return number.dtype;
  const std::optional<int64_t> value = std::get<Dim>(constant->value).constant();
  if (!value) return DType::kI64;
  for (DType dtype : {DType::kI8, DType::kI16, DType::kI32}) {
    if (*value >= Lowest(dtype) && *value <= Highest(dtype)) return dtype;
  }
  return DType::kI64;
}

// Operands brought to one type.
struct Unified {
  std::vector<Expr> operands;
  DType result;

  // Wraps what was computed in a wider integer type.
  Expr Narrow(Expr value) const { return IsFloat(result) ? value : Cast(value, result); }
};

absl::StatusOr<Unified> Unify(Expansion& call, const std::vector<Tensor>& tensors) {
  Unified unified{{}, ResultType(tensors)};
  DType working = unified.result;
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) {
    shapes.push_back(tensor.shape());
    if (tensor.rank() == 0 && IsSignedInteger(tensor.dtype) && IsSignedInteger(working)) {
      working = Promote(working, TypeThatHolds(tensor));
    }
  }
  TJ_RETURN_IF_ERROR(call.CheckBroadcast(shapes));
  for (const Tensor& tensor : tensors) unified.operands.push_back(tensor.For(working));
  return unified;
}

absl::StatusOr<Unified> UnifyForArithmetic(Expansion& call,
                                           const std::vector<absl::string_view>& params) {
  std::vector<Tensor> tensors;
  for (absl::string_view param : params) {
    tensors.push_back(call.tensor(param));
    TJ_RETURN_IF_ERROR(CheckComputable(tensors.back().dtype));
  }
  return Unify(call, tensors);
}

absl::StatusOr<Expr> Arithmetic(ScalarOp op, const std::vector<Expr>& operands) {
  if (operands[0].dtype() != DType::kBool) return Map(op, operands);
  if (op == kAdd || op == kMax) return Map(kOr, operands);
  if (op == kMul || op == kMin) return Map(kAnd, operands);
  if (op == kAbs) return operands[0];
  return BadInput("bool has no such arithmetic; cast it first, as in cast(x, i32)");
}

template <ScalarOp Op>
absl::Status ExpandArithmetic(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Unified unified, Info(Op).arity == 1
                                                 ? UnifyForArithmetic(call, {"x"})
                                                 : UnifyForArithmetic(call, {"a", "b"}));
  TJ_ASSIGN_OR_RETURN(const Expr result, Arithmetic(Op, unified.operands));
  return call.Return(unified.Narrow(result), unified.result);
}

absl::Status ExpandDivide(Expansion& call) {
  const Tensor a = call.tensor("a");
  const Tensor b = call.tensor("b");
  // Whoever writes x * (1 / 2) does not mean zero.
  if (a.rank() == 0 && b.rank() == 0) return call.Return(a.AsFloat() / b.AsFloat(), DType::kF32);
  return ExpandArithmetic<kDiv>(call);
}

template <ScalarOp Op, bool kSwapped = false>
absl::Status ExpandComparison(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(Unified unified, UnifyForArithmetic(call, {"a", "b"}));
  if (kSwapped) std::ranges::reverse(unified.operands);
  for (Expr& operand : unified.operands) {
    if (operand.dtype() == DType::kBool) operand = Cast(operand, DType::kI32);
  }
  return call.Return(Map(Op, unified.operands), DType::kBool);
}

absl::Status ExpandClamp(Expansion& call) {
  TJ_ASSIGN_OR_RETURN(const Unified unified, UnifyForArithmetic(call, {"x", "lo", "hi"}));
  const std::vector<Expr>& operands = unified.operands;
  TJ_ASSIGN_OR_RETURN(const Expr raised, Arithmetic(kMax, {operands[0], operands[1]}));
  TJ_ASSIGN_OR_RETURN(const Expr clamped, Arithmetic(kMin, {raised, operands[2]}));
  return call.Return(unified.Narrow(clamped), unified.result);
}

absl::Status ExpandWhere(Expansion& call) {
  const Tensor c = call.tensor("c");
  const Tensor a = call.tensor("a");
  const Tensor b = call.tensor("b");
  if (c.dtype != DType::kBool) return BadInput("'c' must be bool; compare it, as in c != 0");
  TJ_RETURN_IF_ERROR(call.CheckBroadcast({c.shape(), a.shape(), b.shape()}));
  // The condition counts as a tensor, so that where(c, 1, 0) is i32, as c + 1 is.
  TJ_ASSIGN_OR_RETURN(const Unified unified, Unify(call, {a, b, c}));
  return call.Return(unified.Narrow(Select(c.held, unified.operands[0], unified.operands[1])),
                     unified.result);
}

absl::Status ExpandCast(Expansion& call) {
  const DType dtype = *ParseDType(call.word("dtype"));
  TJ_ASSIGN_OR_RETURN(const Tensor x, Dequantized(call, call.tensor("x")));
  return call.Return(Cast(x.held, dtype), dtype);
}

// The op that is being expanded has the name of a row of ir/math/functions.cc.
absl::Status ExpandFunction(Expansion& call) {
  const Tensor x = call.tensor("x");
  TJ_RETURN_IF_ERROR(CheckComputable(x.dtype));
  const ScalarOp op = *ParseScalarOp(call.op().name);
  if (!IsFloat(x.dtype) && FunctionOf(op).keeps_integers) return call.Return({x});
  return call.Return(Map(op, {x.AsFloat()}), x.FloatType());
}

OpDef Binary(absl::string_view name, absl::string_view symbol, absl::string_view doc,
             absl::Status (*expand)(Expansion&)) {
  return {name, {Required("a"), Required("b")}, {"y"}, doc, expand, symbol};
}

ParamDef DTypeParam() {
  ParamDef param = Required("dtype", ParamKind::kWord);
  for (DType dtype : kPlainDTypes) param.words.push_back(Name(dtype));
  return param;
}

Expr Rsqrt(Expr x) { return 1.0 / Sqrt(x); }

}  // namespace

OpGroup ElementwiseOps() {
  const std::vector<ParamDef> x = {Required("x")};
  OpGroup group = {
      "Elementwise",
      {
          Binary("add", "+", "Sum. On bools, or.", ExpandArithmetic<kAdd>),
          Binary("sub", "-", "Difference.", ExpandArithmetic<kSub>),
          Binary("mul", "*", "Product. On bools, and.", ExpandArithmetic<kMul>),
          Binary("div", "/",
                 "Quotient. Integer tensors truncate toward zero: x / 0 is 0, and the lowest value "
                 "/ -1 wraps. Two plain numbers divide as floats.",
                 ExpandDivide),
          {"neg", x, {"y"}, "Negation.", ExpandArithmetic<kNeg>, "-"},
          Binary("less", "<", "Gives bool.", ExpandComparison<kLess>),
          Binary("less_equal", "<=", "Gives bool.", ExpandComparison<kLessEqual>),
          Binary("greater", ">", "Gives bool.", ExpandComparison<kLess, true>),
          Binary("greater_equal", ">=", "Gives bool.", ExpandComparison<kLessEqual, true>),
          Binary("equal", "==", "Gives bool.", ExpandComparison<kEqual>),
          Binary("not_equal", "!=", "Gives bool; the only comparison that is true of NaN.",
                 ExpandComparison<kNotEqual>),
          Binary("maximum", "", "The larger. NaN propagates.", ExpandArithmetic<kMax>),
          Binary("minimum", "", "The smaller. NaN propagates.", ExpandArithmetic<kMin>),
          {"clamp",
           {Required("x"), Required("lo"), Required("hi")},
           {"y"},
           "`minimum(maximum(x, lo), hi)`.",
           ExpandClamp},
          {"where",
           {Required("c"), Required("a"), Required("b")},
           {"y"},
           "`a` where the bool `c` is true, else `b`.",
           ExpandWhere},
          {"cast",
           {MaybeQuantized(Required("x")), DTypeParam()},
           {"y"},
           "To a float: rounds to nearest even. Float to integer: truncates and saturates, and NaN "
           "gives 0. Integer to integer: wraps. To bool: `x != 0`. A [quantized](formats.md) `x` "
           "is decoded first.",
           ExpandCast},
          {"abs", x, {"y"}, "Magnitude. The lowest integer wraps.", ExpandArithmetic<kAbs>},
          FloatFunction<Sqrt>("sqrt", "Square root."),
          FloatFunction<Rsqrt>("rsqrt", "`1 / sqrt(x)`."),
      }};
  for (const ScalarFunction& function : Functions()) {
    if (function.doc.empty()) continue;
    group.ops.push_back({function.info.name, x, {"y"}, function.doc, ExpandFunction});
  }
  return group;
}

}  // namespace tilejit::ir
