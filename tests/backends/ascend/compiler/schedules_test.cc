// The schedules that only large sizes get. They are compiled for such a size, and run on few rows.

#include <numeric>
#include <random>
#include <set>

#include "absl/strings/str_cat.h"

#include "backends/ascend/program/phases.h"
#include "backends/ascend/sim/steering.h"
#include "tests/backends/ascend/compiler/harness.h"

namespace tilejit::ascend {
namespace {

class ScheduleTest : public ChipTest {};
RUN_ON_BOTH_CHIPS(ScheduleTest);

constexpr int64_t kLargeBatch = 4096;

std::vector<float> Draw(int count, int seed, bool whole) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = (static_cast<int>(random() % 15) - 7) / (whole ? 1.0f : 3.0f);
  return values;
}

size_t SlotsIn(const Program& program, Space space) {
  std::set<int64_t> addresses;
  for (const Tile& tile : TilesIn(program, space)) {
    if (!tile.owner) addresses.insert(tile.address.value);
  }
  return addresses.size();
}

TEST_P(ScheduleTest, OperandsHaveTwoSlotsInL1AndInL0) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: f16[rows, 2048]
    weight w: f16[64, 2048]
    output y = linear(x, w))"));
  EXPECT_EQ(SlotsIn(layer.program, Space::kL1), 4);
  EXPECT_EQ(SlotsIn(layer.program, Space::kLeft), 2);
  EXPECT_EQ(SlotsIn(layer.program, Space::kRight), 2);
  for (const Barrier& barrier : All<Barrier>(layer.program)) EXPECT_NE(barrier.pipe, Pipe::kMte2);
}

TEST_P(ScheduleTest, ALeftOperandThatStaysInL1IsSummedInParts) {
  constexpr int kRows = 3, kWidth = 1024, kDeep = 6144;
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: i8[rows, 6144]
    weight w: i8[1024, 6144]
    output y = linear(x, w))",
                                                         kLargeBatch));
  if (chip() == Chip::kA2A3) {
    EXPECT_GT(CountOf(layer.program, Op::kStoreAdd), 0);
  }
  const std::vector<float> a = Draw(kRows * kDeep, 1, true), b = Draw(kWidth * kDeep, 2, true);
  const std::vector<int8_t> x(a.begin(), a.end()), w(b.begin(), b.end());
  std::vector<int32_t> y(kRows * kWidth, -1), wanted;
  for (int i = 0; i < kRows * kWidth; ++i) {
    const int8_t* row = &x[i / kWidth * kDeep];
    wanted.push_back(std::inner_product(row, row + kDeep, &w[i % kWidth * kDeep], 0));
  }
  ASSERT_OK(layer.Run({BufferOf(x), BufferOf(w)}, {BufferOf(y)}, {kRows}));
  EXPECT_EQ(y, wanted);
}

TEST_P(ScheduleTest, UnlessSumsMaySplitARowsBitsDoNotDependOnTheSchedule) {
  constexpr int kWidth = 1024, kDeep = 1536;
  const std::vector<float> x = Draw(kDeep, 3, false), w = Draw(kWidth * kDeep, 4, false);
  std::set<std::vector<float>> results;
  for (const int64_t typical : {int64_t{1}, int64_t{512}, kLargeBatch}) {
    ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
      input x: f32[rows, 1536]
      weight w: f32[1024, 1536]
      output y = linear(x, w))",
                                                           typical, {.splits_sums = false}));
    EXPECT_EQ(CountOf(layer.program, Op::kStoreAdd), 0);
    std::vector<float> y(kWidth);
    ASSERT_OK(layer.Run({BufferOf(x), BufferOf(w)}, {BufferOf(y)}, {1}));
    results.insert(y);
  }
  EXPECT_EQ(results.size(), 1);
}

TEST_P(ScheduleTest, CoresShareTheDepthOfANarrowMatmul) {
  constexpr int kRows = 9, kWidth = 20, kDeep = 9000;
  const std::string text = R"(
    input x: f32[rows, 9000]
    weight w: f32[20, 9000]
    output y = relu(linear(x, w)))";
  // Whole numbers, whose sums are exact in any order.
  const std::vector<float> x = Draw(kRows * kDeep, 9, true), w = Draw(kWidth * kDeep, 10, true);
  std::vector<float> wanted;
  for (int i = 0; i < kRows * kWidth; ++i) {
    const float* row = &x[i / kWidth * kDeep];
    wanted.push_back(
        std::max(std::inner_product(row, row + kDeep, &w[i % kWidth * kDeep], 0.0f), 0.0f));
  }
  for (const bool splits : {true, false}) {
    ASSERT_OK_AND_ASSIGN(const Layer layer,
                         Layer::Compile(chip_name(), text, 16, {.splits_sums = splits}));
    // All the parts are in one phase, and their sum in the next.
    EXPECT_EQ(All<SyncAll>(layer.program).size(), splits ? 2 : 0);
    std::vector<float> y(wanted.size(), -1);
    ASSERT_OK(layer.Run({BufferOf(x), BufferOf(w)}, {BufferOf(y)}, {kRows}, /*clusters=*/5));
    EXPECT_EQ(y, wanted);
  }
}

