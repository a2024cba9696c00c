#include "ir/types/dim.h"

#include "gtest/gtest.h"

#include "ir/plan/plan.h"
#include "tests/support/status_matchers.h"

namespace tilejit::ir {
namespace {

const Dim kT = Dim::Symbol(0);
const Dim kH = Dim::Symbol(1);

TEST(Dim, EqualPolynomialsCompareEqual) {
  EXPECT_EQ((kT + 1) * (kT - 1), kT * kT - 1);
  EXPECT_EQ(kT * kH * 8, Dim(2) * kH * (kT * 4));
  EXPECT_EQ((kT - kT).constant(), 0);
  EXPECT_NE(kT * 2, kH * 2);
}

TEST(Dim, EvaluatesAndPrints) {
  const Dim dim = kT * kH * 8 - kT + 3;
  EXPECT_EQ(dim.Evaluate({5, 7}), 278);
  EXPECT_EQ(dim.Substitute({Dim(5), kT}), kT * 40 - 2);
  EXPECT_EQ(dim.ToString({"t", "h"}), "8*t*h - t + 3");
}

TEST(Dim, DividesOnlyExactly) {
  EXPECT_EQ((kT * kH * 8 + kT * 4).DivideExactly(kT * 4), kH * 2 + 1);
  EXPECT_EQ((kT * 6).DivideExactly(4), std::nullopt);
  EXPECT_EQ(Dim(8).DivideExactly(kT), std::nullopt);
  EXPECT_EQ(kT.DivideExactly(0), std::nullopt);
}

TEST(Dim, AnOverflowSticks) {
  const int64_t big = int64_t{1} << 40;
  EXPECT_EQ((kT * kH - 5).Evaluate({big, big}), kOverflow);
  EXPECT_EQ((Dim(big) * big * -1 + 1).constant(), kOverflow);
  EXPECT_EQ(RoundUp(kOverflow - 1, 64), kOverflow);
}

Plan SamplePlan() {
  return {{{kT * 100, 0}, {16, 1}, {kT + 200, 0}},
          2,
          {{"check_ids_0", {{BufferRef::kInput, 1}, {BufferRef::kTemporary, 1}}, {}, {{4, 1}}},
           {"linear_1", {{BufferRef::kOutput, 0}}, {{kT * 8, 64, 128}, {kH, 32}}}}};
}

TEST(Plan, ASlotIsAsLargeAsItsLargestTenant) {
  int64_t offsets[2];
  EXPECT_EQ(SamplePlan().LayOutWorkspace({1, 0}, offsets), 256 + 64);
  EXPECT_EQ(offsets[1], 256);
  EXPECT_EQ(SamplePlan().LayOutWorkspace({10, 0}, offsets), 1024 + 64);
  EXPECT_EQ(SamplePlan().LayOutWorkspace({kOverflow / 2, 0}, offsets), kOverflow);
}

TEST(Plan, AGroupedGridHasATaskForEverySplitOfItsRows) {
  const GridAxis axis{kT, 4, 3};
  for (int a = 0; a < 10; ++a) {
    for (int b = 0; b < 10; ++b) {
      for (int c = 0; c < 10; ++c) {
        EXPECT_GE(axis.TaskCount({a + b + c}), (a + 3) / 4 + (b + 3) / 4 + (c + 3) / 4);
      }
    }
  }
}

TEST(Plan, NoStoredGridHasANegativeCountOfTasks) {
  EXPECT_EQ((GridAxis{kT * -8, 4, 0}.TaskCount({5})), 0);
  EXPECT_EQ((GridAxis{kT * -8, 4, 3}.TaskCount({5})), 0);
  EXPECT_EQ((GridAxis{kT, 1, kOverflow - 1}.TaskCount({5})), 5);
}

TEST(Plan, HalvesItsLastAxisFirstAndNoneBelowItsLeastStep) {
  const Plan::Launch launch{.grid = {{.extent = 256, .step = 256, .least_step = 64},
                                     {.extent = 96, .step = 96, .least_step = 16}}};
  // The steps are 96, 48 and 16 columns, and then 128 and 64 rows.
  const int64_t tasks[] = {1, 2, 6, 12, 24, 24};
  for (int halvings = 0; halvings < std::ssize(tasks); ++halvings) {
    EXPECT_EQ(launch.TaskCount({}, halvings), tasks[halvings]);
  }
  EXPECT_EQ(MostHalvings(launch.grid), 4);
}

TEST(Plan, KeepsHowItFollowsTheWorkers) {
  Plan joint = SamplePlan(), halved = SamplePlan();
  joint.launches.back().independent_of = 1;
  halved.launches.back().grid.push_back({.extent = kT, .step = 64, .least_step = 16});
  for (const Plan& plan : {joint, halved}) {
    ASSERT_OK_AND_ASSIGN(const Plan parsed, ParsePlan(SerializePlan(plan), 2, 2, 1));
    EXPECT_EQ(parsed, plan);
  }
  joint.launches.back().independent_of = Plan::kMostJointLaunches;
  EXPECT_FALSE(ParsePlan(SerializePlan(joint), 2, 2, 1).ok());
}

TEST(Plan, KeepsItsAliases) {
  Plan plan = SamplePlan();
  plan.safe_aliases = {{.output = 1, .input = 0}};
  plan.launches.back().copies = Alias{.output = 0, .input = 1};
  ASSERT_OK_AND_ASSIGN(const Plan parsed, ParsePlan(SerializePlan(plan), 2, 2, 2));
  EXPECT_EQ(parsed, plan);
  EXPECT_FALSE(ParsePlan(SerializePlan(plan), 2, 2, 1).ok());
}

TEST(Plan, RoundTripsAndRefusesWhatDoesNotFitItsGraph) {
  const std::string text = SerializePlan(SamplePlan());
  ASSERT_OK_AND_ASSIGN(const Plan parsed, ParsePlan(text, 2, 2, 1));
  EXPECT_EQ(parsed, SamplePlan());
  EXPECT_FALSE(ParsePlan(text, 1, 2, 1).ok());
  EXPECT_FALSE(ParsePlan(text, 2, 1, 1).ok());
  EXPECT_FALSE(ParsePlan(text, 2, 2, 0).ok());
  EXPECT_FALSE(ParsePlan(text + "7", 2, 2, 1).ok());
  for (size_t size = 0; size + 2 < text.size(); ++size) {
    EXPECT_FALSE(ParsePlan(text.substr(0, size), 2, 2, 1).ok()) << size;
  }
}

}  // namespace
}  // namespace tilejit::ir
