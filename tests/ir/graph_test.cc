#include "ir/graph/graph.h"

#include "gtest/gtest.h"

#include "frontends/text/parse.h"
#include "ir/graph/print.h"
#include "tests/support/status_matchers.h"

namespace tilejit::ir {
namespace {

auto Bad(const char* text) { return test::FailsWith(absl::StatusCode::kInvalidArgument, text); }

TEST(Graph, ABadCallNamesTheCauseAndTheUsage) {
  Graph graph;
  ASSERT_OK_AND_ASSIGN(const ValueRef x, graph.AddInput({"x", DType::kF32, {4, 8}}));
  EXPECT_THAT(graph.AddCall("sofmax", {{"", x}}), Bad("no op 'sofmax'; did you mean 'softmax'?"));
  EXPECT_THAT(graph.AddCall("topk", {{"", x}}),
              Bad("'k' is missing (usage: values, ids = topk(x, k))"));
  EXPECT_THAT(graph.AddCall("topk", {{"", x}, {"k", 1.5}}), Bad("'k' must be a whole number"));
  EXPECT_THAT(graph.AddCall("exp", {{"", x}, {"", x}}), Bad("too many arguments"));
  EXPECT_THAT(graph.AddCall("exp", {{"", x}, {"x", x}}), Bad("'x' is given twice"));
  EXPECT_THAT(graph.AddCall("rms_norm", {{"", x}, {"esp", 1.0}}), Bad("no parameter 'esp'"));
  EXPECT_THAT(graph.AddCall("cast", {{"", x}, {"", Word{"f64"}}}), Bad("must be one of bool, u8"));
  EXPECT_THAT(graph.AddCall("exp", {{"", ValueRef{7}}}), Bad("another graph"));
  EXPECT_THAT(graph.AddCall("exp", {{"", Dim::Symbol(0)}}), Bad("another graph"));
  EXPECT_EQ(graph.value_count(), 1);
}

TEST(Graph, ABadDeclarationIsRefused) {
  Graph graph;
  ASSERT_OK_AND_ASSIGN(const ValueRef x, graph.AddInput({"x", DType::kF32, {4}}));
  ASSERT_OK(graph.NamedDim("n"));
  EXPECT_THAT(graph.AddInput({"x", DType::kF32, {4}}), Bad("declared twice"));
  EXPECT_THAT(graph.AddInput({"n", DType::kF32, {4}}), Bad("'n' is a dimension"));
  EXPECT_THAT(graph.AddInput({"a b\n", DType::kF32, {4}}), Bad("'a b\\n' cannot name an input"));
  EXPECT_THAT(graph.AddInput({"y", DType::kF32, {}}), Bad("has rank 0"));
  EXPECT_THAT(graph.AddInput({"y", DType::kF32, {1, 1, 1, 1, 1}}), Bad("has rank 5"));
  EXPECT_THAT(graph.AddInput({"y", DType::kF32, {-1}}), Bad("to leave a size open, name it"));
  EXPECT_THAT(graph.NamedDim("x"), Bad("'x' is a tensor"));
  EXPECT_OK(graph.AddOutput("y", x));
  EXPECT_THAT(graph.AddOutput("y", x), Bad("named twice"));
}

TEST(PrintGraph, IsCanonicalAndBindsStaticDimensions) {
  ASSERT_OK_AND_ASSIGN(const Graph graph, text::ParseGraph(R"(
      dynamic t
      input v0: f32[t, 2*h]  # Takes the name that the first result would get.
      half = slice(v0, stop=h)
      output y = rms_norm(half) * 0.1)",
                                                           ""));
  EXPECT_EQ(PrintGraph(graph, {{true, 2}, {false, 24}}),
            "dynamic t\n"
            "input v0: f32[t, 48]\n"
            "v_0 = slice(v0, start=0, stop=24, step=1, axis=-1)\n"
            "v_1 = rms_norm(v_0, eps=1e-06)\n"
            "v_2 = mul(v_1, 0.1)\n"
            "output y = v_2\n");
}

}  // namespace
}  // namespace tilejit::ir