// Uncut, it would be four tasks of 32 columns.
TEST_P(ScheduleTest, ADeepMatmulIsCutIfItsEpilogueWouldLeaveCoresIdle) {
  constexpr char kText[] =
      "dynamic m\ninput x: bf16[m, 16384]\nweight w: bf16[128, 16384]\noutput y = linear(x, w)";
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), kText, 1));
  EXPECT_EQ(All<SyncAll>(layer.program).size(), 2);
}

// Or else timing a layer would take the memory of all its experts.
TEST_P(ScheduleTest, ARouterThatUsesTheRingDoesNotMakeTheExpertsSteer) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: f32[tokens, 64]
    weight router: f32[8, 64]
    weight w: f32[8, 32, 64]
    weights, ids = route(linear(x, router), k=2, score=sigmoid, expert_groups=2)
    rows, groups = dispatch(x, ids, experts=8)
    output y = relu(linear(rows, w, groups=groups)))"));
  const Kernel& kernel = layer.program.kernels.at(0);
  EXPECT_EQ(std::ranges::count(PhasesOf(kernel), true, &Phase::hands_over), 2);
  const std::vector<bool> steers =
      sim::FindSteering(kernel, std::vector<bool>(kernel.buffers.size())).buffers;
  const auto position = [&](const std::string& name) {
    return std::ranges::find(kernel.buffers, name, &Parameter::name) - kernel.buffers.begin();
  };
  EXPECT_TRUE(steers.at(position("gm_router")));
  EXPECT_FALSE(steers.at(position("gm_w")));
}

TEST_P(ScheduleTest, MatmulsThatVisitEmptySlotsHaveAWorkTableOfTheirOwn) {
  // The first matmul only stores, and the second has an epilogue that zeroes the empty slots.
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: f32[tokens, 1]
    input ids: i32[tokens]
    weight w: f32[2, 1, 1]
    rows, groups = dispatch(x, ids, experts=2)
    h = softmax(linear(rows, w, groups=groups)) + rows
    output y = linear(h, w, groups=groups))"));
  const std::vector<float> x = {1, 2, 3}, w = {10, 100};
  const std::vector<int32_t> ids = {1, -1, 0};
  std::vector<float> y(3, -1);
  ASSERT_OK(layer.Run({BufferOf(x), BufferOf(ids), BufferOf(w)}, {BufferOf(y)}, {3}));
  EXPECT_THAT(y, testing::ElementsAre(40, 200, 0));
}

TEST_P(ScheduleTest, ALayerIsOneLaunchWithTheBitsOfSeparateOnes) {
  constexpr int kTokens = 70;
  const std::string text = R"(
    input x: f32[tokens, 64]
    weight router: f32[8, 64]
    weight w: f32[8, 96, 64]
    weight b: f32[8, 96]
    weights, ids = route(linear(x, router), k=2)
    rows, groups = dispatch(x, ids, experts=8)
    output y = combine(silu(linear(rows, w, groups=groups, bias=b)), groups, weights))";
  const std::vector<float> x = Draw(kTokens * 64, 5, false), router = Draw(8 * 64, 6, false);
  const std::vector<float> w = Draw(8 * 96 * 64, 7, false), b = Draw(8 * 96, 8, false);
  std::set<std::vector<float>> results;
  for (const auto& [typical, fused] :
       {std::pair<int64_t, bool>(16, false), {16, true}, {kLargeBatch, true}}) {
    ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), text, typical,
                                                           {.mixed = fused, .merged = fused}));
    EXPECT_EQ(layer.program.kernels.size() == 1, fused);
    EXPECT_EQ(CountOf(layer.program, Op::kPush) > 0, fused);
    std::vector<float> y(kTokens * 96);
    ASSERT_OK(layer.Run({BufferOf(x), BufferOf(router), BufferOf(w), BufferOf(b)}, {BufferOf(y)},
                        {kTokens}));
    results.insert(y);
  }
  EXPECT_EQ(results.size(), 1);
}

}  // namespace
}  // namespace tilejit::ascend
