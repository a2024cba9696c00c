#include "tests/backends/ascend/machine/harness.h"

namespace tilejit::ascend {
namespace {

// The cube pushes a matmul, and the vector cores store it.
std::string HandoverProgram(const std::string& chip, const Words& words) {
  const std::string kernel = kMatrixParameters + R"(handover $SPLIT bytes 16384 at 1024
    cube {)" + LoadOperands(chip) +
                             R"(
      tile acc: acc i32[64, 64] nz valid [$M, 64] compact at 0
      for i = 0 to $PUSHES { matmul acc, left, right; $PUSH }
    }
    vector {
      for i = 0 to $POPS { if $TAKES_PART {
        tile t: ub i32[$BOX] nd valid [$VALID] at 1024
        pop t;
        $USE
        $RELEASE
      } }
    })";
  Words all = words;
  all.insert({{"$SPLIT", "whole"},
              {"$M", "max(1, min(n, 64))"},
              {"$PUSHES", "3"},
              {"$POPS", "3"},
              {"$PUSH", "push acc;"},
              {"$BOX", "64, 64"},
              {"$VALID", "$M, 64"},
              {"$USE", "if subblock == 0 { store i32 c(0, 64), t; }"},
              {"$RELEASE", "release;"}});
  const bool one_core = chip == "a5" && all["$SPLIT"] == "whole";
  return MakeProgram(chip, Fill(kernel, all, {{"$TAKES_PART", one_core ? "subblock == 0" : "1"}}));
}

const Words kByRows = {{"$SPLIT", "rows"},
                       {"$M", "64"},
                       {"$BOX", "32, 64"},
                       {"$VALID", "$M / 2, 64"},
                       {"$USE", "store i32 c(subblock * 32 * 64, 64), t;"}};

Words With(Words words, const Words& defaults) {
  words.insert(defaults.begin(), defaults.end());
  return words;
}

TEST(Handover, CarriesAWholeOrASplitTile) {
  const Words by_columns = {{"$SPLIT", "columns"},
                            {"$BOX", "64, 32"},
                            {"$VALID", "$M, 32"},
                            {"$USE", "store i32 c(subblock * 32, 64), t;"}};
  for (const std::string& chip : kChips) {
    for (const auto& [words, rows] : {std::pair(Words{}, 17), {by_columns, 17}, {kByRows, 64}}) {
      Matrices data;
      ASSERT_OK(CheckAndRun(HandoverProgram(chip, words), data.buffers(), {rows}));
      EXPECT_EQ(data.RightColumns(rows), First(64)) << HandoverProgram(chip, words);
    }
  }
}

TEST(Handover, MayWidenColumnsButNeverRows) {
  const Words wide_columns = {{"$PUSH",
                               "tile some: right i8[64, 64] zn valid [64, 56] in right at 0\n"
                               "matmul acc, left, some; push acc;"},
                              {"$USE",
                               "tile part: ub i32[64, 64] nd valid [$M, 56] in t at 0\n"
                               "if subblock == 0 { store i32 c(0, 64), part; }"}};
  const Words wide_rows = {{"$PUSH", "tile all: acc i32[64, 64] nz compact in acc at 0 push all;"},
                           {"$VALID", "64, 64"},
                           {"$USE",
                            "tile part: ub i32[64, 64] nd valid [$M, 64] in t at 0\n"
                            "if subblock == 0 { store i32 c(0, 64), part; }"}};
  for (const std::string& chip : kChips) {
    Matrices columns, rows;
    EXPECT_OK(CheckAndRun(HandoverProgram(chip, wide_columns), columns.buffers(), {16}));
    EXPECT_EQ(columns.RightColumns(16), First(56));
    EXPECT_THAT(Simulated(HandoverProgram(chip, wide_rows), rows.buffers(), {16}),
                Faults("first at [0, 16]"));
    EXPECT_EQ(rows.RightColumns(16), First(16));
    EXPECT_THAT(Checked(HandoverProgram(chip, wide_rows)), IsRefused("reads it at 64"));
  }
}

TEST(Handover, A5ReadsStaticallyNarrowedRowsAtThePitchOfTheBox) {
  Matrices data;
  EXPECT_OK(CheckAndRun(HandoverProgram("a2a3", {{"$M", "16"}}), data.buffers(), {0}));
  const std::string program = HandoverProgram("a5", {{"$M", "16"}});
  EXPECT_THAT(Simulated(program, data.buffers(), {0}), Faults("first at [0, 16]"));
  EXPECT_EQ(data.RightColumns(16), First(16));
  EXPECT_THAT(Checked(program), IsRefused("reads it at 64"));
}

