// Placement and sync on bodies that are written by hand. The checker is the judge.

#include <set>

#include "absl/strings/str_cat.h"

#include "backends/ascend/compile/hoist.h"
#include "backends/ascend/compile/in_place.h"
#include "backends/ascend/compile/place.h"
#include "backends/ascend/compile/sync.h"
#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/text.h"
#include "backends/ascend/sim/simulator.h"
#include "ir/support/status.h"
#include "tests/backends/ascend/compiler/harness.h"

namespace tilejit::ascend {
namespace {

class PassTest : public ChipTest {
 protected:
  // `body` has every tile at 0, and no sync.
  absl::StatusOr<Program> Parse(const std::string& body) const {
    return ParseProgram(
        absl::StrCat("program ", chip_name(), "\nkernel k {\nsymbol n\nin x\nout y\n", "vector {\n",
                     body, "\n}\n}\n"),
        "test.program");
  }

  absl::StatusOr<Program> PlaceAndSync(const std::string& body) const {
    TJ_ASSIGN_OR_RETURN(Program program, Parse(body));
    TJ_RETURN_IF_ERROR(compile::PlaceTiles(chip(), *program.kernels[0].vector));
    compile::InsertSync(chip(), *program.kernels[0].vector);
    return Checked(program);
  }

  // Runs a body after `pass`, with x all 2. Returns the first of each 256 elements of y.
  absl::StatusOr<std::vector<float>> RunAfter(void (*pass)(Chip, Body&), Program& program,
                                              int64_t n) const {
    Body& body = *program.kernels[0].vector;
    pass(chip(), body);
    TJ_RETURN_IF_ERROR(compile::PlaceTiles(chip(), body));
    compile::InsertSync(chip(), body);
    body.statements = {
        {If{Expr::Binary(Expr::kEqual, Expr::Leaf(Expr::kBlock), 0), body.statements}}};
    TJ_RETURN_IF_ERROR(Checked(program).status());
    std::vector<float> x(n * 256, 2), y(n * 256), firsts;
    TJ_RETURN_IF_ERROR(Simulate(program, {.buffers = {BufferOf(x), BufferOf(y)}, .symbols = {n}},
                                {.clusters = 1}));
    for (int64_t i = 0; i < n; ++i) firsts.push_back(y[i * 256]);
    return firsts;
  }
};
RUN_ON_BOTH_CHIPS(PassTest);

std::string Declare(const std::string& name, int rows) {
  return absl::StrCat("tile ", name, ": ub f32[", rows, ", 256] nd at 0\n");
}

// Each tile is over a third of either chip's UB.
TEST_P(PassTest, TilesShareBytesOnlyOnceTheyAreDead) {
  const std::string chain = Declare("a", 88) + "load a, f32 x(0, 256)\n" + Declare("b", 88) +
                            "exp b, a\n" + Declare("c", 88);
  EXPECT_OK(PlaceAndSync(chain + "exp c, b\nstore f32 y(0, 256), c"));
  EXPECT_THAT(PlaceAndSync(chain + "add c, a, b\nstore f32 y(0, 256), c"),
              test::FailsWith(absl::StatusCode::kResourceExhausted, "bytes of ub"));
}

TEST_P(PassTest, AViewMayOverhangItsOwnerButNotTheBuffer) {
  const auto after = [&](int rows) {
    return PlaceAndSync(Declare("a", rows) + "fill a, 1\n" + Declare("b", 1) + R"(
      tile tall: ub f32[128, 256] nd valid [1, 256] in b at 0
      fill tall, 2
      exp a, a)");
  };
  EXPECT_OK(after(64));
  EXPECT_THAT(after(129), test::FailsWith(absl::StatusCode::kResourceExhausted, "bytes of ub"));
}

TEST_P(PassTest, ATileFromBeforeALoopOutlivesEveryTrip) {
  EXPECT_OK(PlaceAndSync(Declare("a", 1) + "fill a, 1\nfor i = 0 to n {\n" + Declare("b", 1) +
                         "exp b, a\n" + Declare("c", 1) + "exp c, b\n" + Declare("d", 1) +
                         "exp d, c\nstore f32 y(i * 256, 256), d\n}"));
}

TEST_P(PassTest, TwentyLoadsInFlightShareSixEvents) {
  std::string loads = Declare("sum", 1) + "fill sum, 0\n", sums;
  for (int i = 0; i < 20; ++i) {
    const std::string name = absl::StrCat("t", i);
    absl::StrAppend(&loads, Declare(name, 1), "load ", name, ", f32 x(", i * 256, ", 256)\n");
    absl::StrAppend(&sums, "add sum, sum, ", name, "\n");
  }
  ASSERT_OK_AND_ASSIGN(const Program program,
                       PlaceAndSync(loads + sums + "store f32 y(0, 256), sum"));
  std::set<int> events;
  for (const WaitFlag& wait : All<WaitFlag>(program)) events.insert(wait.flag.event);
  EXPECT_EQ(events, std::set({0, 1, 2, 3, 4, 5}));
}

TEST_P(PassTest, OrderHoldsOnEveryPathThroughLoopsAndBranches) {
  const std::string body = Declare("a", 1) + Declare("b", 1) + R"(
    load a, f32 x(0, 256)
    fill b, 0
    for i = 0 to n {
      if i % 2 == 0 {
        add b, b, a
      } else {
        store f32 y(i * 256, 256), b
        load a, f32 x(i * 256, 256)
      }
    }
    exp a, a
    store f32 y(0, 256), a)";
  EXPECT_OK(PlaceAndSync(body));
  ASSERT_OK_AND_ASSIGN(Program unordered, Parse(body));
  ASSERT_OK(compile::PlaceTiles(chip(), *unordered.kernels[0].vector));
  EXPECT_THAT(Checked(unordered), IsRefusedFor("may still be writing"));
}

TEST_P(PassTest, NoFlagRepeatsWhatOthersImply) {
  ASSERT_OK_AND_ASSIGN(const Program program, PlaceAndSync(Declare("a", 1) + Declare("b", 1) + R"(
    load a, f32 x(0, 256)
    exp b, a
    store f32 y(0, 256), b
    store f32 y(256, 256), a)"));
  EXPECT_EQ(All<WaitFlag>(program).size(), 2);
}

TEST_P(PassTest, AResultTakesItsSourcesBytesOnlyIfNoTripNeedsThem) {
  ASSERT_OK_AND_ASSIGN(
      Program program,
      Parse(Declare("a", 1) + "fill a, 1\nfor i = 0 to n {\n" + Declare("b", 1) +
            "add_scalar b, a, 1\n" + Declare("c", 1) + "mul_scalar c, b, 3\n" + Declare("d", 1) +
            "add d, c, b\n" + Declare("e", 1) + "move e, d\n" + Declare("f", 1) +
            "add_scalar f, e, 1\nstore f32 y(i * 256, 256), f\n}"));
  ASSERT_OK_AND_ASSIGN(const std::vector<float> y, RunAfter(compile::ComputeInPlace, program, 2));
  EXPECT_THAT(y, testing::ElementsAre(9, 9));
  std::string views;
  for (const Tile& tile : TilesIn(program, Space::kUb)) views += tile.owner ? tile.name : "";
  EXPECT_EQ(views, "de");
  EXPECT_EQ(CountOf(program, Op::kMove), 0);
}

TEST_P(PassTest, OnlyWhatEveryTripRepeatsLeavesALoop) {
  // b changes after it is read, and the sum from trip to trip.
  const std::string body = Declare("sum", 1) + "fill sum, 0\nfor i = 0 to n {\n" + Declare("a", 1) +
                           "load a, f32 x(0, 256)\n" + Declare("b", 1) + R"(
    fill b, 1
    add sum, sum, b
    add b, b, a
    add sum, sum, b
    store f32 y(i * 256, 256), sum })";
  ASSERT_OK_AND_ASSIGN(Program program, Parse(body));
  ASSERT_OK_AND_ASSIGN(const std::vector<float> y, RunAfter(compile::HoistFromLoops, program, 3));
  EXPECT_THAT(y, testing::ElementsAre(4, 8, 12));
  const std::string text = PrintProgram(program);
  EXPECT_LT(text.find("load a"), text.find("for i"));
  // With no trip, x is empty and must not be read.
  ASSERT_OK_AND_ASSIGN(program, Parse(body));
  EXPECT_OK(RunAfter(compile::HoistFromLoops, program, 0));
}

}  // namespace
}  // namespace tilejit::ascend
