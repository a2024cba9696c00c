#include "frontends/ggml/backend/rules/experts.h"
#include "frontends/ggml/backend/rules/rules.h"
#include "frontends/ggml/backend/weights.h"

namespace tilejit::ggml::backend {
namespace {

// A model may ask that the activations of a matmul keep at least some precision. These are ggml's
// numbers for "any" and for 8 bits; the lower ones are floats.
constexpr int kActivationPrecisionParam = 3, kAnyPrecision = 0, kEightBits = 30;

const char* WhyNotMultiplied(Node node) {
  Node weights = node->src[0];
  const bool known = (IsFloat(weights) || IsQuantized(weights)) && IsFloat(node->src[1]);
  return known && IsFloat(node) ? nullptr : "it is not floats times weights";
}

// Each matrix of the first operand serves a run of matrices of the second, along both batch axes.
// A run along the inner one is just more rows.
Term TranslateBatched(Translator& translator, Node node, const Shape& w, const Shape& x) {
  Sizes& sizes = translator.sizes();
  Node weights = node->src[0];
  const int64_t run = node->ne[2] / weights->ne[2], outer_run = node->ne[3] / weights->ne[3];
  sizes.Equate(x[2], w[2].Times(run));
  if (weights->ne[3] > 1) sizes.Equate(x[3], w[3].Times(outer_run));
  const Shape shape = {w[1], x[1], x[2], x[3]};
  const Size rows = x[1].Times(run);
  const Value matrices = translator.Read(weights, AllAxes(w));
  const auto multiply = [&](Value left) {
    return Multiply(node, AsActivations(left, weights), matrices);
  };
  if (weights->ne[3] == 1 || outer_run == 1) {
    const Value y = multiply(translator.ReadFloats(node->src[1], {x[3], w[2], rows, x[0]}));
    return {y, {x[3], w[2], rows, w[1]}, shape};
  }
  const Value apart =
      translator.ReadFloats(node->src[1], {w[3], outer_run, w[2], rows.Times(x[0])});
  const Value y = multiply(translator.Reshape(transpose(apart, {0, 2, 1, 3}),
                                              {w[3], w[2], rows.Times(outer_run), x[0]}));
  const Value parted = translator.Reshape(y, {w[3], w[2], outer_run, rows.Times(w[1])});
  return {transpose(parted, {0, 2, 1, 3}), {w[3], outer_run, w[2], rows.Times(w[1])}, shape};
}

Term TranslateMatmul(Translator& translator, Node node) {
  Node weights = node->src[0];
  const Shape w = translator.ShapeOf(weights), x = translator.ShapeOf(node->src[1]);
  translator.sizes().Equate(w[0], x[0]);
  if (!ggml_is_matrix(weights)) return TranslateBatched(translator, node, w, x);
  // Such as an adapter, whose buffer is not marked as holding weights.
  if (weights->op == GGML_OP_NONE) translator.sizes().Fix(w[0].Times(w[1]));
  const Value left = AsActivations(translator.ReadFloats(node->src[1], AxesLike(x, node)), weights);
  const Shape shape = {w[1], x[1], x[2], x[3]};
  return {Multiply(node, left, translator.Read(weights, {w[1], w[0]})), AxesLike(shape, node),
          shape};
}

const char* WhyNotRouted(Node node) {
  constexpr int64_t kMaxSlots = 1024;
  return node->ne[1] > kMaxSlots ? "a token has over 1,024 experts" : WhyNotMultiplied(node);
}

Term TranslateRouted(Translator& translator, Node node) {
  return *translator.experts().Translate(node);
}

// An id of -1 adds nothing.
Term TranslateAddId(Translator& translator, Node node) {
  const Shape shape = translator.ShapeOf(node->src[0]), table = translator.ShapeOf(node->src[1]);
  const Shape slots = translator.ShapeOf(node->src[2]);
  translator.sizes().Equate(table[0], shape[0]);
  translator.sizes().Equate(slots[0], shape[1]);
  translator.sizes().Equate(slots[1], shape[2]);
  const Value x = translator.ReadFloats(node->src[0], AllAxes(shape));
  const Value biases = translator.ReadFloats(node->src[1], {table[1], table[0]});
  const Value ids = translator.Read(node->src[2], {slots[1], slots[0]});
  const Value biased = x + gather(biases, maximum(ids, 0));
  const Value empty = translator.Reshape(ids, {slots[1], slots[0], 1}) < 0;
  return {where(empty, x, biased), AllAxes(shape), shape};
}

const char* WhyNotBiased(Node node) {
  return IsFloat(node->src[0]) && IsFloat(node->src[1]) ? nullptr : "it is not on floats";
}

}  // namespace

Value AsActivations(Value x, Node weight) {
  return ActivationType(weight) == f32 ? x : cast(x, ActivationType(weight));
}

Value Multiply(Node node, Value x, Value weights, const Arg& bias, const Arg& groups) {
  const int precision = node->op_params[kActivationPrecisionParam];
  const bool quantizes = IsQuantized(node->src[0]) && DTypeOf(node->src[0]) != e4m3 &&
                         (precision == kAnyPrecision || precision >= kEightBits);
  const Value y = linear(x, weights, bias, groups, "quantize_x"_a = quantizes);
  return ActivationType(node->src[0]) == f32 ? y : cast(y, f32);
}

void AddMatmulRules(std::vector<Rule>& rules) {
  rules.insert(rules.end(), {
                                {"MUL_MAT", 2, 4, WhyNotMultiplied, TranslateMatmul},
                                {"MUL_MAT_ID", 3, 4, WhyNotRouted, TranslateRouted},
                                {"ADD_ID", 3, 0, WhyNotBiased, TranslateAddId},
                            });
}

}  // namespace tilejit::ggml::backend
