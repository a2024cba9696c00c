#include "engine/exec/workspace.h"

#include <thread>

#include "tests/support/status_matchers.h"

namespace tilejit::engine {
namespace {

class WorkspacesTest : public testing::Test {
 protected:
  static constexpr int64_t kLarge = 4 * Workspaces::kLargeBytes;
  static constexpr int kLoansToFree = Workspaces::kSweepsToFree * Workspaces::kLoansPerSweep;

  size_t BytesLent(int64_t wanted, bool may_start_thread = false) {
    return (*workspaces_.Borrow(wanted, may_start_thread))->memory().size();
  }

  Workspaces workspaces_{std::chrono::milliseconds(5)};
};

TEST_F(WorkspacesTest, LendsABlockToOneCallAtATimeAndKeepsIt) {
  ASSERT_OK_AND_ASSIGN(const Workspaces::Loan held, workspaces_.Borrow(5000));
  EXPECT_EQ(BytesLent(1000), 1000);
  EXPECT_EQ(BytesLent(10), 1000);
  EXPECT_EQ(BytesLent(1001), 2000);
}

TEST_F(WorkspacesTest, KeepsALargeBlockOnlyWhileLargeCallsRecur) {
  BytesLent(kLarge);
  EXPECT_EQ(BytesLent(10), 10);
  for (int round = 0; round < 20; ++round) {
    BytesLent(kLarge);
    for (int i = 0; i < 100; ++i) ASSERT_EQ(BytesLent(10), kLarge);
  }
  for (int i = 0; i < kLoansToFree; ++i) BytesLent(kLarge / 3);
  EXPECT_EQ(BytesLent(kLarge / 3), kLarge / 3);
}

TEST_F(WorkspacesTest, FreesALargeBlockThatNoCallBorrowsAgain) {
  BytesLent(kLarge);
  {
    ASSERT_OK_AND_ASSIGN(const Workspaces::Loan older, workspaces_.Borrow(kLarge));
    BytesLent(10);
  }
  for (int i = 0; i < kLoansToFree; ++i) ASSERT_EQ(BytesLent(10), 10);
  ASSERT_OK_AND_ASSIGN(const Workspaces::Loan newer, workspaces_.Borrow(10));
  EXPECT_EQ(BytesLent(10), 10);
}

TEST_F(WorkspacesTest, FreesALargeBlockWhenCallsStop) {
  BytesLent(kLarge, /*may_start_thread=*/true);
  BytesLent(kLarge, /*may_start_thread=*/true);
  // Too few loans to bring on a sweep.
  for (int looks = 1; BytesLent(10) != 10; ++looks) {
    ASSERT_LT(looks, Workspaces::kLoansPerSweep);
    std::this_thread::sleep_for(std::chrono::milliseconds(20 * looks));
  }
}

}  // namespace
}  // namespace tilejit::engine
