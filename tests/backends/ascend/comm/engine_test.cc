// The engine launches these kernels. tests/conformance has sharded layers on the same targets.

#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"

#include "engine/ranks/communicator.h"
#include "engine/ranks/local_transport.h"
#include "ir/support/status.h"
#include "tests/conformance/harness/data.h"
#include "tests/conformance/harness/subject.h"
#include "tests/support/status_matchers.h"

namespace tilejit::ascend {
namespace {

using conformance::Arrays;
using conformance::Literal;
using conformance::Subject;

// Ranks 0, 1 and 2 hold 1e8, 1 and -1e8, so the 1 is lost unless it is added last.
std::vector<absl::StatusOr<Arrays>> SumOnThreeRanks(engine::Target target,
                                                    const std::string& schedule,
                                                    const engine::Options& last = {}) {
  const auto run = [&](std::unique_ptr<engine::Transport> transport) -> absl::StatusOr<Arrays> {
    engine::Communicator communicator(std::move(transport), {.allreduce_schedule = schedule});
    const int rank = communicator.rank();
    engine::Options options = rank == 2 ? last : engine::Options{};
    options.target = target;
    TJ_ASSIGN_OR_RETURN(Subject subject,
                        Subject::Make(options, "input x: f32[3, 128]\noutput y = allreduce(x)"));
    const double value = rank == 1 ? 1 : (1 - rank) * 1e8;
    return subject.Run({Literal(ir::DType::kF32, {3, 128}, {value})}, {conformance::Layout::kDense},
                       nullptr, &communicator);
  };
  std::vector<std::future<absl::StatusOr<Arrays>>> running;
  for (auto& transport : engine::MakeLocalTransports(3)) {
    running.push_back(std::async(std::launch::async, run, std::move(transport)));
  }
  return {running[0].get(), running[1].get(), running[2].get()};
}

TEST(ExchangesInTheEngine, RunTheScheduleThatIsNamed) {
  // A row is a piece. Both rings start piece p at rank p, and add rank p + 1 to it next.
  const std::pair<std::string, int> row_that_keeps_the_one[] = {
      {"", -1}, {"two-phase", -1}, {"ring", 2}, {"ibing", 2}};
  for (engine::Target target : {engine::Target::kA2a3Sim, engine::Target::kA5Sim}) {
    for (const auto& [schedule, row] : row_that_keeps_the_one) {
      std::vector<double> expected;
      for (int i = 0; i < 3 * 128; ++i) expected.push_back(i / 128 == row);
      for (const absl::StatusOr<Arrays>& outputs : SumOnThreeRanks(target, schedule)) {
        ASSERT_OK(outputs);
        EXPECT_OK(
            conformance::CompareBits((*outputs)[0], Literal(ir::DType::kF32, {3, 128}, expected)))
            << schedule;
      }
    }
  }
}

TEST(ExchangesInTheEngine, GoOverTheTransportIfRanksMightChooseDifferently) {
  for (const auto& outputs :
       SumOnThreeRanks(engine::Target::kA5Sim, "ring", {.batch_invariant = true})) {
    ASSERT_OK(outputs);
    EXPECT_OK(conformance::CompareBits((*outputs)[0], Literal(ir::DType::kF32, {3, 128}, {0})));
  }
}

TEST(ExchangesInTheEngine, FailOnEveryRankForAnUnknownScheduleOrUnlikeDevices) {
  const auto is_bad = [](const std::string& text) {
    return testing::Each(test::FailsWith(absl::StatusCode::kInvalidArgument, text));
  };
  EXPECT_THAT(SumOnThreeRanks(engine::Target::kA5Sim, "tree"),
              is_bad("no allreduce schedule 'tree'"));
  EXPECT_THAT(SumOnThreeRanks(engine::Target::kA2a3Sim, "", {.cores = 20}),
              is_bad("rank 0 has 24 clusters of a2a3, but rank 2 has 20"));
}

}  // namespace
}  // namespace tilejit::ascend