TEST(Handover, RefusesToSplitNarrowedRows) {
  for (const std::string& chip : kChips) {
    // The second core gets rows 8 to 15, and takes them for rows 32 to 39.
    const std::string program =
        HandoverProgram(chip, With({{"$M", "max(2, min(n, 64))"}}, kByRows));
    Matrices data;
    EXPECT_OK(Simulated(program, data.buffers(), {16}));
    EXPECT_EQ(data.c[32 * 64], data.Expected(8, 0));
    EXPECT_THAT(Checked(program), IsRefused("the chips cut narrowed rows at different places"));
  }
}

// Of 5 valid rows in a box of 16, the cores own 5 and 0. Both still pop and release.
TEST(Handover, AfterASplitOfTheBoxOneCoreMayOwnNoRows) {
  const std::string use = R"(
      let mine = min(n - subblock * 8, 8)
      tile part: ub i32[8, 64] nd valid [mine, 64] in t at 0
      if $GUARD { store i32 c(subblock * 8 * 64, 64), part; })";
  for (const std::string& chip : kChips) {
    const auto program = [&](const std::string& guard) {
      const Words words = {{"$SPLIT", "rows"},
                           {"$M", "16"},
                           {"$BOX", "8, 64"},
                           {"$VALID", "8, 64"},
                           {"acc: acc i32[64, 64]", "acc: acc i32[16, 64]"},
                           {"$USE", Fill(use, {{"$GUARD", guard}})}};
      return HandoverProgram(chip, words);
    };
    for (int rows : {0, 3, 5, 9}) {
      Matrices data;
      EXPECT_OK(CheckAndRun(program("mine > 0"), data.buffers(), {rows}));
      EXPECT_EQ(data.RightColumns(rows), First(64));
      EXPECT_THAT(std::vector(data.c.begin() + rows * 64, data.c.end()),
                  testing::Each(data.kUntouched));
    }
    Matrices data;
    EXPECT_THAT(Checked(program("1")), IsRefused("an empty tile can hang the core"));
    EXPECT_THAT(Simulated(program("1"), data.buffers(), {5}), Faults("vector core 0.1, line"));
  }
}

TEST(Handover, ACoreThatSkipsAnEmptyTileMustStillPop) {
  for (const std::string& chip : kChips) {
    const std::string program =
        HandoverProgram(chip, With({{"$TAKES_PART", "n > subblock * 32"}}, kByRows));
    Matrices data;
    EXPECT_THAT(Checked(program), IsRefused("may differ in number"));
    EXPECT_THAT(Simulated(program, data.buffers(), {3}), Faults("deadlock"));
  }
}

TEST(Handover, MistakesAreRefusedAndFault) {
  const struct {
    std::string chip;
    Words words;
    std::string refusal, fault;
  } cases[] = {
      {"a2a3", {{"$POPS", "4"}}, "may differ in number", "vector core 0.0, line"},
      {"a5", {{"$POPS", "2"}}, "may differ in number", "deadlock: the cube waits"},
      {"a2a3", {{"$TAKES_PART", "subblock == 0"}}, "may differ in number", "deadlock"},
      {"a5", {{"$TAKES_PART", "1"}}, "pop under `if subblock == 0`", "deadlock"},
      {"a5", {{"$RELEASE", ""}}, "release it later", "deadlock"},
      {"a5", {{"$RELEASE", "release; fill t, 0;"}}, "between pop and release", "race on ub"},
      {"a5", {{"$USE", "store i32 c(0, 64), t"}}, "flag from mte3 to v", "race on ub"},
      {"a2a3", {{"$VALID", "64, 64"}}, "not the tile that line", "undefined bytes"},
      {"a2a3", {{"bytes 16384", "bytes 1024"}}, "enlarge the slot", "out of bounds"},
  };
  for (const auto& [chip, words, refusal, fault] : cases) {
    Matrices data;
    const std::string program = HandoverProgram(chip, words);
    EXPECT_THAT(Checked(program), IsRefused(refusal));
    EXPECT_THAT(Simulated(program, data.buffers(), {16}), Faults(fault));
  }
}

}  // namespace
}  // namespace tilejit::ascend
