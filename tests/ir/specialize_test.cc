#include "ir/graph/specialize.h"

#include "gtest/gtest.h"

#include "tests/support/specialized.h"
#include "tests/support/status_matchers.h"

namespace tilejit::ir {
namespace {

using test::FailsWith;
using test::Specialized;

constexpr char kInputs[] = R"(input f: f32[4, 8]
input h: f16[4, 8]
input b: bf16[4, 8]
input q: i8[4, 8]
input s: i16[4, 8]
input i: i32[4, 8]
input u: u8[4, 8]
input l: i64[4, 2]
input w: bf16[8, 6]
input e: bf16[3, 6, 8]
rows, groups = dispatch(b, l, experts=3)
)";

TEST(Specialize, TypesPromoteAsInPyTorch) {
  const std::pair<const char*, const char*> kCases[] = {
      {"h + b", "f32[4, 8]"},
      {"b * 0.1", "bf16[4, 8]"},
      {"i + h", "f16[4, 8]"},
      {"q + s", "i16[4, 8]"},
      {"q + 300", "i8[4, 8]"},
      {"q * 0.5", "f32[4, 8]"},
      {"(f > 0) + 1", "i32[4, 8]"},
      {"where(f > 0, b, 0)", "bf16[4, 8]"},
      {"where(f > 0, 1.5, 0)", "f32[4, 8]"},
      {"exp(i)", "f32[4, 8]"},
      {"row_sum(q)", "i32[4, 1]"},
      {"row_max(q)", "i8[4, 1]"},
      {"row_argmax(b)", "i32[4, 1]"},
      {"linear(q, q)", "i32[4, 4]"},
      {"linear(q, q, w_scale=0.5)", "f32[4, 4]"},
      {"matmul(b, w)", "bf16[4, 6]"},
      {"combine(linear(rows, e, groups=groups), groups)", "bf16[4, 6]"},
      {"gather(u, l, axis=1)", "u8[4, 4, 2]"},
      {"reshape(f, [2, -1, 4])", "f32[2, 4, 4]"},
      {"slice(f, 1, -1, step=4)", "f32[4, 2]"},
  };
  for (const auto& [expression, type] : kCases) {
    SCOPED_TRACE(expression);
    ASSERT_OK_AND_ASSIGN(const PrimitiveGraph graph,
                         Specialized(absl::StrCat(kInputs, "output y = ", expression)));
    EXPECT_EQ(absl::StrCat(Name(graph.outputs[0].dtype), ToString(graph.outputs[0].shape, {})),
              type);
  }
}

TEST(Specialize, AnErrorNamesThePlaceTheOpTheShapesAndTheRemedy) {
  EXPECT_THAT(Specialized(absl::StrCat(kInputs, "output y = linear(b, w)")),
              FailsWith(absl::StatusCode::kInvalidArgument,
                        "g.tj:12:12: linear(x: bf16[4, 8], w: bf16[8, 6]): the left operand's rows "
                        "hold 8 values, but the right operand expects 6; it looks transposed, so "
                        "use matmul"));
  const std::pair<const char*, const char*> kCases[] = {
      {"f + w", "the sizes 8 and 6 do not broadcast"},
      {"u + 1", "cast it first"},
      {"-(f > 0)", "bool has no such arithmetic"},
      {"where(f, f, f)", "'c' must be bool"},
      {"row_sum(3)", "must be a tensor, not a number"},
      {"row_argmax(l)", "i64 is for ids"},
      {"row_argmax(slice(f, 0, 0))", "an empty row has no largest element"},
      {"rms_norm(f, w)", "'gamma' must hold one value per column: [8]"},
      {"linear(b, w, groups=groups)", "together with groups="},
      {"linear(reshape(f, [4, 1, 8]), e)", "with no groups=, the leading axes are batch axes"},
      {"attention(b, e, e)", "q must be [.., heads, queries, dim]"},
      {"attention(reshape(f, [4, 1, 8]), e, e)", "the 4 heads of q cannot share the 3"},
      {"attention(e, e, e, mask=f)", "must be a float or a bool that broadcasts to"},
      {"attention(e, e, e, window=0)", "must be at least 1"},
      {"attention(e, e, e, softcap=0)", "must be a positive number"},
      {"attention(e, e, e, sinks=f)", "one float for each head"},
      {"linear(b, e, groups=groups)", "must have the 8 rows that dispatch gave"},
      {"linear(rows, slice(e, 1, axis=0), groups=groups)", "the weight holds 2 experts"},
      {"linear(rows, e, groups=f)", "must be the last result of dispatch"},
      {"linear(b, b, bias=w)", "one value per output column: [4]"},
      {"linear(q, q, x_scale=w)", "one value per row: [4, 1]"},
      {"linear(l, l)", "matmuls take floats, i8, i16 and i32"},
      {"combine(rows, groups, f)", "must have the shape of the ids: [4, 2]"},
      {"group_sizes(grouping(f))", "one signed integer for each expert"},
      {"linear(b, e, groups=grouping(reshape(l, [8])))", "give grouping a size for each"},
      {"linear(e, e, groups=grouping(arange(3)))", "must have rank 2"},
      {"combine(b, grouping(arange(3)))", "does not know the token of each row"},
      {"exp(groups)", "'x' must be a tensor"},
      {"groups", "use group_sizes"},
      {"gather(f, f)", "must be a tensor of signed integers"},
      {"gather(e, reshape(l, [2, 2, 2]))", "at most 4 axes"},
      {"gather(f, l, axis=2)", "there is no axis 2"},
      {"take_along(e, l)", "must have the rank of x"},
      {"reshape(f, [5, -1])", "x has 32 elements"},
      {"reshape(f, [-1, -1])", "a single -1"},
      {"transpose(f, [0, 0])", "each of the 2 axes once"},
      {"slice(f, 2, 9)", "axis 1 has 8 elements"},
      {"slice(f, step=0)", "'step' must be at least 1"},
  };
  for (const auto& [expression, message] : kCases) {
    EXPECT_THAT(Specialized(absl::StrCat(kInputs, "output y = ", expression)),
                FailsWith(absl::StatusCode::kInvalidArgument, message))
        << expression;
  }
}

TEST(Specialize, RoutingArgumentsAreChecked) {
  const std::pair<const char*, const char*> kCases[] = {
      {"topk(f, k=9)", "cannot choose 9 of 8"},
      {"route(f, k=2, expert_groups=3)", "must divide the 8 experts"},
      {"route(f, k=3, expert_groups=4)", "leave at least k experts"},
      {"route(f, k=2, bias=w)", "one value per expert: [8]"},
      {"dispatch(w, l, experts=3)", "one row for each row of x"},
      {"dispatch(f, l, experts=0)", "experts must be 1 to"},
  };
  for (const auto& [call, message] : kCases) {
    EXPECT_THAT(Specialized(absl::StrCat(kInputs, "y, z = ", call, "\noutput y")),
                FailsWith(absl::StatusCode::kInvalidArgument, message))
        << call;
  }
}

TEST(Specialize, ScalesAndZeroPointsAreChecked) {
  const std::string inputs = R"(input x: f32[2, 96]
weight w: i4[4, 96]
weight fp4: e2m1[4, 96]
weight blocks: q4_0[4, 96]
weight plain: f32[4, 96]
weight s: f32[4, 3]
weight whole: i32[4, 3]
weight four: f32[4, 4]
)";
  const std::pair<const char*, const char*> kCases[] = {
      {"w, w_zero=s", "'w_zero' needs 'block'"},
      {"fp4, w_scale=s, block=[1, 32], w_zero=s", "'w_zero' is for a weight of i4 or i8"},
      {"w, w_scale=s, block=[1, 32], w_zero=four", "'w_zero' must hold one"},
      {"blocks, w_zero=s", "q4_0 holds its own scales"},
      {"plain, w_zero=s", "are for floats times a weight of i8"},
      {"w, w_scale=four, block=[1, 24]", "a multiple of 16 values"},
      {"w, w_scale=whole, block=[1, 32]", "one float, e8m0 or e4m3 per block"},
      {"w, tensor_scale=s", "'tensor_scale' must hold one value, or one per expert"},
      {"w, x_block=32", "'x_block' is for 'quantize_x'"},
      {"blocks, quantize_x=true, x_block=32", "with a weight of i4 or i8"},
      {"w, quantize_x=true, x_block=64", "divides the 96 values"},
      {"w, quantize_x=true, x_block=96", "'x_block' must be 32, or else 64 or 128"},
  };
  const auto linear = [&](const char* arguments) {
    return Specialized(inputs + "output y = linear(x, " + arguments + ")");
  };
  EXPECT_OK(linear("w, w_scale=s, block=[1, 32], w_zero=whole, tensor_scale=2.0"));
  for (const auto& [arguments, message] : kCases) {
    EXPECT_THAT(linear(arguments), FailsWith(absl::StatusCode::kInvalidArgument, message));
  }
}

