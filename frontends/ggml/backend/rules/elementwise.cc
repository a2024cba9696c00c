#include "frontends/ggml/backend/rules/rules.h"

namespace tilejit::ggml::backend {
namespace {

Term TranslateUnary(Translator& translator, Node node) {
  Term term = translator.TermOf(node->src[0]);
  term.value = RuleFor(node)->map(node, AsF32(term.value, node->src[0]), {});
  return term;
}

Term TranslateBinary(Translator& translator, Node node) {
  const Shape shape = translator.ShapeOf(node->src[0]);
  const Value b = AsF32(translator.ReadFor(node->src[1], shape, node), node->src[1]);
  const Axes axes = AxesLike(shape, node);
  return {RuleFor(node)->map(node, translator.ReadFloats(node->src[0], axes), b), axes, shape};
}

// With one operand, each row holds the gate and then the values, or the reverse if swapped.
Term TranslateGated(Translator& translator, Node node) {
  if (node->src[1] != nullptr) return TranslateBinary(translator, node);
  Shape shape = translator.ShapeOf(node->src[0]);
  translator.sizes().Fix(shape[0]);
  const Value both = translator.ReadFloats(node->src[0], AxesLike(shape, node));
  const int64_t width = node->ne[0];
  const auto half = [&](bool second) { return slice(both, second * width, (second + 1) * width); };
  const bool swapped = node->op_params[1] != 0;
  const Value gate = half(swapped), up = half(!swapped);
  shape[0] = width;
  return {RuleFor(node)->map(node, gate, up), AxesLike(shape, node), shape};
}

Value QuickGelu(Value x) { return x * sigmoid(x * 1.702); }

Value Scale(Node node, Value x, Value) {
  const Value scaled = x * FloatParam(node, 0);
  return FloatParam(node, 1) == 0 ? scaled : scaled + FloatParam(node, 1);
}

Value HardSigmoid(Value x) { return clamp((x + 3.0) / 6.0, 0.0, 1.0); }

Value OpenAiSwiglu(Node node, Value gate, Value up) {
  const float alpha = FloatParam(node, 2), limit = FloatParam(node, 3);
  const Value x = minimum(gate, limit);
  const Value activated = x * sigmoid(x * alpha);
  return activated * (clamp(up, -limit, limit) + 1.0);
}

Value ClampedSwiglu(Node node, Value gate, Value up) {
  const float limit = FloatParam(node, 3);
  const Value activated = silu(minimum(gate, limit));
  return activated * clamp(up, -limit, limit);
}

}  // namespace

void AddElementwiseRules(std::vector<Rule>& rules) {
  using Map = decltype(Rule::map);
  const auto unary = [&](std::string_view name, int params, Map map) {
    rules.push_back({name, 1, params, UnlessAllFloats, TranslateUnary, true, map});
  };
  const auto binary = [&](std::string_view name, Map map) {
    rules.push_back({name, 2, 0, UnlessAllFloats, TranslateBinary, true, map});
  };
  const auto gated = [&](std::string_view name, int params, Map map) {
    rules.push_back({name, 2, params, UnlessAllFloats, TranslateGated, true, map});
  };
  binary("ADD", [](Node, Value a, Value b) { return a + b; });
  binary("SUB", [](Node, Value a, Value b) { return a - b; });
  binary("MUL", [](Node, Value a, Value b) { return a * b; });
  binary("DIV", [](Node, Value a, Value b) { return a / b; });

  unary("SQR", 0, [](Node, Value x, Value) { return x * x; });
  unary("SQRT", 0, [](Node, Value x, Value) { return sqrt(x); });
  unary("LOG", 0, [](Node, Value x, Value) { return log(x); });
  unary("SIN", 0, [](Node, Value x, Value) { return sin(x); });
  unary("COS", 0, [](Node, Value x, Value) { return cos(x); });
  unary("SCALE", 2, Scale);
  unary("CLAMP", 2, [](Node node, Value x, Value) {
    return clamp(x, FloatParam(node, 0), FloatParam(node, 1));
  });
  unary("FILL", 1, [](Node node, Value x, Value) {
    return where(x < 0.0, FloatParam(node, 0), FloatParam(node, 0));
  });

  // The first parameter of these is which one it is.
  unary("ABS", 1, [](Node, Value x, Value) { return abs(x); });
  unary("NEG", 1, [](Node, Value x, Value) { return -x; });
  unary("SGN", 1, [](Node, Value x, Value) { return where(x < 0.0, -1.0, cast(x > 0.0, f32)); });
  unary("STEP", 1, [](Node, Value x, Value) { return cast(x > 0.0, f32); });
  unary("FLOOR", 1, [](Node, Value x, Value) { return floor(x); });
  unary("CEIL", 1, [](Node, Value x, Value) { return -floor(-x); });
  unary("EXP", 1, [](Node, Value x, Value) { return exp(x); });
  unary("TANH", 1, [](Node, Value x, Value) { return tanh(x); });
  unary("RELU", 1, [](Node, Value x, Value) { return relu(x); });
  unary("SIGMOID", 1, [](Node, Value x, Value) { return sigmoid(x); });
  unary("SILU", 1, [](Node, Value x, Value) { return silu(x); });
  unary("SOFTPLUS", 1, [](Node, Value x, Value) { return softplus(x); });
  unary("GELU", 1, [](Node, Value x, Value) { return gelu_tanh(x); });
  unary("GELU_ERF", 1, [](Node, Value x, Value) { return gelu(x); });
  unary("GELU_QUICK", 1, [](Node, Value x, Value) { return QuickGelu(x); });
  unary("HARDSIGMOID", 1, [](Node, Value x, Value) { return HardSigmoid(x); });
  unary("HARDSWISH", 1, [](Node, Value x, Value) { return x * HardSigmoid(x); });

  gated("REGLU", 2, [](Node, Value gate, Value up) { return relu(gate) * up; });
  gated("GEGLU", 2, [](Node, Value gate, Value up) { return gelu_tanh(gate) * up; });
  gated("GEGLU_ERF", 2, [](Node, Value gate, Value up) { return gelu(gate) * up; });
  gated("GEGLU_QUICK", 2, [](Node, Value gate, Value up) { return QuickGelu(gate) * up; });
  gated("SWIGLU", 2, [](Node, Value gate, Value up) { return silu(gate) * up; });
  gated("SWIGLU_OAI", 4, OpenAiSwiglu);
  gated("SWIGLU_CLAMP", 4, ClampedSwiglu);
}

}  // namespace tilejit::ggml::backend
