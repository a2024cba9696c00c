#include "tests/conformance/cases.h"

namespace tilejit::conformance {

std::vector<Case> AttentionCases() {
  return {
      {"attention", {"f32 f32", "f16 bf16", "f32 f16", "bf16 f32"}, R"(
        input q: $0[2, m, 17]
        input keys: $1[1, n, 17]
        input values: $1[1, n, 9]
        output y = attention(q, keys, values))"},
      {"attention_causal", {"f32 f32", "f32 bf16", "f16 f16"}, R"(
        input q: $0[2, 4, m, 8]
        input keys: $1[2, n, 8]
        input values: $1[2, 2, n, 4]
        output y = attention(q, keys, values, causal=true, scale=0.25) * 2)"},
      {"attention_windowed", {"f32 f32", "bf16 bf16"}, R"(
        input q: $0[m, 4, 16]
        input keys: $1[n, 2, 16]
        input sinks: $0[4]
        cache = transpose(keys, [1, 0, 2])
        heads = attention(transpose(q, [1, 0, 2]), cache, cache, window=20, sinks=sinks, softcap=3)
        output y = transpose(heads, [1, 0, 2]))"},
      {"attention_masked", {"f32 bool", "f32 f16"}, R"(
        input q: $0[2, m, 8]
        input keys: $0[1, n, 8]
        input mask: $1[m, n]
        input sparse: f32[2, 1, n]
        output y = attention(q, keys, keys, mask=mask)
        output of_few = attention(q, keys, keys, mask=where(sparse == 0, -inf, sparse)))"},
      {"attention_quantized", {"f32 q8_0", "bf16 q4_0"}, R"(
        input q: $0[2, m, 32]
        weight keys: $1[1, n, 32]
        weight values: $1[1, n, 64]
        output y = attention(q, keys, values, causal=true))"},
      {"own_score_rule", {"f32", "bf16"}, R"(
        input q: $0[2, m, 16]
        input keys: $0[2, n, 16]
        input values: $0[2, n, 5]
        input bias: f32[2, 1, n]
        output y = matmul(softmax(linear(q, keys) / 4 + bias), values))"},
  };
}

}  // namespace tilejit::conformance
