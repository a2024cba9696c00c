#include "backends/ascend/check/prover.h"

#include <random>

#include "gtest/gtest.h"

namespace tilejit::ascend::check {
namespace {

constexpr int kInputs = 3;

// A value of the prover's, beside what it really is for one choice of the inputs.
struct Sample {
  Value value;
  int64_t actual;
};

// Whatever the prover claims must hold for the numbers that its facts came from.
TEST(Prover, NeverClaimsWhatIsFalse) {
  std::mt19937 random(7);
  int bounded = 0;
  for (int round = 0; round < 400; ++round) {
    Prover prover;
    Facts facts;
    std::vector<Sample> samples;
    for (int i = 0; i < kInputs; ++i) {
      const int64_t constant = static_cast<int64_t>(random() % 41) - 8;
      samples.push_back({prover.Leaf(Expr::kSymbol, i), static_cast<int64_t>(random() % 40)});
      samples.push_back({constant, constant});
    }
    for (int step = 0; step < 24; ++step) {
      const Sample a = samples[random() % samples.size()], b = samples[random() % samples.size()];
      const auto kind =
          static_cast<Expr::Kind>(Expr::kAdd + random() % (Expr::kSelect - Expr::kAdd));
      const std::optional<int64_t> actual = Apply(kind, a.actual, b.actual);
      if (!actual) continue;
      const Sample made{prover.Binary(kind, a.value, b.value, facts), *actual};
      samples.push_back(made);
      if (kind >= Expr::kLess) {
        prover.Assume(made.value, made.actual != 0, facts);
        samples.push_back(
            {prover.Select(made.value, a.value, b.value), made.actual ? a.actual : b.actual});
      }
      ASSERT_TRUE(!prover.ProvesAtMost(a.value, b.value, facts) || a.actual <= b.actual) << round;
    }
    for (const auto& [value, actual] : samples) {
      const Range range = prover.RangeOf(value, facts);
      ASSERT_TRUE(range.lo <= actual && actual <= range.hi) << round;
      ASSERT_TRUE(!prover.ProvesMultiple(value, 4) || actual % 4 == 0) << round;
      bounded += !value.terms.empty() && range.hi - range.lo < 100;
    }
  }
  EXPECT_GT(bounded, 4000);  // It does not get by on claiming nothing.
}

TEST(Prover, KnowsTheLastTileOfALoopIsNotEmpty) {
  Prover prover;
  const Value n = prover.Leaf(Expr::kSymbol, 0), row = prover.LoopIndex(0, n, 64, 1);
  const Facts inside = {n - row - 1};
  const Value rows = prover.Binary(Expr::kMin, n - row, 64, inside);
  EXPECT_EQ(ToString(prover.RangeOf(rows, inside)), "1 to 64");
  EXPECT_EQ(ToString(prover.RangeOf(rows, {})), "64 or less");
  EXPECT_TRUE(prover.ProvesAtMost(row + rows, n, inside));
  EXPECT_TRUE(prover.ProvesMultiple(row, 32));
}

TEST(Prover, DoesNotCancelWhatMayHaveOverflowed) {
  Prover prover;
  const Value any = prover.Unknown({}, 0);
  EXPECT_FALSE(prover.ProvesAtMost(any, prover.Binary(Expr::kAdd, any, 1, {}), {}));
}

}  // namespace
}  // namespace tilejit::ascend::check
