#include "benchmarks/scaling/replay.h"

#include "gtest/gtest.h"

namespace tilejit::scaling {
namespace {

TEST(Replay, AWorkerTakesItsOwnRangeInOrderAndThenHelps) {
  const Machine free{.workers = 2, .claim = 0, .barrier = 0};
  EXPECT_EQ(Replay({.tasks = {3, 1, 1, 1}}, free), 3);
  EXPECT_EQ(Replay({.tasks = {1, 1, 1, 3}}, free), 4);
  // In one queue, the 3 would start at time 1.
  EXPECT_EQ(Replay({.tasks = {1, 1, 3, 1}}, free), 3);
}

TEST(Replay, OnlySharedTasksPayForClaimsAndABarrier) {
  const Machine machine = MachineOf(/*workers=*/64, /*handover=*/1);
  EXPECT_EQ(Replay({.lead = 100, .tasks = {1000}}, machine), 1100);
  // Two claims, and six levels of the tree each way.
  EXPECT_EQ(Replay({.lead = 100, .tasks = {1000, 1000}}, machine), 1100 + 2 + 12);
}

}  // namespace
}  // namespace tilejit::scaling
