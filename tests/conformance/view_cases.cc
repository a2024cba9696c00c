#include "tests/conformance/cases.h"

namespace tilejit::conformance {

std::vector<Case> ViewCases() {
  return {
      {"reshape", {"f32", "bf16", "u8"}, R"(
        input x: $0[m, 2, n]
        output flat = reshape(x, [-1])
        output turned = reshape(x, [n, 2*m])
        output deep = reshape(x, [2, n, 1, m]))"},
      {"reshape_of_results", {"f32", "bf16", "i16"}, R"(
        input x: $0[m, 2, n]
        sum = x + x
        output flat = reshape(sum, [-1])
        output wide = cast(reshape(sum, [m, 2*n]), f32)
        output reordered = reshape(transpose(x * x, [1, 0, 2]), [m, 2*n])
        output joined = reshape(concat(x, sum), [4*m, n])
        output centered = reshape(x - row_max(x), [n, 2*m]))"},
      {"transpose", {"f32", "f16", "i8", "i64", "bool"}, R"(
        input x: $0[m, n]
        output y = transpose(x))"},
      {"transpose_rank_4", {"f32", "i16"}, R"(
        input x: $0[2, m, 2, n]
        output y = transpose(x, [3, 0, 2, 1])
        output flat = reshape(transpose(x, [1, 0, 2, 3]), [m, 4*n]))"},
      {"slice", {"f32", "bf16", "u8", "i64"}, R"(
        input x: $0[m, 2*n]
        output half = slice(x, start=n)
        output even = slice(x, step=2)
        output rows = slice(x, start=0, stop=m, axis=0))"},
      {"slice_from_end", {"f32", "i8"}, R"(
        input x: $0[m, n]
        output inner = slice(x, start=1, stop=-1)
        output last = slice(x, start=-3, axis=-2))"},
      {"views_into_ops", {"f32", "i16"}, R"(
        input x: $0[m, n]
        input y: $0[n, m]
        output sum = x + transpose(y)
        output columns = row_max(transpose(x * x))
        output mixed = reshape(x * x, [n, m]) - y)"},
      {"gather", {"f32 i32", "bf16 i64", "u8 i64", "i64 i32", "bool i32"}, R"(
        input x: $0[m, n]
        input ids_of_m: $1[k]
        input ids_of_n: $1[2, 3]
        output rows = gather(x, ids_of_m)
        output columns = gather(x, ids_of_n, axis=-1))"},
      {"gather_clamped_ids", {"f32 i32", "bf16 i64"}, R"(
        input x: $0[m, n]
        input any: $1[m, 5]
        output rows = gather(x, clamp(any, 0, m - 1))
        output columns = gather(x, maximum(minimum(any, n - 1), 0), axis=1)
        output along = take_along(x, clamp(any - arange(5), 0, n - 1)))"},
      {"gather_of_computed", {"f32 i32", "bf16 i64"}, R"(
        input x: $0[m, n]
        input row: $0[n]
        input column: $0[m, 1]
        weight w: q8_0[m, 32]
        input ids_of_m: $1[2, 3]
        input ids_of_n: $1[5]
        table = cast(x, f16) * row + column
        output rows = gather(table, ids_of_m)
        output columns = gather(table + arange(n), ids_of_n, axis=1)
        output centered = gather(x - row_max(x), ids_of_m)
        output in_rows = gather(x - row_min(x), ids_of_n, axis=1)
        output decoded = gather(cast(w, f32) * 2, ids_of_m))"},
      {"gather_middle_axis", {"f16 i32"}, R"(
        input x: $0[3, m, n]
        input ids_of_m: $1[2, 2]
        output y = gather(x, ids_of_m, axis=1))"},
      {"concat", {"bf16 bf16", "f16 f32", "bool i64", "u8 u8"}, R"(
        input a: $0[m, n]
        input b: $1[m, k]
        input c: $1[k, n]
        output wide = concat(a, b)
        output tall = concat(concat(c, a, axis=0), c, axis=-2))"},
      {"concat_of_results", {"f32", "bf16"}, R"(
        input x: $0[m, 2, n]
        weight w: $0[5, n]
        both = concat(linear(x, w), x)
        output both
        output totals = row_max(both)
        output rounded = cast(concat(softmax(x), concat(row_max(x), -x)), f16)
        output counted = concat(arange(n), arange(m)))"},
      {"rounded_reshape_of_a_matmul", {"f16"}, R"(
        input x: f32[m, n]
        weight w: f32[n, n]
        rounded = cast(reshape(concat(linear(x, w), x), [2*m, n]), $0)
        output y = linear(rounded, rounded))"},
      {"take_along", {"f32 i32", "bf16 i64", "i8 i32"}, R"(
        input x: $0[m, n]
        input ids_of_n: $1[m, k]
        output y = take_along(x, ids_of_n))"},
      {"scatter", {"f32 i32", "bf16 i64", "u8 i64", "i64 i32", "bool i32"}, R"(
        input x: $0[m, n]
        input y: $0[m, n]
        input places_of_m: $1[k]
        input places_of_n: $1[k]
        input rows: $0[k, n]
        input columns: $0[m, k]
        output x_updated = scatter(x, places_of_m, rows)
        output y_updated = scatter(y, places_of_n, columns, axis=-1))"},
      {"scatter_converts", {"f16 f32", "i8 bf16", "f32 i16"}, R"(
        input cache: $0[2, m, 5]
        input places_of_m: i32[k]
        input rows: $1[k, 2, 5]
        output cache_updated = scatter(cache, places_of_m, transpose(rows, [1, 0, 2]), axis=1)
        output read = transpose(cache_updated) * 2)"},
      {"take_along_broadcast", {"f32 i64"}, R"(
        input x: $0[m, 1, n]
        input ids_of_n: $1[1, 2, 5]
        output y = take_along(x, ids_of_n))"},
  };
}

}  // namespace tilejit::conformance
