// The engine with its real back ends.

#include <cmath>
#include <numeric>

#include "tests/engine/fake_backend.h"

namespace tilejit::engine {
namespace {

using absl::StatusCode;
using test::FailsWith;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class TargetsTest : public EngineTest {
 protected:
  std::unique_ptr<Function> MakeOn(Target target, absl::string_view text) {
    options_.target = target;
    return MakeFunction(Engine::Create(options_), text);
  }
};

class HostTargetTest : public TargetsTest, public ::testing::WithParamInterface<Target> {};

INSTANTIATE_TEST_SUITE_P(, HostTargetTest, ::testing::Values(Target::kCpu, Target::kEigen),
                         [](const auto& info) { return std::string(Name(info.param)); });

TEST_P(HostTargetTest, HonoursStridesInPlace) {
  const auto function =
      MakeOn(GetParam(),
             "dynamic tokens\ninput a: f32[tokens, 2]\ninput b: f32[tokens, 2]\noutput y = a - b");
  // The left columns are a, the right ones are y, and the middle one is not ours.
  float memory[] = {10, 20, 7, 0, 0, 30, 40, 7, 0, 0, 50, 60, 7, 0, 0};
  const float b[] = {1, 2, 3, 4, 5, 6};
  const Tensor a = F32(memory, {3, 2}, {5, 1}), y = F32(memory + 3, {3, 2}, {5, 1});
  ASSERT_OK(function->Run({a, F32(b, {3, 2}, {1, 3})}, {y}));
  EXPECT_THAT(memory, ElementsAre(10, 20, 7, 9, 16, 30, 40, 7, 28, 35, 50, 60, 7, 47, 54));
  ASSERT_OK(function->Run({a, F32(b, {3, 2}, {0, 2})}, {y}));
  EXPECT_THAT(memory, ElementsAre(10, 20, 7, 9, 17, 30, 40, 7, 29, 37, 50, 60, 7, 49, 57));
  ASSERT_OK(function->Run({a, F32(b, {3, 2}, {0, 3})}, {y}));
  EXPECT_THAT(memory, ElementsAre(10, 20, 7, 9, 16, 30, 40, 7, 29, 36, 50, 60, 7, 49, 56));
  EXPECT_EQ(function->counters().target, GetParam());
  EXPECT_EQ(function->counters().fallbacks, 0);
  // One for the transposed b, and one for any other strides.
  EXPECT_LE(function->counters().compiles, 2);
}

TEST_P(HostTargetTest, ChangingTokenAndExpertCountsCompileLittle) {
  const auto function = MakeOn(GetParam(), R"(
      input x: f32[tokens, 2]
      input ids: i32[tokens, 1]
      weight w: f32[3, 1, 2]
      rows, groups = dispatch(x, ids, experts=3)
      output y = combine(linear(rows, w, groups=groups), groups))");
  const float first[] = {1, 0}, second[] = {0, 1}, sum[] = {1, 1};
  const float* const experts[] = {first, second, sum};
  const Tensor w{ir::DType::kF32, {3, 1, 2}, experts, {}, true};
  std::vector<float> x(2 * 512);
  std::iota(x.begin(), x.end(), 1);
  for (int tokens = 1; tokens <= 512; ++tokens) {
    std::vector<int32_t> ids(tokens);
    std::vector<float> y(tokens, NAN), expected(tokens);
    for (int t = 0; t < tokens; ++t) {
      ids[t] = t % (1 + tokens % 3);
      expected[t] = x[2 * t] * experts[ids[t]][0] + x[2 * t + 1] * experts[ids[t]][1];
    }
    ASSERT_OK(
        function->Run({F32(x.data(), {tokens, 2}), {ir::DType::kI32, {tokens, 1}, ids.data()}, w},
                      {F32(y.data(), {tokens, 1})}));
    ASSERT_EQ(y, expected) << tokens;
  }
  EXPECT_LE(function->counters().compiles, 6);
}

TEST_F(TargetsTest, CodeForOneInstructionSetIsAMissForAnother) {
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "needs AVX2";
  for (int cache_hits : {0, 1}) {
    for (const char* isa : {"avx2", "sse2"}) {
      options_.cpu_isa = isa;
      const auto function = MakeOn(Target::kCpu, kTwice);
      EXPECT_OK(CallTwice(*function, 33, 17));
      EXPECT_EQ(function->counters().cache_hits, cache_hits) << isa;
    }
  }
  EXPECT_THAT(Engine::Create({.cpu_isa = "mmx"}), FailsWith(StatusCode::kInvalidArgument, "mmx"));
}

TEST_F(TargetsTest, ASimulatorRunsFreshAndCachedCodeThatACardCanEmit) {
  constexpr char kRowSum[] = "input x: i32[2, 16]\noutput y = row_sum(x)";
  std::vector<int32_t> x(32);
  std::iota(x.begin(), x.end(), 0);
  for (Target simulator : {Target::kA2a3Sim, Target::kA5Sim}) {
    for (int cache_hits : {0, 1}) {
      const auto function = MakeOn(simulator, kRowSum);
      int32_t y[2] = {};
      ASSERT_OK(
          function->Run({{ir::DType::kI32, {2, 16}, x.data()}}, {{ir::DType::kI32, {2, 1}, y}}));
      EXPECT_THAT(y, ElementsAre(120, 376));
      EXPECT_EQ(function->counters().cache_hits, cache_hits);
      EXPECT_GT(function->counters().cycles, 0);
    }
  }
  const auto card = MakeOn(Target::kA5, kRowSum);
  ASSERT_OK_AND_ASSIGN(const auto listings, card->Emit(Dims(card->graph()), "pto"));
  EXPECT_THAT(listings.at(0).file_name, ::testing::EndsWith(".cpp"));
}

TEST_F(TargetsTest, ACardFallsBackOrFailsWithWhatIsMissing) {
  for (Target card : {Target::kA2a3, Target::kA5}) {
    options_.allow_fallback = false;
    EXPECT_THAT(CallTwice(*MakeOn(card, kTwice), 3),
                FailsWith(StatusCode::kUnimplemented, "CANN compiler"));
    options_.allow_fallback = true;
    const auto function = MakeOn(card, kTwice);
    EXPECT_OK(CallTwice(*function, 3));
    EXPECT_EQ(function->counters().fallbacks, 1);
    EXPECT_THAT(function->counters().fallback_reason, HasSubstr(std::string(Name(card)) + "-sim"));
  }
}

TEST(OptionsTest, AWrongValueIsRefusedOnEveryTarget) {
  const std::pair<Options, const char*> cases[] = {
      {{.cpu_isa = "avx3"}, "no instruction set 'avx3'"},
      {{.cores = -1}, "cores must be"},
      {{.cores = 1 << 20}, "cores must be"},
      {{.device_timeout_ms = -1}, "cannot be given -1 ms"},
      {{.disk_cache = false, .cache_max_bytes = -1}, "cannot be limited to -1"},
  };
  for (const Target target : kAllTargets) {
    for (auto [options, cause] : cases) {
      options.target = target;
      EXPECT_THAT(Engine::Create(options).status(),
                  test::FailsWith(absl::StatusCode::kInvalidArgument, cause))
          << Name(target);
    }
    EXPECT_OK(Engine::Create({.target = target, .cores = 2, .cpu_isa = "neon"}));
  }
}

}  // namespace
}  // namespace tilejit::engine
