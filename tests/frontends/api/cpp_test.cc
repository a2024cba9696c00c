#include <functional>
#include <set>
#include <string>
#include <vector>

#include "gmock/gmock.h"

#include "ir/ops/op_table.h"
#include "tilejit/tilejit.hpp"

namespace {

namespace tj = tilejit;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using tj::operator""_a;

constexpr tj::Options kOptions{.fallback = false, .threads = 1, .disk_cache = false};

// Declares `x`, a tensor that suits any op until types and shapes are checked.
struct Sketch {
  tj::Graph graph;
  tj::Value x = graph.input("x", tj::f32, {"rows", 4});
};

// The canonical text of a Sketch with one more statement.
std::string TextOf(const std::string& statement) {
  tj::Graph graph("input x: f32[rows, 4]\n" + statement);
  EXPECT_NE(graph.handle(), nullptr) << graph.status().message();
  return graph.text();
}

size_t ResultCount(tj::Value) { return 1; }
size_t ResultCount(tj::List<tj::Value> results) { return results.size(); }

// Builder and text give the same call, with each argument in its place.
class EveryOp {
 public:
  template <typename Build>
  void Check(const std::string& op, const std::string& arguments, size_t count, Build build) {
    Sketch sketch;
    const size_t results = ResultCount(build(sketch.x));
    const std::string names = std::string("a,b,c").substr(0, 2 * results - 1);
    EXPECT_EQ(sketch.graph.text(), TextOf(names + " = " + op + "(" + arguments + ")")) << op;
    if (count == tj::ir::FindOp(op)->params.size()) covered.insert(op);
  }

