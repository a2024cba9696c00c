#include <cmath>
#include <numeric>

#include "tests/frontends/cli/tool_test.h"

namespace tilejit::test {
namespace {

std::string RunExample(const std::string& example) {
  return "run \"$EXAMPLES\"/" + example + ".tj --fallback never --out y --report - ";
}

double RootMeanSquare(const std::vector<double>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   values.size());
}

class Layer : public ToolTest, public ::testing::WithParamInterface<std::string> {};

TEST_P(Layer, MatchesTheFallbackOnRandomDataOfASensibleSize) {
  auto report = Json(RunExample(GetParam()) +
                     "--random 1 --dim tokens=19 --dim hidden=136 --dim inner=72 --compare");
  EXPECT_EQ(report["target"], "\"cpu\"");
  EXPECT_LT(std::stod(report["relative_error"]), 0x1p-8);
  EXPECT_THAT(RootMeanSquare(Values("y", "y")), testing::AllOf(testing::Gt(0.1), testing::Lt(3)));
}

INSTANTIATE_TEST_SUITE_P(Examples, Layer,
                         testing::Values("qwen3", "qwen3_w8a8", "mixtral", "deepseek_v3", "gpt_oss",
                                         "granite", "matmul_epilogue", "new_activation"),
                         [](const auto& info) { return info.param; });

using Examples = ToolTest;

TEST_F(Examples, GraniteRunsAtItsRealSizeOnAllOfASimulatedChip) {
  for (const std::string target : {"a2a3-sim", "a5-sim"}) {
    auto report = Json(RunExample("granite") + "--target " + target +
                       " --random 1 --dim tokens=5 --dim hidden=1024 --dim inner=512 --compare");
    EXPECT_EQ(report["target"], '"' + target + '"');
    EXPECT_LT(std::stod(report["relative_error"]), 0x1p-8);
  }
}

TEST_F(Examples, RowReductions) {
  Write("in", Safetensors({{"x", "F32", "[1, 2]", Floats({-1, 1})},
                           {"gamma", "F32", "[2]", Floats({2, 3})}}));
  Json(RunExample("row_reductions") + "--in in");
  const double sum = std::exp(-1) + std::exp(1);
  const std::pair<std::string, std::vector<double>> outputs[] = {
      {"normed", {-2, 3}},
      {"probabilities", {std::exp(-1) / sum, std::exp(1) / sum}},
      {"best", {1}},
      {"log_sum_exp", {std::log(sum)}}};
  for (const auto& [name, expected] : outputs) {
    EXPECT_THAT(Values("y", name), testing::Pointwise(testing::DoubleNear(1e-5), expected)) << name;
  }
}

TEST_F(Examples, TheNewActivationIsMishAndRunsInOneKernel) {
  Write("in", Safetensors({{"x", "F32", "[1, 2]", Floats({1, 2})},
                           {"gate", "F32", "[1, 2]", Floats({-2, 0.5})},
                           {"up", "F32", "[1, 2]", Floats({1, 1})}}));
  EXPECT_EQ(Json(RunExample("new_activation") + "--in in")["launches"], "1");
  EXPECT_NEAR(Values("y", "y").at(0), 3 * -std::tanh(std::log1p(std::exp(-1))), 1e-5);
}

}  // namespace
}  // namespace tilejit::test
