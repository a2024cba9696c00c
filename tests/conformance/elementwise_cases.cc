#include "tests/conformance/cases.h"

namespace tilejit::conformance {

std::vector<Case> ElementwiseCases() {
  return {
      {"arithmetic", {"f32", "f16", "bf16", "i8", "i16", "i32"}, R"(
        input wild_a: $0[m, n]
        input wild_b: $0[m, n]
        output sum = wild_a + wild_b
        output difference = wild_a - wild_b
        output product = wild_a * wild_b
        output quotient = wild_a / wild_b
        output high = maximum(wild_a, wild_b)
        output low = minimum(wild_a, wild_b))"},
      {"arithmetic_of_i64", {"i64"}, R"(
        input wild_a: $0[m, n]
        input wild_b: $0[m, n]
        output sum = wild_a + wild_b
        output difference = wild_a - wild_b
        output product = wild_a * wild_b
        output high = maximum(wild_a, wild_b)
        output low = minimum(wild_a, wild_b))"},
      // Apart, since Ascend refuses it.
      {"division_of_i64", {"i64"}, R"(
        input wild_a: $0[m, n]
        input wild_b: $0[m, n]
        output quotient = wild_a / wild_b)"},
      {"signs", {"f32", "f16", "bf16", "i8", "i16", "i32", "i64"}, R"(
        input wild: $0[m, n]
        output negated = -wild
        output magnitude = abs(wild)
        output rectified = relu(wild)
        output whole = round(wild)
        output lower = floor(wild)
        output clamped = clamp(wild, -3, 100))"},
      {"comparisons", {"f32 f32", "bf16 f16", "i8 i16", "i32 f32", "i64 i64", "bool bool"}, R"(
        input wild: $0[m, n]
        input tied: $1[m, n]
        output lt = wild < tied
        output le = wild <= tied
        output gt = wild > tied
        output ge = wild >= tied
        output eq = wild == tied
        output ne = wild != tied)"},
      {"logic", {"bool"}, R"(
        input a: $0[m, n]
        input b: $0[n]
        output either = a + b
        output both = a * b
        output high = maximum(a, b)
        output low = minimum(a, b)
        output counted = a + 1)"},
      {"promotion",
       {"f16 bf16", "bf16 f32", "i8 i32", "i64 i16", "i32 f16", "bool i8", "bool bf16"},
       R"(
        input a: $0[m, n]
        input b: $1[m, n]
        output product = a * b
        output clamped = clamp(a, b, 50))"},
      {"numbers", {"f32", "bf16", "i8", "i32"}, R"(
        input x: $0[m, n]
        output scaled = x * 0.1 + 1 / 8
        output wrapped = (x + 300) * 100000
        output divided = x / 200 + 7 / x
        output below = x < 1000
        output by_size = x * m - n)"},
      {"functions", {"f32", "f16", "bf16", "i16"}, R"(
        input wild: $0[m, n]
        output y_exp = exp(wild)
        output y_log = log(wild)
        output y_sqrt = sqrt(wild)
        output y_rsqrt = rsqrt(wild)
        output y_tanh = tanh(wild)
        output y_erf = erf(wild))"},
      {"waves", {"f32", "bf16"}, R"(
        input wild: $0[m, n]
        output y_sin = sin(wild)
        output y_cos = cos(wild))"},
      {"activations", {"f32", "f16", "bf16", "i8"}, R"(
        input wild: $0[m, n]
        output y_sigmoid = sigmoid(wild)
        output y_silu = silu(wild)
        output y_softplus = softplus(wild)
        output y_gelu = gelu(wild)
        output y_gelu_tanh = gelu_tanh(wild))"},
      {"where", {"f32 f32", "f16 f16", "bf16 i32", "i8 i16", "i64 i64", "u8 u8", "bool bool"}, R"(
        input c: bool[m, n]
        input by_row: bool[m, 1]
        input wild_a: $0[m, n]
        input wild_b: $1[n]
        output y = where(c, wild_a, wild_b)
        output rows = where(by_row, wild_a, 3))"},
      {"cast", {"f32", "f16", "bf16", "i8", "i16", "i32", "i64", "u8", "bool"}, R"(
        input wild: $0[m, n]
        output to_f32 = cast(wild, f32)
        output to_f16 = cast(wild, f16)
        output to_bf16 = cast(wild, bf16)
        output to_i8 = cast(wild, i8)
        output to_i16 = cast(wild, i16)
        output to_i32 = cast(wild, i32)
        output to_i64 = cast(wild, i64)
        output to_u8 = cast(wild, u8)
        output to_bool = cast(wild, bool))"},
      // A cast always rounds, and nothing else does until the output.
      {"precision", {"f16", "bf16"}, R"(
        input x: f32[m, n]
        input h: $0[m, n]
        output lost = x - cast(x, $0)
        output kept = (h + 256) - 256)"},
      {"rank_1", {"f32", "i16"}, R"(
        input x: $0[n]
        input one: $0[1]
        output y = x * one + x)"},
      {"broadcast_rank_3", {"f32", "bf16", "i8"}, R"(
        input a: $0[m, 1, n]
        input b: $0[3, 1]
        input c: $0[m, 1, 1]
        output y = a * b - c)"},
      {"broadcast_rank_4", {"f32", "i32"}, R"(
        input a: $0[2, m, 1, 1]
        input b: $0[1, 2, n]
        input c: $0[2, 1, 2, n]
        output y = where(a < b, a, c))"},
  };
}

}  // namespace tilejit::conformance
