#include <algorithm>

#include "frontends/ggml/backend/rules/rules.h"

namespace tilejit::ggml::backend {
namespace {

// Applies an op over the last axis of the first operand, which becomes as long as the node's.
template <Value (*op)(Node, Value)>
Term TranslateRows(Translator& translator, Node node) {
  Shape shape = translator.ShapeOf(node->src[0]);
  translator.sizes().Fix(shape[0]);
  const Value y = op(node, translator.ReadFloats(node->src[0], AxesLike(shape, node)));
  shape[0] = node->ne[0];
  return {y, AxesLike(shape, node), shape};
}

Value SumRows(Node, Value x) { return row_sum(x); }
Value MeanOfRows(Node, Value x) { return row_mean(x); }
Value RunningSum(Node, Value x) { return cumsum(x); }
Value LayerNorm(Node node, Value x) { return layer_norm(x, "eps"_a = FloatParam(node, 0)); }
Value RmsNorm(Node node, Value x) { return rms_norm(x, "eps"_a = FloatParam(node, 0)); }
Value L2Norm(Node node, Value x) {
  return x * (1.0 / maximum(sqrt(row_sum(x * x)), FloatParam(node, 0)));
}
Value TopK(Node node, Value x) { return topk(x, node->ne[0])[1]; }
Value Argsort(Node node, Value x) {
  return sort(x, "descending"_a = node->op_params[0] == GGML_SORT_ORDER_DESC)[1];
}

const char* UnlessRanksFloats(Node node) {
  return IsFloat(node->src[0]) ? nullptr : "it is not on floats";
}

Term TranslateSoftmax(Translator& translator, Node node) {
  Node mask = node->src[1], sinks = node->src[2];
  Node like = mask || sinks ? nullptr : node;
  const Shape shape = translator.ShapeOf(node->src[0]);
  const Axes axes = AxesLike(shape, like), per_head = {shape[2], 1, 1};
  const float scale = FloatParam(node, 0), max_bias = FloatParam(node, 1);
  Value scores = translator.ReadFloats(node->src[0], axes);
  if (scale != 1) scores = scores * scale;
  if (mask) {
    Value bias = AsF32(translator.ReadFor(mask, shape, nullptr), mask);
    if (max_bias > 0) {
      const Value slopes = AlibiSlopes(translator, translator.sizes().Fix(shape[2]), max_bias);
      bias = bias * translator.Reshape(slopes, per_head);
    }
    scores = scores + bias;
  }
  if (!sinks) return {softmax(scores), axes, shape};
  translator.sizes().Equate(translator.ShapeOf(sinks)[0], shape[2]);
  const Value sink = translator.ReadFloats(sinks, per_head);
  const Value most = maximum(row_max(scores), sink);
  const Value weights = exp(scores - most), sunk = exp(sink - most);
  return {weights / (row_sum(weights) + sunk), axes, shape};
}

}  // namespace

std::optional<Term> LeadersOfSort(Translator& translator, Node view) {
  Node sorted = RootOf(view);
  if (sorted->op != GGML_OP_ARGSORT || sorted->op_params[0] != GGML_SORT_ORDER_DESC ||
      view->view_offs != 0 || !std::ranges::equal(view->nb, sorted->nb) ||
      !std::equal(view->ne + 1, view->ne + GGML_MAX_DIMS, sorted->ne + 1)) {
    return std::nullopt;
  }
  ggml_tensor leaders = *sorted;
  leaders.ne[0] = view->ne[0];
  return TranslateRows<TopK>(translator, &leaders);
}

void AddRowRules(std::vector<Rule>& rules) {
  rules.insert(rules.end(), {
                                {"SUM_ROWS", 1, 0, UnlessAllFloats, TranslateRows<SumRows>},
                                {"MEAN", 1, 0, UnlessAllFloats, TranslateRows<MeanOfRows>},
                                {"CUMSUM", 1, 0, UnlessAllFloats, TranslateRows<RunningSum>},
                                {"NORM", 1, 1, UnlessAllFloats, TranslateRows<LayerNorm>},
                                {"RMS_NORM", 1, 1, UnlessAllFloats, TranslateRows<RmsNorm>},
                                {"L2_NORM", 1, 1, UnlessAllFloats, TranslateRows<L2Norm>},
                                {"SOFT_MAX", 3, 2, UnlessAllFloats, TranslateSoftmax},
                                {"TOP_K", 1, 0, UnlessRanksFloats, TranslateRows<TopK>, false},
                                {"ARGSORT", 1, 1, UnlessRanksFloats, TranslateRows<Argsort>, false},
                            });
}

}  // namespace tilejit::ggml::backend
