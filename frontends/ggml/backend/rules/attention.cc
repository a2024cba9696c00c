#include <bit>
#include <cmath>

#include "frontends/ggml/backend/rules/rules.h"

namespace tilejit::ggml::backend {
namespace {

constexpr int kMaxRotaryDim = 8192;  // The limit of the op `rope`.

struct RopeParams {
  int32_t unused, dims, mode, keeps_fractions, trained_context;
  float theta, freq_scale, ext_factor, attention_factor, beta_fast, beta_slow;
  int32_t sections[4];
  int32_t start;
};

RopeParams RopeOf(Node node) { return std::bit_cast<RopeParams>(node->op_params); }

const char* WhyNotRotated(Node node) {
  const RopeParams rope = RopeOf(node);
  if (rope.mode != 0 && rope.mode != GGML_ROPE_TYPE_NEOX) return "its positions have several axes";
  if (!IsFloat(node)) return "it is not on floats";
  if (rope.dims > kMaxRotaryDim) return "it turns too many values of a head";
  // A loader's trial has only zeros. Its factors are then kept in plain memory, where we read them.
  const bool scaled = rope.ext_factor == 0 || (rope.beta_fast > 0 && rope.beta_slow > 0);
  return rope.theta > 1 && rope.freq_scale > 0 && scaled ? nullptr
                                                         : "its frequencies are not valid";
}

Term TranslateRope(Translator& translator, Node node) {
  const RopeParams rope = RopeOf(node);
  const Shape shape = translator.ShapeOf(node->src[0]);
  translator.sizes().Fix(shape[0].Times(shape[1]));
  translator.sizes().Equate(translator.ShapeOf(node->src[1])[0], shape[2]);
  const Axes axes = node->ne[3] > 1 ? AllAxes(shape) : Axes{shape[2], shape[1], shape[0]};
  const Value x = translator.ReadFloats(node->src[0], axes);
  const Value positions = translator.Read(node->src[1], {shape[2]});
  Arg factors;
  if (Node given = node->src[2]) {
    const Size count = translator.sizes().Fix(translator.ShapeOf(given)[0]);
    factors = slice(translator.ReadFloats(given, {count}), 0, rope.dims / 2);
  }
  const bool yarn = rope.ext_factor != 0;
  const auto if_yarn = [&](const Arg& argument) { return yarn ? argument : Arg(); };
  const float magnitude = rope.attention_factor * (yarn ? 1 - 0.1f * std::log(rope.freq_scale) : 1);
  // With no context to scale from, ggml's ramp is that of the shortest.
  const int context = std::max(rope.trained_context, 1);
  return {tilejit::rope(x, positions, rope.theta, rope.mode == 0, rope.dims, rope.start, factors,
                        rope.freq_scale, magnitude, if_yarn(context), if_yarn(rope.beta_fast),
                        if_yarn(rope.beta_slow), if_yarn(rope.keeps_fractions == 0),
                        if_yarn(rope.ext_factor)),
          axes, shape};
}

const char* WhyNotAttended(Node node) {
  Node k = node->src[1], v = node->src[2];
  const auto readable = [](Node cache) { return IsFloat(cache) || IsQuantized(cache); };
  if (!IsFloat(node->src[0]) || !readable(k) || !readable(v)) return "it is not on floats";
  if (k->ne[2] != v->ne[2] || k->ne[3] != v->ne[3]) return "its keys and values have other heads";
  Node mask = node->src[3];
  if (node->src[5] && !(mask && mask->ne[1] == node->ne[2] && mask->ne[3] == node->ne[3])) {
    return "it lists cells without a mask for each";
  }
  return FloatParam(node, 2) < 0 ? "its cap on the scores is negative" : nullptr;
}

// The keys or the values, as [sequences or 1, heads, keys, dim].
Value ReadCache(Translator& translator, Node node, Node cache, const Size& sequences) {
  Sizes& sizes = translator.sizes();
  const Shape shape = translator.ShapeOf(cache);
  sizes.Fix(shape[0].Times(shape[2]));
  const Value value = translator.Read(cache, AllAxes(shape));
  if (cache->ne[3] == 1) return value;
  const int64_t run = node->ne[3] / cache->ne[3];
  sizes.Equate(shape[3].Times(run), sequences);
  return run == 1 ? value : gather(value, translator.Arange(sequences) / run);
}

// Each sequence may list its own cells of a shared cache, and mask only those. Gathering them would
// copy the cache. This spreads the mask over all `keys` instead, and attention skips what it hides.
Value MaskOfCells(Translator& translator, Node node, const Shape& q, const Size& keys) {
  Sizes& sizes = translator.sizes();
  const Shape cells = translator.ShapeOf(node->src[5]), mask = translator.ShapeOf(node->src[3]);
  const Size &listed = cells[0], &sequences = q[3];
  sizes.Equate(cells[1], sequences);
  sizes.Equate(mask[0], listed);
  sizes.Equate(mask[1], q[1]);
  sizes.Equate(mask[3], sequences);
  const Value ids = translator.Read(node->src[5], {sequences, listed});
  const Value first = translator.Reshape(translator.Arange(sequences), {sequences, 1});
  const Value everywhere = where(ids < 0, -1, ids + first * translator.Extent(keys));
  const Value columns = ids * 0 + translator.Arange(listed);
  const Value unlisted = translator.Arange(sequences.Times(keys)) * 0 - 1;
  const Value flat = translator.Reshape(everywhere, {sequences.Times(listed)});
  const Value found =
      scatter(unlisted, flat, translator.Reshape(columns, {sequences.Times(listed)}));
  const Value column = translator.Reshape(found, {sequences, 1, keys});
  const Value given = translator.Read(node->src[3], {sequences, mask[2].Times(q[1]), listed});
  const Value taken = take_along(given, maximum(column, 0));
  const Value spread =
      translator.Reshape(where(column < 0, -INFINITY, taken), {sequences, mask[2], q[1], keys});
  const int64_t heads = sizes.Fix(mask[2]);
  return heads == 1 || heads == node->ne[1] ? spread : translator.Tile(spread, 1, heads, q[2]);
}

Term TranslateAttention(Translator& translator, Node node) {
  Sizes& sizes = translator.sizes();
  Node mask = node->src[3], sinks = node->src[4], cells = node->src[5];
  const Shape q = translator.ShapeOf(node->src[0]);
  const Shape k = translator.ShapeOf(node->src[1]), v = translator.ShapeOf(node->src[2]);
  sizes.Fix(q[0].Times(q[2]));
  sizes.Equate(k[1], v[1]);
  Value queries = translator.ReadFloats(node->src[0], AllAxes(q));
  // As in ggml, queries are rounded to meet bf16 keys, which doubles the speed of the multiplies.
  const bool narrows = node->src[1]->type == GGML_TYPE_BF16;
  if (narrows) queries = cast(queries, bf16);
  const Value keys = ReadCache(translator, node, node->src[1], q[3]);
  const Value values = ReadCache(translator, node, node->src[2], q[3]);
  const float max_bias = FloatParam(node, 1), softcap = FloatParam(node, 2);
  Arg bias, sink;
  if (mask) {
    const Value given = cells ? MaskOfCells(translator, node, q, k[1])
                              : translator.ReadFor(mask, {k[1], q[1], q[2], q[3]}, nullptr);
    bias = given;
    if (max_bias > 0) {
      const Value slopes = AlibiSlopes(translator, node->src[0]->ne[2], max_bias);
      bias = given * translator.Reshape(slopes, {q[2], 1, 1});
    }
  }
  if (sinks) {
    sizes.Fix(translator.ShapeOf(sinks)[0]);
    sink = translator.Read(sinks, {q[2]});
  }
  const Value result =
      attention(queries, keys, values, bias, FloatParam(node, 0),
                "softcap"_a = softcap > 0 ? Arg(softcap) : Arg(), "sinks"_a = sink);
  return {narrows ? cast(result, f32) : result,
          {q[3], q[2], q[1], v[0]},
          {v[0], q[2], q[1], q[3]},
          /*swapped=*/true};
}

}  // namespace

// The heads up to a power of two take powers of 2^(-max_bias / that many), and the rest fall
// between.
Value AlibiSlopes(Translator& translator, int64_t heads, float max_bias) {
  const double first = std::bit_floor(static_cast<uint64_t>(heads));
  const Value head = cast(translator.Arange(heads), f32);
  const Value is_first = head < first, whole = head + 1.0;
  return exp(where(is_first, whole, head + (0.5 - first)) * (-max_bias * std::log(2.0) / first));
}

bool ListsCellTwice(Node node) {
  Node cells = node->op == GGML_OP_FLASH_ATTN_EXT ? node->src[5] : nullptr;
  for (int64_t sequence = 0; cells && sequence < cells->ne[1]; ++sequence) {
    const char* row = static_cast<const char*>(cells->data) + sequence * cells->nb[1];
    std::vector<char> listed(node->src[1]->ne[1]);
    for (const size_t cell : std::span(reinterpret_cast<const int32_t*>(row), cells->ne[0])) {
      if (cell < listed.size() && std::exchange(listed[cell], true)) return true;
    }
  }
  return false;
}

void AddAttentionRules(std::vector<Rule>& rules) {
  rules.push_back({"ROPE", 3, 16, WhyNotRotated, TranslateRope});
  rules.push_back({"FLASH_ATTN_EXT", 6, 5, WhyNotAttended, TranslateAttention});
}

}  // namespace tilejit::ggml::backend