  std::set<std::string> covered;  // With all of their parameters.
};

template <typename... Arguments>
size_t Count(const Arguments&...) {
  return sizeof...(Arguments);
}

#define CHECK_OP(op, ...) \
  ops.Check(#op, #__VA_ARGS__, Count(__VA_ARGS__), [&](tj::Value x) { return tj::op(__VA_ARGS__); })

TEST(BuilderTest, OffersEveryOpOfTheTable) {
  using tj::f16;
  EveryOp ops;
  const tj::Value x;
  // clang-format off
  CHECK_OP(add, x, 1); CHECK_OP(sub, x, 1); CHECK_OP(mul, x, 0.5); CHECK_OP(div, 1, x);
  CHECK_OP(less, x, 1); CHECK_OP(less_equal, x, 1); CHECK_OP(equal, x, 1);
  CHECK_OP(greater, x, 1); CHECK_OP(greater_equal, x, 1); CHECK_OP(not_equal, x, 1);
  CHECK_OP(neg, x); CHECK_OP(abs, x); CHECK_OP(exp, x); CHECK_OP(log, x); CHECK_OP(sqrt, x);
  CHECK_OP(rsqrt, x); CHECK_OP(tanh, x); CHECK_OP(erf, x); CHECK_OP(round, x); CHECK_OP(floor, x);
  CHECK_OP(sigmoid, x); CHECK_OP(relu, x); CHECK_OP(silu, x); CHECK_OP(softplus, x);
  CHECK_OP(gelu, x); CHECK_OP(gelu_tanh, x); CHECK_OP(maximum, x, 1); CHECK_OP(minimum, x, 1);
  CHECK_OP(clamp, x, 1, 2); CHECK_OP(where, true, x, 2); CHECK_OP(cast, x, f16);
  CHECK_OP(row_sum, x); CHECK_OP(row_mean, x); CHECK_OP(row_max, x); CHECK_OP(row_min, x);
  CHECK_OP(row_argmax, x); CHECK_OP(softmax, x); CHECK_OP(log_softmax, x);
  CHECK_OP(rms_norm, x, 1, 2); CHECK_OP(layer_norm, x, 1, 2, 3);
  CHECK_OP(sin, x); CHECK_OP(cos, x); CHECK_OP(cumsum, x); CHECK_OP(sort, x, true);
  CHECK_OP(concat, x, x, 0);
  CHECK_OP(rope, x, 1, 2, true, 4, 5, 6, 7, 8, 9, 10, 11, false, 12);
  CHECK_OP(topk, x, 2); CHECK_OP(quantize, x);
  CHECK_OP(matmul, x, 1, 2, x, 3, 4);
  CHECK_OP(attention, x, x, x, 1, 2, true, 3, 4, 5);
  CHECK_OP(route, x, 2, "sigmoid", true, 3, 4, 5, 6, 7);
  CHECK_OP(dispatch, x, 1, 2); CHECK_OP(dispatch, x, 1, 2, 3);
  CHECK_OP(dispatch, x, 1, 2, 3, x); CHECK_OP(allreduce, x);
  CHECK_OP(combine, 1, x, 2); CHECK_OP(grouping, x); CHECK_OP(group_sizes, x);
  CHECK_OP(slice, x, 1, 2, 3, 0); CHECK_OP(gather, x, 1, 2); CHECK_OP(take_along, x, 1);
  CHECK_OP(scatter, x, 1, 2, 3);
  // clang-format on
  ops.Check("reshape", "x, [2*rows, -1]", 2, [](tj::Value x) {
    tj::Value rows{x.graph};
    tilejit_graph_dim(x.graph, "rows", 0, &rows.id);
    return reshape(x, {2 * rows, -1});
  });
  ops.Check("linear", "x, 1, 2, x, 3, 4, [1, 32], true, true, 5, 6, 7", 12,
            [](tj::Value x) { return linear(x, 1, 2, x, 3, 4, {1, 32}, true, true, 5, 6, 7); });
  ops.Check("arange", "rows", 1, [](tj::Value x) {
    tj::Value rows{x.graph};
    tilejit_graph_dim(x.graph, "rows", 0, &rows.id);
    return arange(rows);
  });
  ops.Check("transpose", "x, [1, 0]", 2, [](tj::Value x) { return transpose(x, {1, 0}); });

  std::set<std::string> table;
  for (const tj::ir::OpGroup& group : tj::ir::OpTable()) {
    for (const tj::ir::OpDef& op : group.ops) table.emplace(op.name);
  }
  EXPECT_THAT(ops.covered, ::testing::ContainerEq(table));
}

TEST(BuilderTest, OperatorsKeywordsAndGapsReadAsGraphText) {
  const std::pair<const char*, tj::Value (*)(tj::Value)> cases[] = {
      {"1 / ((-x + 2 - 3) * 0.5)", [](tj::Value x) { return 1 / ((-x + 2 - 3) * 0.5); }},
      {"((x < 1) <= 2) > 3", [](tj::Value x) { return ((x < 1) <= 2) > 3; }},
      {"((x >= 1) == 2) != 3", [](tj::Value x) { return ((x >= 1) == 2) != 3; }},
      {"rms_norm(x, eps=0.5)", [](tj::Value x) { return rms_norm(x, "eps"_a = 0.5); }},
      {"rms_norm(x, eps=0.5)", [](tj::Value x) { return rms_norm(x, {}, 0.5); }},
      {"reshape(x, [rows, 2, 2])",
       [](tj::Value x) { return reshape(x, "shape"_a = {"rows", 2, 2}); }},
      {"reshape(x, [rows])", [](tj::Value x) { return reshape(x, "shape"_a = {"rows"}); }},
      {"reshape(x, [-1])",
       [](tj::Value x) { return reshape(x, tj::Arg::list(std::vector<int64_t>{-1})); }},
  };
  for (const auto& [expression, build] : cases) {
    Sketch sketch;
    sketch.graph.output("y", build(sketch.x));
    EXPECT_EQ(sketch.graph.text(), TextOf(std::string("output y = ") + expression));
  }
}

TEST(BuilderTest, DeclaresDimensionsAndWeights) {
  tj::Graph graph;
  const tj::Value tokens = graph.dynamic("tokens"), inner = graph.dim("inner");
  graph.output("y", graph.weight("w", tj::bf16, {tokens, inner, 1 - -inner + tokens * 2}) / inner);
  EXPECT_STREQ(graph.text(), tj::Graph("dynamic tokens\n"
                                       "weight w: bf16[tokens, inner, 1 + inner + 2*tokens]\n"
                                       "output y = w / inner")
                                 .text());
  EXPECT_STREQ(graph.status().message(), "");
}

TEST(BuilderTest, CountsToAPlainNumber) {
  Sketch sketch;
  sketch.graph.output("y", sketch.x + sketch.graph.arange(4));
  EXPECT_EQ(sketch.graph.text(), TextOf("output y = x + arange(4)"));
}

TEST(BuilderTest, KeepsTheFirstError) {
  const Sketch other;
  const std::pair<const char*, std::function<tj::Value(Sketch&)>> cases[] = {
      {"did you mean 'gamma'?", [](Sketch& s) { return rms_norm(s.x, "gama"_a = s.x); }},
      {"add: argument 2: the value was not made", [&](Sketch& s) { return s.x + other.x; }},
      {"a list holds sizes", [](Sketch& s) { return reshape(s.x, {s.x, 2}); }},
      {"not 9", [](Sketch& s) { return reshape(s.x, {1, 1, 1, 1, 1, 1, 1, 1, 1}); }},
      {"must be a list", [](Sketch& s) { return s.graph.input("w", tj::f32, 4); }},
      {"a size is too large", [](Sketch& s) { return s.graph.dim("rows") * (1L << 62) * 4; }},
      {"topk gives 2 results", [](Sketch& s) { return tj::apply_op<1>("topk", s.x, 2)[0]; }},
      {"there is no op 'conv'", [](Sketch& s) { return tj::apply_op<1>("conv", s.x)[0]; }},
      {"the right operand expects 5",
       [](Sketch& s) { return linear(s.x, s.graph.weight("w", tj::f32, {2, 5})); }},
  };
  for (const auto& [message, build] : cases) {
    Sketch sketch;
    sketch.graph.output("y", silu(build(sketch)));
    EXPECT_EQ(sketch.graph.status().code(), TILEJIT_BAD_INPUT) << message;
    EXPECT_THAT(tj::Function(tj::Engine(kOptions), sketch.graph)({}, {}).message(),
                HasSubstr(message));
  }
}

TEST(FunctionTest, PassesOnWhyItCouldNotBeMade) {
  const tj::Graph good("input x: f32[n]\noutput y = -x"), bad("output y = ", "bad.tj");
  const tj::Function of_bad_graph(tj::Engine(kOptions), bad);
  EXPECT_THAT(of_bad_graph({}, {}).message(), StartsWith("bad.tj:1:"));
  EXPECT_STREQ(of_bad_graph.counters().target, "");
  EXPECT_THAT(tj::Function(tj::Engine({.target = "gpu"}), good).prepare({}).message(),
              HasSubstr("unknown target"));
}

TEST(FunctionTest, TakesStridedAndSlicedTensors) {
  const tj::Engine engine(kOptions);
  const tj::Function subtract(
      engine, tj::Graph("input a: i32[n, m]\ninput b: i32[n, m]\noutput y = a - b"));
  const int32_t columns[] = {10, 30, 20, 40}, top[] = {1, 2}, bottom[] = {3, 4};
  const void* const rows[] = {top, bottom};
  std::vector<tj::Tensor> inputs = {tj::Tensor(columns, {2, 2}).with_strides({1, 2}),
                                    tj::Tensor::sliced(rows, tj::i32, {2, 2})};
  tj::TensorType type;
  ASSERT_STREQ(subtract.infer(inputs, &type).message(), "");
  int32_t y[4] = {};
  ASSERT_STREQ(subtract(inputs, {{y, type}}).message(), "");
  ASSERT_TRUE(engine.wait().ok());
  EXPECT_THAT(y, ElementsAre(9, 18, 27, 36));

  inputs[0] = inputs[0].with_strides({1});
  EXPECT_THAT(subtract(inputs, {{y, type}}).message(), HasSubstr("one stride for each axis"));
}

TEST(FunctionTest, TakesMoreTensorsThanFitOnTheStack) {
  tj::Graph graph;
  const float one = 1;
  const std::vector<tj::Tensor> inputs(40, tj::Tensor(&one, {1}));
  tj::Value sum = graph.input("x", tj::f32, {1});
  for (int i = 1; i < 40; ++i)
    sum = sum + graph.input(("x" + std::to_string(i)).c_str(), tj::f32, {1});
  graph.output("y", sum);
  float y = 0;
  ASSERT_STREQ(tj::Function(tj::Engine(kOptions), graph)(inputs, {{&y, {1}}}).message(), "");
  EXPECT_EQ(y, 40);
}

}  // namespace
