#include "gtest/gtest.h"

#include "tests/support/specialized.h"
#include "tests/support/status_matchers.h"

namespace tilejit::ir {
namespace {

// `a` and `b` have the same shape, but other ids sorted them. `c` is sorted by a router's ids.
constexpr char kSorted[] = R"(dynamic t
input x: f32[t, 8]
input first: i32[t, 2]
input second: i32[t, 2]
input given: f32[2*t, 8]
input map: i32[1, 4]
input other_map: i32[1, 4]
input base: i32[1]
weight w: f32[4, 8, 8]
weight bias: f32[4, 8]
weight dense: f32[8, 8]
a, ga = dispatch(x, first, experts=4)
b, gb = dispatch(x, second, experts=4)
shares, chosen = route(linear(x, slice(dense, 0, 4, axis=0)), k=2)
c, gc = dispatch(x, chosen, experts=4)
)";

absl::Status CheckAfterSorting(absl::string_view rest) {
  return test::Specialized(absl::StrCat(kSorted, rest)).status();
}

TEST(RowOrder, RowsThatOtherIdsSortedCannotMeet) {
  EXPECT_THAT(
      CheckAfterSorting("output y = a + b"),
      test::FailsWith(absl::StatusCode::kInvalidArgument,
                      "rows that the dispatch at 12:9 sorted meet rows that the dispatch at "
                      "13:9 sorted by other ids"));
  for (const char* rest : {
           "output y = combine(a, gb)",
           "output y = linear(a, w, groups=gb)",
           "output y = combine(linear(given, w, groups=ga), gb)",
           "output y = combine(silu(linear(softmax(a), dense)), gb)",
           "output y = combine(allreduce(a), gb)",
           "output y = where(a > 0, given, b)",
           "output y = rms_norm(a, b)",
           "output y = take_along(a, row_argmax(b))",
           "output y = linear(a, w, groups=ga, x_scale=row_max(b))",
           "output y = transpose(a) * transpose(b)",
           "output y = linear(transpose(a), transpose(b))",
           "output y = reshape(a, [t, 2, 2, 4]) + reshape(b, [t, 2, 2, 4])",
           "output y = reshape(reshape(a, [-1]), [2*t, 8]) + b",
           "output y = slice(a, 0, 4) + slice(b, 4)",
           "output y = slice(a, 1, axis=0) + slice(b, 1, axis=0)",
           "output y = gather(dense, row_argmax(a)) + reshape(b, [2*t, 1, 8])",
           "d, gd = dispatch(a, row_argmax(b), experts=8)\noutput d",
           "d, gd = dispatch(a, reshape(first, [-1]), experts=4)\noutput y = combine(d, gd) + b",
           "d, gd = dispatch(x, 3 - first, experts=4)\noutput y = a + d",
           "d, gd = dispatch(x, first / 2, experts=4)\noutput y = a + d",
           "d, gd = dispatch(x, first + 1, experts=5)\noutput y = a + d",
           "d, gd = dispatch(x, chosen + 4 * slice(first, 1), experts=16)\noutput y = c + d",
           "d, gd = dispatch(x, reshape(transpose(first), [t, 2]), experts=4)\noutput y = a + d",
           ("d, gd = dispatch(x, first, experts=4, map=map)\n"
            "e, ge = dispatch(x, first, experts=4, map=other_map)\noutput y = combine(d, ge)"),
       }) {
    EXPECT_THAT(CheckAfterSorting(rest),
                test::FailsWith(absl::StatusCode::kInvalidArgument, "sorted by other ids"))
        << rest;
  }
}

TEST(RowOrder, RowsThatARouterSortedCannotMeetItsTokens) {
  for (const char* rest : {
           "output y = c * reshape(shares, [-1, 1])",
           "d, gd = dispatch(x, row_argmax(x), experts=8)\noutput y = d + x",
           "d, gd = dispatch(x, row_argmax(x), experts=8)\noutput y = combine(x, gd)",
       }) {
    EXPECT_THAT(CheckAfterSorting(rest),
                test::FailsWith(absl::StatusCode::kInvalidArgument, "the order of the tokens"))
        << rest;
  }
}

TEST(RowOrder, WhatIsInTheSameOrderMayMeet) {
  for (const char* rest : {
           "output y = combine(a, ga) + combine(b, gb) + combine(c, gc, shares) + x",
           "output y = combine(a + given, ga) + combine(b * given, gb) + combine(given, gc)",
           "output y = group_sizes(ga) + group_sizes(gb)",
           "output y = linear(a, b)",
           "output y = row_sum(transpose(a)) + row_sum(transpose(b))",
           "output y = a + slice(b, 0, 1, axis=0)",
           "output y = gather(a, first) + gather(b, second)",
           "d, gd = dispatch(x * x, first, experts=4)\noutput y = combine(a + d, gd)",
           "d, gd = dispatch(x, first, experts=9)\noutput y = linear(d, w, bias, groups=ga)",
           "d, gd = dispatch(x, cast(first, i64) * 2 + 0, experts=8)\noutput y = a + d",
           "d, gd = dispatch(x, chosen + 4 + base, experts=64)\noutput y = c + d",
           "d, gd = dispatch(given, reshape(first, [-1]), experts=4)\noutput y = a + d",
           ("d, gd = dispatch(reshape(shares, [-1, 1]), reshape(chosen, [-1]), experts=4)\n"
            "output y = combine(c * d, gc)"),
           ("again, same = route(linear(x, slice(dense, 0, 4, axis=0)), k=2, renormalize=true)\n"
            "d, gd = dispatch(x, same, experts=4)\noutput y = c + d"),
           ("d, gd = dispatch(a, row_argmax(a), experts=8)\n"
            "output y = combine(combine(d, gd) + a, ga)"),
           ("d, gd = dispatch(x, first, experts=4, map=map)\n"
            "e, ge = dispatch(-x, first, experts=4, map=map)\noutput y = combine(d * e, ge) + x"),
           // Ids that the caller gives may ascend.
           "d, gd = dispatch(x, slice(first, 1), experts=4)\noutput y = d + x",
           ("output y = linear(slice(a, 0, 0), slice(w, 0, 0), groups=ga)\n"
            "output z = linear(slice(b, 0, 0), slice(w, 0, 0), groups=gb)"),
       }) {
    EXPECT_OK(CheckAfterSorting(rest)) << rest;
  }
}

}  // namespace
}  // namespace tilejit::ir
