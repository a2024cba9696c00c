// The ops of graph text, under the same names. Any argument may be given by name, in any position
// after those that are not: route(logits, 8, "renormalize"_a = true).
#pragma once

#include <array>

#include "tilejit/cpp/graph.hpp"

namespace tilejit {

// Generated: the ops, by ./dev generate.
// clang-format off

// Elementwise
inline Value add(const Arg& a, const Arg& b) {
  return apply_op<1>("add", a, b)[0];
}
inline Value operator+(const Arg& a, const Arg& b) {
  return apply_op<1>("add", a, b)[0];
}
inline Value sub(const Arg& a, const Arg& b) {
  return apply_op<1>("sub", a, b)[0];
}
inline Value operator-(const Arg& a, const Arg& b) {
  return apply_op<1>("sub", a, b)[0];
}
inline Value mul(const Arg& a, const Arg& b) {
  return apply_op<1>("mul", a, b)[0];
}
inline Value operator*(const Arg& a, const Arg& b) {
  return apply_op<1>("mul", a, b)[0];
}
inline Value div(const Arg& a, const Arg& b) {
  return apply_op<1>("div", a, b)[0];
}
inline Value operator/(const Arg& a, const Arg& b) {
  return apply_op<1>("div", a, b)[0];
}
inline Value neg(const Arg& x) {
  return apply_op<1>("neg", x)[0];
}
inline Value operator-(const Arg& x) {
  return apply_op<1>("neg", x)[0];
}
inline Value less(const Arg& a, const Arg& b) {
  return apply_op<1>("less", a, b)[0];
}
inline Value operator<(const Arg& a, const Arg& b) {
  return apply_op<1>("less", a, b)[0];
}
inline Value less_equal(const Arg& a, const Arg& b) {
  return apply_op<1>("less_equal", a, b)[0];
}
inline Value operator<=(const Arg& a, const Arg& b) {
  return apply_op<1>("less_equal", a, b)[0];
}
inline Value greater(const Arg& a, const Arg& b) {
  return apply_op<1>("greater", a, b)[0];
}
inline Value operator>(const Arg& a, const Arg& b) {
  return apply_op<1>("greater", a, b)[0];
}
inline Value greater_equal(const Arg& a, const Arg& b) {
  return apply_op<1>("greater_equal", a, b)[0];
}
inline Value operator>=(const Arg& a, const Arg& b) {
  return apply_op<1>("greater_equal", a, b)[0];
}
inline Value equal(const Arg& a, const Arg& b) {
  return apply_op<1>("equal", a, b)[0];
}
inline Value operator==(const Arg& a, const Arg& b) {
  return apply_op<1>("equal", a, b)[0];
}
inline Value not_equal(const Arg& a, const Arg& b) {
  return apply_op<1>("not_equal", a, b)[0];
}
inline Value operator!=(const Arg& a, const Arg& b) {
  return apply_op<1>("not_equal", a, b)[0];
}
inline Value maximum(const Arg& a, const Arg& b) {
  return apply_op<1>("maximum", a, b)[0];
}
inline Value minimum(const Arg& a, const Arg& b) {
  return apply_op<1>("minimum", a, b)[0];
}
inline Value clamp(const Arg& x, const Arg& lo, const Arg& hi) {
  return apply_op<1>("clamp", x, lo, hi)[0];
}
inline Value where(const Arg& c, const Arg& a, const Arg& b) {
  return apply_op<1>("where", c, a, b)[0];
}
inline Value cast(const Arg& x, const Arg& dtype) {
  return apply_op<1>("cast", x, dtype)[0];
}
inline Value abs(const Arg& x) {
  return apply_op<1>("abs", x)[0];
}
inline Value sqrt(const Arg& x) {
  return apply_op<1>("sqrt", x)[0];
}
inline Value rsqrt(const Arg& x) {
  return apply_op<1>("rsqrt", x)[0];
}
inline Value round(const Arg& x) {
  return apply_op<1>("round", x)[0];
}
inline Value exp(const Arg& x) {
  return apply_op<1>("exp", x)[0];
}
inline Value log(const Arg& x) {
  return apply_op<1>("log", x)[0];
}
inline Value tanh(const Arg& x) {
  return apply_op<1>("tanh", x)[0];
}
inline Value erf(const Arg& x) {
  return apply_op<1>("erf", x)[0];
}
inline Value sin(const Arg& x) {
  return apply_op<1>("sin", x)[0];
}
inline Value cos(const Arg& x) {
  return apply_op<1>("cos", x)[0];
}
inline Value floor(const Arg& x) {
  return apply_op<1>("floor", x)[0];
}

// Activations
inline Value relu(const Arg& x) {
  return apply_op<1>("relu", x)[0];
}
inline Value sigmoid(const Arg& x) {
  return apply_op<1>("sigmoid", x)[0];
}
inline Value silu(const Arg& x) {
  return apply_op<1>("silu", x)[0];
}
inline Value softplus(const Arg& x) {
  return apply_op<1>("softplus", x)[0];
}
inline Value gelu(const Arg& x) {
  return apply_op<1>("gelu", x)[0];
}
inline Value gelu_tanh(const Arg& x) {
  return apply_op<1>("gelu_tanh", x)[0];
}

// Over the last axis
inline Value row_sum(const Arg& x) {
  return apply_op<1>("row_sum", x)[0];
}
inline Value row_mean(const Arg& x) {
  return apply_op<1>("row_mean", x)[0];
}
inline Value row_max(const Arg& x) {
  return apply_op<1>("row_max", x)[0];
}
inline Value row_min(const Arg& x) {
  return apply_op<1>("row_min", x)[0];
}
inline Value row_argmax(const Arg& x) {
  return apply_op<1>("row_argmax", x)[0];
}
inline Value cumsum(const Arg& x) {
  return apply_op<1>("cumsum", x)[0];
}
inline Value softmax(const Arg& x) {
  return apply_op<1>("softmax", x)[0];
}
inline Value log_softmax(const Arg& x) {
  return apply_op<1>("log_softmax", x)[0];
}
inline Value rms_norm(const Arg& x, const Arg& gamma = {}, const Arg& eps = {}) {
  return apply_op<1>("rms_norm", x, gamma, eps)[0];
}
inline Value layer_norm(const Arg& x, const Arg& gamma = {}, const Arg& beta = {},
    const Arg& eps = {}) {
  return apply_op<1>("layer_norm", x, gamma, beta, eps)[0];
}
// values, ids
inline std::array<Value, 2> topk(const Arg& x, const Arg& k) {
  return apply_op<2>("topk", x, k);
}
// values, ids
inline std::array<Value, 2> sort(const Arg& x, const Arg& descending = {}) {
  return apply_op<2>("sort", x, descending);
}
// q, scale
inline std::array<Value, 2> quantize(const Arg& x) {
  return apply_op<2>("quantize", x);
}

// Matmuls
inline Value linear(const Arg& x, const Arg& w, const Arg& bias = {}, const Arg& groups = {},
    const Arg& x_scale = {}, const Arg& w_scale = {}, const Arg& block = {},
    const Arg& quantize_x = {}, const Arg& mx = {}, const Arg& w_zero = {},
    const Arg& tensor_scale = {}, const Arg& x_block = {}) {
  return apply_op<1>("linear", x, w, bias, groups, x_scale, w_scale, block, quantize_x, mx,
      w_zero, tensor_scale, x_block)[0];
}
inline Value matmul(const Arg& a, const Arg& b, const Arg& bias = {}, const Arg& groups = {},
    const Arg& x_scale = {}, const Arg& w_scale = {}) {
  return apply_op<1>("matmul", a, b, bias, groups, x_scale, w_scale)[0];
}
inline Value attention(const Arg& q, const Arg& k, const Arg& v, const Arg& mask = {},
    const Arg& scale = {}, const Arg& causal = {}, const Arg& window = {},
    const Arg& softcap = {}, const Arg& sinks = {}) {
  return apply_op<1>("attention", q, k, v, mask, scale, causal, window, softcap, sinks)[0];
}

// Experts
// weights, ids
inline std::array<Value, 2> route(const Arg& logits, const Arg& k, const Arg& score = {},
    const Arg& renormalize = {}, const Arg& bias = {}, const Arg& expert_groups = {},
    const Arg& top_groups = {}, const Arg& group_top = {}, const Arg& scale = {}) {
  return apply_op<2>("route", logits, k, score, renormalize, bias, expert_groups, top_groups,
      group_top, scale);
}
inline Value grouping(const Arg& sizes) {
  return apply_op<1>("grouping", sizes)[0];
}
inline Value combine(const Arg& rows, const Arg& groups, const Arg& weights = {}) {
  return apply_op<1>("combine", rows, groups, weights)[0];
}
inline Value group_sizes(const Arg& groups) {
  return apply_op<1>("group_sizes", groups)[0];
}

// Across ranks
inline Value allreduce(const Arg& x) {
  return apply_op<1>("allreduce", x)[0];
}

// Views
inline Value reshape(const Arg& x, const Arg& shape) {
  return apply_op<1>("reshape", x, shape)[0];
}
inline Value transpose(const Arg& x, const Arg& axes = {}) {
  return apply_op<1>("transpose", x, axes)[0];
}
inline Value slice(const Arg& x, const Arg& start = {}, const Arg& stop = {},
    const Arg& step = {}, const Arg& axis = {}) {
  return apply_op<1>("slice", x, start, stop, step, axis)[0];
}
inline Value gather(const Arg& x, const Arg& ids, const Arg& axis = {}) {
  return apply_op<1>("gather", x, ids, axis)[0];
}
inline Value take_along(const Arg& x, const Arg& ids) {
  return apply_op<1>("take_along", x, ids)[0];
}
inline Value scatter(const Arg& x, const Arg& ids, const Arg& rows, const Arg& axis = {}) {
  return apply_op<1>("scatter", x, ids, rows, axis)[0];
}
inline Value concat(const Arg& a, const Arg& b, const Arg& axis = {}) {
  return apply_op<1>("concat", a, b, axis)[0];
}

// Positions
inline Value arange(const Arg& n) {
  return apply_op<1>("arange", n)[0];
}
inline Value rope(const Arg& x, const Arg& positions, const Arg& theta = {},
    const Arg& interleaved = {}, const Arg& rotary_dim = {}, const Arg& rotary_start = {},
    const Arg& freq_factors = {}, const Arg& freq_scale = {}, const Arg& attention_factor = {},
    const Arg& yarn_context = {}, const Arg& beta_fast = {}, const Arg& beta_slow = {},
    const Arg& truncate = {}, const Arg& ext_factor = {}) {
  return apply_op<1>("rope", x, positions, theta, interleaved, rotary_dim, rotary_start,
      freq_factors, freq_scale, attention_factor, yarn_context, beta_fast, beta_slow, truncate,
      ext_factor)[0];
}

// clang-format on
// End of generated lines.

// rows, groups
inline std::array<Value, 2> dispatch(const Arg& x, const Arg& ids, const Arg& experts) {
  return apply_op<2>("dispatch", x, ids, experts);
}
// rows, scales, groups
inline std::array<Value, 3> dispatch(const Arg& x, const Arg& ids, const Arg& experts,
                                     const Arg& scale) {
  return apply_op<3>("dispatch", x, ids, experts, scale);
}
// rows, groups, with a map and no scale. Four arguments to `dispatch` would give three results.
inline std::array<Value, 2> dispatch_sharded(const Arg& x, const Arg& ids, const Arg& experts,
                                             const Arg& map) {
  return apply_op<2>("dispatch", x, ids, experts, Arg(), map);
}
// rows, scales, groups
inline std::array<Value, 3> dispatch(const Arg& x, const Arg& ids, const Arg& experts,
                                     const Arg& scale, const Arg& map) {
  return apply_op<3>("dispatch", x, ids, experts, scale, map);
}

}  // namespace tilejit
