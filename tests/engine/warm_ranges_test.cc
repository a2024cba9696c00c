// Warming up a range leaves no call in it to compile, or says that it cannot.

#include "frontends/warm/parse_list.h"
#include "ir/support/status.h"
#include "tests/engine/fake_backend.h"

namespace tilejit::engine {
namespace {

class WarmRangesTest : public EngineTest {
 protected:
  using Inputs = std::function<std::vector<Tensor>(int64_t m, int64_t n)>;

  WarmRangesTest() {
    options_.disk_cache = false;
    options_.max_loaded = 8;
  }

  // Returns how many compiles all the calls up to (m, n) need after PrepareUpTo.
  int CompilesLeft(const char* text, int64_t m, int64_t n, const Inputs& inputs) {
    const auto function = Make(text);
    const absl::StatusOr<int64_t> bytes = function->PrepareUpTo(inputs(m, n), {});
    EXPECT_OK(bytes);
    prepared_ = fake_.compiles.exchange(0);
    for (int64_t i = 0; i <= m; ++i) {
      for (int64_t j = 0; j <= n; ++j) {
        EXPECT_LE(function->Prepare(inputs(i, j), {}).value_or(0), bytes.value_or(0));
      }
    }
    return fake_.compiles.exchange(0);
  }

  absl::Status WarmUp(absl::string_view graph, absl::string_view call) {
    const std::string text =
        absl::StrCat("tilejit warm-up list 1\ngraph\n", graph, "\nend\n", call);
    TJ_ASSIGN_OR_RETURN(const WarmList list, warm::ParseList(text, "list"));
    WarmReport report;
    return Engine::Create(options_, fake_.Make())->Warm(list, report);
  }

  int prepared_ = 0;
};

constexpr char kEveryThird[] = "dynamic m\ninput x: f32[m, 2]\noutput y = slice(x, step=3, axis=0)";

TEST_F(WarmRangesTest, EverySizeIsCoveredIfTheGraphNeedsItsValue) {
  const Inputs rows = [](int64_t m, int64_t) { return std::vector{F32(nullptr, {m, 2})}; };
  EXPECT_EQ(CompilesLeft(kEveryThird, 40, 0, rows), 0);
  EXPECT_EQ(
      CompilesLeft("dynamic m\ninput x: f32[m, 2]\noutput y = reshape(x, [-1, 14])", 140, 0, rows),
      0);
  EXPECT_EQ(prepared_, 21);
  // Below 9 the start is negative, and counts from the end.
  EXPECT_EQ(CompilesLeft("dynamic m\ninput x: f32[m, 2]\noutput y = slice(x, m - 9, axis=0)", 200,
                         0, rows),
            0);
}

TEST_F(WarmRangesTest, AnEmptySumOrABroadcastLeavesTheOtherDimensionsDynamic) {
  EXPECT_EQ(
      CompilesLeft("dynamic m, n\ninput x: f32[m, n]\ninput w: f32[4, n]\noutput y = linear(x, w)",
                   40, 20,
                   [](int64_t m, int64_t n) {
                     return std::vector{F32(nullptr, {m, n}), F32(nullptr, {4, n})};
                   }),
      0);
  EXPECT_LT(prepared_, 20);
  EXPECT_EQ(CompilesLeft("dynamic m, n\ninput a: f32[m]\ninput b: f32[n]\noutput y = a + b", 40, 40,
                         [](int64_t m, int64_t n) {
                           return std::vector{F32(nullptr, {m}), F32(nullptr, {n})};
                         }),
            0);
  EXPECT_LT(prepared_, 20);
}

TEST_F(WarmRangesTest, SizesThatMustMatchAreFoundBetweenTheEndsOfClasses) {
  EXPECT_EQ(
      CompilesLeft(
          "dynamic m, n\ninput a: f32[m]\ninput b: f32[n]\noutput y = slice(a, 5) + b", 45, 40,
          [](int64_t m, int64_t n) { return std::vector{F32(nullptr, {m}), F32(nullptr, {n})}; }),
      0);
}

// At m = 3 the second input is empty, and at 4 it has one row. Neither has a stride.
TEST_F(WarmRangesTest, AStrideMayVanishInsideAClass) {
  EXPECT_EQ(CompilesLeft("dynamic m\ninput a: f32[m]\ninput b: f32[m - 3, 2]\noutput y = -b", 30, 0,
                         [](int64_t m, int64_t) {
                           return std::vector{F32(nullptr, {m}), F32(nullptr, {m - 3, 2}, {5, 1})};
                         }),
            0);
}

TEST_F(WarmRangesTest, OneSizeOfADynamicDimensionCoversItsClass) {
  // A sum of one term, and an empty one.
  ASSERT_OK(WarmUp("dynamic k\ninput x: f32[2, k]\noutput y = linear(x, x)", "call k=1"));
  EXPECT_EQ(fake_.compiles, 2);
}

TEST_F(WarmRangesTest, ARangeThatCannotBeCoveredIsRefusedAtOnce) {
  for (const char* call : {"call", "call m<=5000"}) {
    EXPECT_THAT(WarmUp(kEveryThird, call), test::FailsWith(absl::StatusCode::kInvalidArgument,
                                                           "each size of m is compiled by itself"));
    EXPECT_EQ(fake_.compiles.exchange(0), 1);
  }
  EXPECT_OK(WarmUp(kEveryThird, "call m=5000"));
  EXPECT_OK(WarmUp("dynamic m\ninput x: f32[m]\noutput y = -x", "call m<=1000000000000"));
}

}  // namespace
}  // namespace tilejit::engine
