#include <algorithm>
#include <numbers>

#include "tests/conformance/reference/ops.h"
#include "tests/conformance/reference/quantized.h"

namespace tilejit::reference {
namespace {

using ir::DType;
using Op = Ops::mapped_type;
using FloatFunction = Number (*)(Number, Number);
// On unsigned numbers, which wrap.
using IntegerFunction = uint64_t (*)(uint64_t, uint64_t);

const Array kZero{DType::kI64, {}, {Number::Integer(0)}, true};

Array Arithmetic(DType dtype, const Array& a, const Array& b, FloatFunction on_floats,
                 IntegerFunction on_integers) {
  if (FormatOf(dtype).is_float()) return Zip(dtype, AsFloats(a), AsFloats(b), on_floats);
  return Zip(dtype, a, b, [&](Number x, Number y) {
    if (!x.is_exact() || !y.is_exact()) return Number::Unknown();
    return Number::Integer(WrapTo(dtype, on_integers(x.integer, y.integer)));
  });
}

uint64_t IntegerMax(uint64_t a, uint64_t b) { return std::max<int64_t>(a, b); }
uint64_t IntegerMin(uint64_t a, uint64_t b) { return std::min<int64_t>(a, b); }

uint64_t IntegerDivide(uint64_t a, uint64_t b) {
  const int64_t divisor = b;
  return divisor == 0 ? 0 : divisor == -1 ? -a : static_cast<int64_t>(a) / divisor;
}

Op Binary(FloatFunction on_floats, IntegerFunction on_integers) {
  return [=](const Arguments& args) {
    const Array& a = args.Get("a");
    const Array& b = args.Get("b");
    return Values{Arithmetic(Promote({&a, &b}), a, b, on_floats, on_integers)};
  };
}

Results Divide(const Arguments& args) {
  const Array& a = args.Get("a");
  const Array& b = args.Get("b");
  const DType dtype = a.weak && b.weak ? DType::kF32 : Promote({&a, &b});
  return Values{Arithmetic(dtype, a, b, operator/, IntegerDivide)};
}

// The functions ignore their second argument.
Op Unary(FloatFunction on_floats, IntegerFunction on_integers) {
  return [=](const Arguments& args) {
    const Array& x = args.Get("x");
    return Values{Arithmetic(x.dtype, x, kZero, on_floats, on_integers)};
  };
}

Op OnFloats(Number (*function)(Number)) {
  return [=](const Arguments& args) {
    Array x = AsFloats(args.Get("x"));
    std::ranges::transform(x.data, x.data.begin(), function);
    return Values{x};
  };
}

Op Comparison(FloatFunction compare) {
  return [=](const Arguments& args) {
    const Array& a = args.Get("a");
    const Array& b = args.Get("b");
    if (!a.is_float() && !b.is_float()) return Values{Zip(DType::kBool, a, b, compare)};
    return Values{Zip(DType::kBool, AsFloats(a), AsFloats(b), compare)};
  };
}

Number Constant(double value) { return Loosen(Number::Float(value), 0); }

// x * (1 + s) / 2, where s runs from -1 to 1. Near -1 the sum cancels, even in float64, and an
// implementation may either follow the formula or come close to the true `share`.
Number Gate(Number x, Number s, Number share) {
  return Loosen(x * Either((Constant(1) + s) * Constant(0.5), share), 2);
}

Number Gelu(Number x) {
  const Number u = x * Constant(std::sqrt(0.5));
  return Gate(x, Erf(u), Increasing([](double v) { return std::erfc(-v) / 2; }, u, 8));
}

Number GeluTanh(Number x) {
  const Number cubic = x + Constant(0.044715) * x * x * x;
  const Number u = Loosen(Constant(std::sqrt(2 / std::numbers::pi)) * cubic, 4);
  return Gate(x, Tanh(u), Sigmoid(u + u));
}

Results Clamp(const Arguments& args) {
  const Array& x = args.Get("x");
  const Array& lo = args.Get("lo");
  const Array& hi = args.Get("hi");
  const DType dtype = Promote({&x, &lo, &hi});
  const DType wide = FormatOf(dtype).is_float() ? dtype : DType::kI64;
  return Values{Arithmetic(dtype, Arithmetic(wide, x, lo, Max, IntegerMax), hi, Min, IntegerMin)};
}

Results Where(const Arguments& args) {
  const DType dtype = Promote({args.Find("a"), args.Find("b")});
  const auto operand = [&](const char* name) {
    return FormatOf(dtype).is_float() ? AsFloats(args.Get(name)) : Cast(args.Get(name), dtype);
  };
  const Array& c = args.Get("c");
  const Array a = operand("a");
  const Array b = operand("b");
  const Shape shape = BroadcastShapes(c.shape, BroadcastShapes(a.shape, b.shape));
  return Values{Array::Generate(dtype, shape, [&](const Shape& index) {
    if (!c.At(index).is_exact()) return Either(a.At(index), b.At(index));
    return c.At(index).integer ? a.At(index) : b.At(index);
  })};
}

}  // namespace

Ops ElementwiseOps() {
  return {
      {"add", Binary(operator+, [](uint64_t a, uint64_t b) { return a + b; })},
      {"sub", Binary(operator-, [](uint64_t a, uint64_t b) { return a - b; })},
      {"mul", Binary(operator*, [](uint64_t a, uint64_t b) { return a * b; })},
      {"div", Divide},
      {"maximum", Binary(Max, IntegerMax)},
      {"minimum", Binary(Min, IntegerMin)},
      {"neg", Unary([](Number x, Number) { return -x; }, [](uint64_t x, uint64_t) { return -x; })},
      {"abs", Unary([](Number x, Number) { return Abs(x); },
                    [](uint64_t x, uint64_t) { return IntegerMax(x, -x); })},
      {"relu", Unary(Max, IntegerMax)},
      {"round",
       Unary([](Number x, Number) { return Round(x); }, [](uint64_t x, uint64_t) { return x; })},
      {"floor",
       Unary([](Number x, Number) { return Floor(x); }, [](uint64_t x, uint64_t) { return x; })},
      {"less", Comparison(Less)},
      {"less_equal", Comparison(LessEqual)},
      {"greater", Comparison([](Number a, Number b) { return Less(b, a); })},
      {"greater_equal", Comparison([](Number a, Number b) { return LessEqual(b, a); })},
      {"equal", Comparison(Equal)},
      {"not_equal", Comparison([](Number a, Number b) { return Not(Equal(a, b)); })},
      {"exp", OnFloats(Exp)},
      {"log", OnFloats(Log)},
      {"sqrt", OnFloats(Sqrt)},
      {"rsqrt", OnFloats(Rsqrt)},
      {"tanh", OnFloats(Tanh)},
      {"erf", OnFloats(Erf)},
      {"sin", OnFloats(Sin)},
      {"cos", OnFloats(Cos)},
      {"sigmoid", OnFloats(Sigmoid)},
      {"silu", OnFloats([](Number x) { return x * Sigmoid(x); })},
      {"softplus", OnFloats(Softplus)},
      {"gelu", OnFloats(Gelu)},
      {"gelu_tanh", OnFloats(GeluTanh)},
      {"clamp", Clamp},
      {"where", Where},
      {"cast",
       [](const Arguments& args) {
         return Values{
             Cast(Dequantized(args.Get("x")), *ir::ParseDType(args.Get<std::string>("dtype")))};
       }},
  };
}

}  // namespace tilejit::reference
