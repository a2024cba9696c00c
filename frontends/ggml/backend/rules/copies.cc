#include <algorithm>

#include "frontends/ggml/backend/rules/rules.h"

namespace tilejit::ggml::backend {
namespace {

Value AsTypeOf(Node node, Value value, DType given) {
  return given == DTypeOf(node) ? value : cast(value, DTypeOf(node));
}

const char* WhyNotCopied(Node node) {
  return IsQuantized(node) ? "only SET_ROWS writes a quantized type" : nullptr;
}

Term TranslateCopy(Translator& translator, Node node) {
  Term term = translator.TermOf(node->src[0]);
  term.value = AsTypeOf(node, term.value, DTypeOf(node->src[0]));
  term.shape = translator.Reshaped(term.shape, node);
  return term;
}

Term TranslateConcat(Translator& translator, Node node) {
  const int joined = node->op_params[0];
  const Shape first = translator.ShapeOf(node->src[0]), second = translator.ShapeOf(node->src[1]);
  Shape shape = first;
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
    if (axis != joined) translator.sizes().Equate(first[axis], second[axis]);
  }
  shape[joined] = translator.sizes().Fix(first[joined]) + translator.sizes().Fix(second[joined]);
  const int place = joined == 0 ? -1
                                : -2 - std::count_if(node->ne + 1, node->ne + joined,
                                                     [](int64_t size) { return size > 1; });
  const Value a = translator.Read(node->src[0], AxesLike(first, node));
  const Value b = translator.Read(node->src[1], AxesLike(second, node));
  return {concat(a, b, place), AxesLike(shape, node), shape};
}

// A concatenation along the tokens, as before a convolution, would be compiled for each length.
const char* WhyNotConcatenated(Node node) {
  if (node->op_params[0] == 0 && node->src[1]->ne[0] > 1 && ggml_is_transposed(node->src[1])) {
    return "it joins along the tokens";
  }
  return WhyNotCopied(node);
}

Term TranslateRepeat(Translator& translator, Node node) {
  Node source = node->src[0];
  const Shape from = translator.ShapeOf(source);
  Shape shape = from;
  Value value = translator.Read(source, AllAxes(from));
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
    if (source->ne[axis] == node->ne[axis]) continue;
    shape[axis] = translator.sizes().Symbol(node, axis, node->ne[axis]);
    if (source->ne[axis] > 1) {
      value = translator.Tile(value, -1 - axis, translator.sizes().Fix(from[axis]), shape[axis]);
      continue;
    }
    Axes along(axis + 1, 1);
    along[0] = shape[axis];
    value = where(translator.Reshape(translator.Arange(shape[axis]), along) < 0, value, value);
  }
  return {value, AllAxes(shape), shape};
}

// Ids of rows in each of `batches` matrices, as ids of rows in all of them together.
Value IdsAcrossBatches(Translator& translator, Value ids, const Size& count, const Size& batches,
                       const Size& rows) {
  if (translator.sizes().ValueOf(batches) == 1) return ids;
  const Value starts = translator.Arange(batches) * translator.Extent(rows);
  const Value per_batch = translator.Reshape(ids, {batches, count});
  return translator.Reshape(per_batch + translator.Reshape(starts, {batches, 1}),
                            {batches.Times(count)});
}

const char* WhyNotGathered(Node node) {
  Node table = node->src[0];
  if (IsQuantized(table) && !ggml_is_matrix(table) && !ggml_is_contiguous(table)) {
    return "its quantized matrices are not adjacent";
  }
  return table->ne[2] == node->ne[2] && table->ne[3] == node->ne[3] ? nullptr : "it broadcasts";
}

Term TranslateGetRows(Translator& translator, Node node) {
  Node table = node->src[0], ids = node->src[1];
  const Shape from = translator.ShapeOf(table), chosen = translator.ShapeOf(ids);
  translator.sizes().Equate(from[2], chosen[1]);
  translator.sizes().Equate(from[3], chosen[2]);
  const Shape shape = {from[0], chosen[0], from[2], from[3]};
  const DType given = IsQuantized(table) ? f32 : DTypeOf(table);
  if (table->ne[0] == 1) {  // Such as the scores of the chosen experts.
    const Axes axes = AxesLike(chosen, ids);
    const Value rows = translator.Read(table, AxesLike({from[1], from[2], from[3], 1}, ids));
    return {AsTypeOf(node, take_along(rows, translator.Read(ids, axes)), given), axes, shape};
  }
  const Size batches = from[2].Times(from[3]), count = batches.Times(chosen[0]);
  const Value places =
      IdsAcrossBatches(translator, translator.Read(ids, {count}), chosen[0], batches, from[1]);
  const Value rows = translator.Read(table, {batches.Times(from[1]), from[0]});
  return {AsTypeOf(node, gather(rows, places), given), {count, from[0]}, shape};
}

const char* WhyNotScattered(Node node) {
  if (!IsFloat(node) && node->type != GGML_TYPE_Q8_0 && node->type != GGML_TYPE_Q4_0) {
    return "tilejit does not quantize to this type";
  }
  return ggml_is_matrix(node) || ggml_is_contiguous(node) ? nullptr
                                                          : "its matrices are not adjacent";
}

Term TranslateSetRows(Translator& translator, Node node) {
  Node rows = node->src[0], ids = node->src[1], cache = node->src[2];
  const Shape shape = translator.ShapeOf(cache), given = translator.ShapeOf(rows);
  for (int axis : {0, 2, 3}) translator.sizes().Equate(shape[axis], given[axis]);
  const Shape slots = {given[1], given[2], given[3], 1};
  const Size batches = shape[2].Times(shape[3]);
  const Axes axes = {batches.Times(shape[1]), shape[0]};
  Value places;
  if (ggml_is_matrix(node)) {
    translator.sizes().Equate(translator.ShapeOf(ids)[0], given[1]);
    places = translator.Read(ids, {given[1]});
  } else {
    const Value starts = translator.Arange(batches) * translator.Extent(shape[1]);
    const Value within = translator.ReadFor(ids, slots, nullptr);
    places = translator.Reshape(within + translator.Reshape(starts, {shape[3], shape[2], 1}),
                                {batches.Times(given[1])});
  }
  translator.sizes().Fix(shape[0]);
  if (!ggml_is_matrix(node)) translator.sizes().Fix(shape[1]);
  const Value values = translator.Read(rows, {batches.Times(given[1]), shape[0]});
  return {scatter(translator.ReadInPlace(cache, axes), places, values), axes, shape};
}

}  // namespace

void AddCopyRules(std::vector<Rule>& rules) {
  rules.insert(rules.end(), {
                                {"CPY", 2, 0, WhyNotCopied, TranslateCopy, false},
                                {"DUP", 1, 0, WhyNotCopied, TranslateCopy, false},
                                {"CONT", 1, 0, WhyNotCopied, TranslateCopy, false},
                                {"CONCAT", 2, 1, WhyNotConcatenated, TranslateConcat, false},
                                {"REPEAT", 1, 0, WhyNotCopied, TranslateRepeat, false},
                                {"GET_ROWS", 2, 0, WhyNotGathered, TranslateGetRows, false},
                                {"SET_ROWS", 3, 0, WhyNotScattered, TranslateSetRows, false},
                            });
}

}  // namespace tilejit::ggml::backend
