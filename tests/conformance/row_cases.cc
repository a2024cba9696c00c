#include "tests/conformance/cases.h"

namespace tilejit::conformance {

std::vector<Case> RowCases() {
  return {
      {"row_sum", {"f32", "f16", "bf16", "i8", "i16", "i32", "i64", "bool"}, R"(
        input spiked: $0[m, n]
        output y = row_sum(spiked))"},
      {"row_statistics", {"f32", "f16", "bf16", "i8", "i16", "i32", "i64", "bool"}, R"(
        input spiked: $0[m, n]
        output mean = row_mean(spiked)
        output high = row_max(spiked)
        output low = row_min(spiked))"},
      {"row_argmax", {"f32", "f16", "bf16", "i8", "i16", "i32"}, R"(
        input spiked: $0[m, n]
        input tied: $0[m, n]
        output plain = row_argmax(spiked)
        output of_ties = row_argmax(tied))"},
      {"topk", {"f32", "f16", "bf16", "i8", "i16", "i32"}, R"(
        input spiked: $0[m, n]
        input tied: $0[m, n]
        values, ids = topk(spiked, k=4)
        tied_values, tied_ids = topk(tied, k=15)
        output values, ids, tied_values, tied_ids)"},
      {"topk_of_all", {"f32"}, R"(
        input tied: $0[m, 17]
        values, ids = topk(tied, k=17)
        output values, ids)"},
      {"sort", {"f32", "f16", "i32", "bool"}, R"(
        input wild: $0[m, n]
        input tied: $0[m, n]
        values, ids = sort(wild)
        tied_values, tied_ids = sort(tied, descending=true)
        output values, ids, tied_values, tied_ids)"},
      {"sort_rank_4", {"f32"}, R"(
        input tied: $0[2, m, 2, n]
        values, ids = sort(-tied)
        output ids)"},
      {"cumsum", {"f32", "bf16", "i8", "i64"}, R"(
        input spiked: $0[m, n]
        output y = cumsum(spiked)
        output of_shares = cumsum(softmax(spiked * 0.01)))"},
      {"arange", {"i32", "f32"}, R"(
        input x: $0[m, n]
        output plain = arange(2*n + 1)
        output grid = x + reshape(arange(m), [m, 1]) * arange(n))"},
      {"rope", {"f32 i32", "bf16 i64"}, R"(
        input x: $0[m, 2, 32]
        input ids_of_300: $1[m]
        input gamma: $0[32]
        output halves = rope(rms_norm(x, gamma), ids_of_300)
        output pairs = rope(x, ids_of_300, theta=500, interleaved=true))"},
      {"rope_partial", {"f32", "bf16"}, R"(
        input x: $0[2, 3, 1, n]
        input positions: f32[2, 3]
        output halves = rope(x, positions * 9, rotary_dim=10)
        output pairs = cast(rope(x, 7, interleaved=true, rotary_dim=2, rotary_start=3), f16))"},
      {"rope_of_the_widest_head", {"f32"}, R"(
        input x: $0[1, 1, 8192]
        output y = rope(x, 3))"},
      {"rope_scaled", {"f32"}, R"(
        input x: $0[5, 1, 64]
        input ids_of_900: i32[5]
        input factors: $0[32]
        output linear = rope(x, ids_of_900, freq_factors=abs(factors) + 1, freq_scale=0.25)
        output yarn = rope(x, ids_of_900, freq_scale=0.125, yarn_context=512)
        output tuned = rope(x, ids_of_900, interleaved=true, freq_scale=0.25, attention_factor=1.5,
                            yarn_context=256, beta_fast=16, beta_slow=2, truncate=false,
                            ext_factor=0.5))"},
      {"softmax", {"f32", "f16", "bf16"}, R"(
        input spiked: $0[m, n]
        output y = softmax(spiked)
        output steep = softmax(spiked * 100)
        output logs = log_softmax(spiked))"},
      {"rms_norm", {"f32 f32", "f16 f16", "bf16 bf16", "bf16 f32"}, R"(
        input spiked: $0[m, n]
        input gamma: $1[n]
        output y = rms_norm(spiked, gamma, eps=0.25)
        output bare = rms_norm(spiked / 1024))"},
      {"layer_norm", {"f32 f32", "f16 f32", "bf16 bf16"}, R"(
        input spiked: $0[m, n]
        input gamma: $1[n]
        input beta: $1[n]
        output y = layer_norm(spiked, gamma, beta, eps=0.25)
        output bare = layer_norm(spiked / 256))"},
      {"quantize", {"f32", "f16", "bf16"}, R"(
        input spiked: $0[m, n]
        input keep: bool[m, 1]
        codes, scale = quantize(where(keep, spiked, 0))
        output codes, scale)"},
      {"columns", {"f32", "bf16", "i8", "i64"}, R"(
        input spiked: $0[m, n]
        input deep: $0[2, m, n]
        columns = transpose(spiked)
        output sum = row_sum(columns)
        output range = row_max(columns) - row_min(columns)
        output pooled = row_mean(transpose(deep)))"},
      {"column_softmax", {"f32", "f16"}, R"(
        input spiked: $0[m, n]
        input gamma: $0[m]
        output down = transpose(softmax(transpose(spiked)))
        output normed = transpose(rms_norm(transpose(spiked), gamma))
        output across = softmax(transpose(spiked) * 0.5)
        output turned = transpose(softmax(spiked)))"},
      {"rows_rank_1", {"f32", "i8"}, R"(
        input x: $0[n]
        output sum = row_sum(x)
        output shares = softmax(x / 64))"},
      {"rows_rank_3", {"bf16", "i32"}, R"(
        input x: $0[m, 3, n]
        values, ids = topk(x, k=1)
        output ids
        output centered = x - row_max(x))"},
      {"rows_rank_4", {"f32"}, R"(
        input x: $0[2, m, 2, n]
        output sum = row_sum(x)
        output normed = rms_norm(x))"},
  };
}

}  // namespace tilejit::conformance
