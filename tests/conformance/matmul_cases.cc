#include "tests/conformance/cases.h"

namespace tilejit::conformance {

std::vector<Case> MatmulCases() {
  return {
      {"linear",
       {"f32 f32", "f16 f16", "bf16 bf16", "f32 bf16", "bf16 i8", "i8 i8", "i16 i8", "i32 i32"},
       R"(
        input x: $0[m, k]
        weight w: $1[n, k]
        output y = linear(x, w))"},
      {"matmul", {"f32 f32", "f16 f16", "bf16 bf16", "i8 f32", "i8 i8", "i16 i16"}, R"(
        input a: $0[m, k]
        weight b: $1[k, n]
        output y = matmul(a, b))"},
      {"integer_weights", {"f32 i8", "bf16 i16", "f32 i32"}, R"(
        input x: $0[m, k]
        weight w: $1[n, k]
        weight b: $1[k, n]
        output y = linear(x / 65536, w)
        output z = matmul(x / 65536, b))"},
      {"linear_of_non_finite", {"f32", "bf16"}, R"(
        input spiked_x: $0[m, k]
        weight spiked_w: $0[n, k]
        output y = linear(spiked_x, spiked_w))"},
      {"linear_epilogue", {"f32 f32", "bf16 f32", "i8 i32"}, R"(
        input x: $0[m, k]
        weight w: $0[n, k]
        weight b: $1[n]
        input residual: $1[m, n]
        output y = relu(linear(x, w, bias=b)) + residual)"},
      {"gated_linear", {"f32", "bf16"}, R"(
        input x: $0[m, k]
        weight w: $0[2*n, k]
        output y = silu(linear(x, slice(w, 0, n, axis=0))) * linear(x, slice(w, n, axis=0)))"},
      // The operand is rounded to its type, though no cast says so.
      {"computed_operands", {"f32", "bf16"}, R"(
        input a: $0[m, k]
        input b: $0[n, k]
        output y = linear(a * a, b * 0.375))"},
      {"w8a8", {"f32", "bf16"}, R"(
        input q: i8[m, k]
        input x_scale: f32[m, 1]
        weight w: i8[n, k]
        weight w_scale: $0[n]
        weight b: $0[n]
        output y = linear(q, w, x_scale=x_scale, w_scale=w_scale, bias=b))"},
      // formats_test.cc has every format, with a depth that is static as it must be.
      {"quantized_linear", {"f16", "f32"}, R"(
        input x: $0[m, 96]
        weight w: i4[n, 96]
        weight of_blocks: $0[n, 2]
        weight zero_of_blocks: i32[n, 2]
        weight fp8: e4m3[n, 96]
        weight of_rows: $0[n]
        weight of_groups: e8m0[n, 3]
        output mx = linear(x, fp8, w_scale=of_groups, block=[1, 32], mx=true)
        output y = linear(x, w, w_scale=of_blocks, block=[1, 64], quantize_x=true, x_block=32)
        output shifted = linear(x, w, w_scale=of_blocks, block=[1, 64], w_zero=zero_of_blocks)
        output z = linear(x, fp8, w_scale=of_rows, tensor_scale=0.5))"},
      {"scale_shapes", {"i8"}, R"(
        input q: $0[m, 33]
        input x_scale: f32[m]
        weight w: $0[n, 33]
        weight w_scale: f32[n, 1]
        weight one: f32[1]
        output y = linear(q, w, x_scale=x_scale, w_scale=w_scale)
        output z = matmul(q, transpose(w), bias=one, x_scale=one, w_scale=0.5))"},
      {"matmul_ranks", {"f32", "i8"}, R"(
        input vector: $0[17]
        input rank_3: $0[m, 2, 17]
        input rank_4: $0[2, m, 1, 17]
        weight w: $0[n, 17]
        output y1 = linear(vector, w)
        output y3 = linear(rank_3, w)
        output y4 = matmul(rank_4, transpose(w)))"},
      {"batched_matmul", {"f32", "bf16", "i8"}, R"(
        input a: $0[2, 1, m, k]
        input b: $0[3, k, n]
        output y = matmul(a, b))"},
      {"batched_linear", {"f32", "f16", "i8"}, R"(
        input x: $0[2, 2, m, k]
        input matrix: $0[m, k]
        input vector: $0[k]
        weight w: $0[2, 1, n, k]
        weight b: f32[2, 1, n]
        output y = relu(linear(x, w, bias=b))
        output of_matrix = linear(matrix, w)
        output of_vector = linear(vector, w))"},
      {"batches_of_one_row", {"f32 f32", "f32 q4_0"}, R"(
        input x: $0[m, 1, 64]
        weight w: $1[m, 17, 64]
        output y = linear(x, w))"},
      {"grouped_linear", {"f32", "f16", "bf16", "i8"}, R"(
        input x: $0[m, k]
        input slots_of_3: i32[m, 2]
        weight w: $0[3, n, k]
        weight b: $0[3, n]
        rows, groups = dispatch(x, slots_of_3, experts=3)
        output y = linear(rows, w, bias=b, groups=groups))"},
      {"grouped_matmul", {"f32", "bf16"}, R"(
        input x: $0[m, k]
        input slots_of_5: i64[m]
        weight w: $0[5, k, n]
        rows, groups = dispatch(x, slots_of_5, experts=5)
        output y = matmul(rows, w, groups=groups))"},
      {"grouped_w8a8", {"i8"}, R"(
        input q: $0[m, k]
        input scale: f32[m, 1]
        input slots_of_3: i32[m, 2]
        weight w: $0[3, n, k]
        weight w_scale: f32[3, n, 1]
        rows, scales, groups = dispatch(q, slots_of_3, experts=3, scale=scale)
        output y = linear(rows, w, groups=groups, x_scale=scales, w_scale=w_scale))"},
  };
}

}  // namespace tilejit::conformance
