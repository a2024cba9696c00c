#include <numeric>
#include <vector>

#include "gtest/gtest.h"

#include "backends/cpu/schedule/cost_model.h"
#include "backends/cpu/schedule/sole_kernel.h"
#include "backends/cpu/schedule/tuner.h"
#include "engine/engine.h"
#include "tests/support/specialized.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_folder.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using ir::tile::Layout;

ir::MatmulProblem Problem(int64_t rows, DType left, DType right, int64_t groups = 1) {
  return {rows, 768, 2048, groups, left, right, true, IsQuantized(right)};
}

TEST(CostModel, FewRowsReadTheWeightsInPlaceAndManyPackThem) {
  for (const Isa& isa : AllIsas()) {
    for (const DType right : {DType::kF32, DType::kBF16, DType::kQ8_0, DType::kQ4_0}) {
      const auto schedule = [&](int64_t rows, int64_t groups) {
        return ModelledSchedule(isa, Problem(rows, DType::kF32, right, groups), false);
      };
      EXPECT_EQ(schedule(1, 1).right, Layout::kColumnMajor);
      EXPECT_EQ(schedule(8, 128).right, Layout::kColumnMajor);
      EXPECT_EQ(schedule(512, 1).right, Layout::kPanels);
      // Routing decides how many rows an expert gets, so each task chooses.
      EXPECT_EQ(schedule(4096, 128).right, Layout::kPanels);
      EXPECT_TRUE(schedule(4096, 128).few_rows.has_value());
    }
  }
}

TEST(Tuner, WithBatchInvarianceNoCandidateChangesTheOrderOfSums) {
  for (const Isa& isa : AllIsas()) {
    const auto alone = ModelledSchedule(isa, Problem(1, DType::kF32, DType::kF32), true);
    for (const int64_t rows : {1, 8, 64, 512}) {
      for (const auto& other :
           CandidateSchedules(isa, Problem(rows, DType::kF32, DType::kF32), true)) {
        EXPECT_EQ(std::tie(other.depth, other.right, other.few_rows),
                  std::tie(alone.depth, alone.right, alone.few_rows));
      }
    }
  }
}

TEST(Tuner, TheModelsChoiceStandsUnlessItIsClearlyBeaten) {
  EXPECT_EQ(Winner({1, 0.99, 1.2}), 0);
  EXPECT_EQ(Winner({1, 0.9, 0.8, 1.2}), 2);
}

TEST(Tuner, TimesEveryKindOfMatmul) {
  const Isa isa = *HostIsa("");
  for (const auto& [left, right] : {std::pair(DType::kBF16, DType::kBF16),
                                    {DType::kI8, DType::kI8},
                                    {DType::kF32, DType::kQ4_K},
                                    {DType::kF32, DType::kI4}}) {
    ir::MatmulProblem problem = Problem(16, left, right, 8);
    problem.depth_contiguous = right != DType::kBF16;
    ASSERT_OK_AND_ASSIGN(const auto seconds,
                         TimeSchedules(isa, problem, {ModelledSchedule(isa, problem, false)}));
    EXPECT_TRUE(seconds.size() == 1 && std::isfinite(seconds[0]));
  }
}

// Small whole numbers, whose sums are exact in any order.
struct WholeMatmul {
  WholeMatmul(int64_t rows, int64_t cols, int64_t depth)
      : x(rows * depth), w(cols * depth), y(rows * cols) {
    for (size_t i = 0; i < x.size(); ++i) x[i] = i % 7;
    for (size_t i = 0; i < w.size(); ++i) w[i] = i % 11;
    for (int64_t i = 0; i < rows * cols; ++i) {
      const float* row = &x[i / cols * depth];
      wanted.push_back(std::inner_product(row, row + depth, &w[i % cols * depth], 0.0f));
    }
    text = absl::StrCat("input x: f32[", rows, ", ", depth, "]\nweight w: f32[", cols, ", ", depth,
                        "]\noutput y = linear(x, w)");
  }

  std::vector<float> x, w, y, wanted;
  std::string text;
};

TEST(Tuner, EveryCandidateGivesTheMatmul) {
  const Isa isa = *HostIsa("");
  for (const int64_t rows : {5, 40}) {
    WholeMatmul matmul(rows, 300, 1500);
    ASSERT_OK_AND_ASSIGN(const auto graph, test::Specialized(matmul.text));
    const auto candidates =
        CandidateSchedules(isa, {rows, 300, 1500, 1, DType::kF32, DType::kF32, true}, false);
    EXPECT_GE(candidates.size(), 4);
    for (const MatmulSchedule& schedule : candidates) {
      ASSERT_OK_AND_ASSIGN(SoleKernel kernel, SoleKernel::Compile(isa, graph, schedule));
      std::ranges::fill(matmul.y, -1);
      ASSERT_OK(kernel.Run({matmul.x.data(), matmul.w.data()}, matmul.y.data()));
      EXPECT_TRUE(matmul.y == matmul.wanted);
    }
  }
}

// The tuner tries this for 2 or 3 typical rows.
TEST(Tuner, DotsMayServeASingleRowOfADynamicCount) {
  const Isa isa = *HostIsa("");
  ASSERT_OK_AND_ASSIGN(
      const auto graph,
      test::Specialized(
          "dynamic t\ninput x: f32[t, 40]\nweight w: f32[50, 40]\noutput y = linear(x, w)"));
  ASSERT_OK_AND_ASSIGN(
      SoleKernel kernel,
      SoleKernel::Compile(isa, graph,
                          MixedSchedule(isa, {2, 50, 40, 1, DType::kF32, DType::kF32, true}, 1)));
  for (const int64_t rows : {1, 2}) {
    WholeMatmul matmul(rows, 50, 40);
    ASSERT_OK(kernel.Run({matmul.x.data(), matmul.w.data()}, matmul.y.data(), {rows}));
    EXPECT_TRUE(matmul.y == matmul.wanted);
  }
}

TEST(Tuner, TheChoiceIsKeptInTheCache) {
  const test::TempFolder folder;
  WholeMatmul matmul(3, 256, 512);
  const auto compiles = [&](bool tune) {
    const auto engine =
        engine::Engine::Create({.allow_fallback = false, .cache_dir = folder.path(), .tune = tune});
    const auto function = engine->MakeFunction(*text::ParseGraph(matmul.text, "g.tj"));
    const engine::Tensor inputs[] = {{DType::kF32, {3, 512}, matmul.x.data()},
                                     {DType::kF32, {256, 512}, matmul.w.data()}};
    const engine::Tensor output{DType::kF32, {3, 256}, matmul.y.data()};
    std::ranges::fill(matmul.y, -1);
    EXPECT_OK((*function)->Run(inputs, {&output, 1}, {}));
    EXPECT_TRUE(matmul.y == matmul.wanted);
    return (*function)->counters().compiles;
  };
  EXPECT_EQ(compiles(false), 1);
  EXPECT_EQ(compiles(true), 1);
  EXPECT_EQ(compiles(true), 0);
}

}  // namespace
}  // namespace tilejit::cpu