TEST(Specialize, SizesThatOverflowAreRefused) {
  const char* outer = "input a: f32[n, 1]\ninput b: f32[1, n]\noutput y = a * b";
  EXPECT_THAT(Specialized(outer, {{"n", int64_t{1} << 33}}),
              FailsWith(absl::StatusCode::kInvalidArgument, "more than the limit"));
  ASSERT_OK_AND_ASSIGN(const PrimitiveGraph dynamic,
                       Specialized(absl::StrCat("dynamic n\n", outer)));
  EXPECT_TRUE(GuardsHold(dynamic, {1000}));
  EXPECT_FALSE(GuardsHold(dynamic, {int64_t{1} << 33}));
}

TEST(Specialize, WhatDependsOnADynamicSizeBecomesAGuard) {
  ASSERT_OK_AND_ASSIGN(const PrimitiveGraph graph, Specialized(R"(
      dynamic m, n
      input a: f32[m]
      input b: f32[n]
      output y = slice(a + b, 3))"));
  EXPECT_TRUE(GuardsHold(graph, {3, 3}));
  EXPECT_FALSE(GuardsHold(graph, {4, 5}));
  EXPECT_FALSE(GuardsHold(graph, {2, 2}));
}

TEST(Specialize, SaysWhenItNeedsADynamicSizesValue) {
  const char* source = "dynamic n\ninput x: f32[n, 6]\noutput y = reshape(x, [-1, 4])";
  EXPECT_THAT(Specialized(source), FailsWith(absl::StatusCode::kFailedPrecondition, "6*n"));
  EXPECT_OK(CheckGraph(*text::ParseGraph(source, "")));
}

TEST(CheckGraph, FindsWhatNoSizeCouldMend) {
  for (const char* text : {"input x: f32[0*n]\noutput x", "dynamic n\ninput x: f32[m]\noutput x"}) {
    EXPECT_THAT(
        CheckGraph(*text::ParseGraph(text, "")),
        test::FailsWith(absl::StatusCode::kInvalidArgument, "'n' is in the shape of no input"));
  }
  EXPECT_THAT(CheckGraph(*text::ParseGraph("input x: f32[n, 6]\noutput y = x + slice(x, 1)", "")),
              FailsWith(absl::StatusCode::kInvalidArgument, "add(a: f32[n, 6], b: f32[n, 5])"));
}

TEST(SizeClass, HasFiveClasses) {
  const std::pair<int64_t, int> kEdges[] = {{0, 0},   {1, 0},    {2, 1},    {16, 1},       {17, 2},
                                            {128, 2}, {1024, 3}, {1025, 4}, {kOverflow, 4}};
  for (const auto& [size, expected] : kEdges) EXPECT_EQ(SizeClass(size), expected) << size;
}

}  // namespace
}  // namespace tilejit::ir
