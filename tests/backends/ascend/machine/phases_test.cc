// The forms that let pipes and cores overlap. Each fault must be refused by the checker, and found
// by the simulator with the checker off.

#include <numeric>

#include "tests/backends/ascend/machine/harness.h"

namespace tilejit::ascend {
namespace {

// Each vector core writes a line, and then copies the next core's.
std::string MeetingProgram(const std::string& chip, const Words& words) {
  return MakeProgram(chip, Fill(R"(out a out b
    cube { $CUBE }
    vector {
      let core = block * 2 + subblock
      flush
      write i32 a(core * 16) = core + 1
      $BEFORE
      $MEET
      $AFTER
      read next = i32 a((core + 1) % (blocks * 2) * 16)
      write i32 b(core * 16) = next
      flush
    })",
                                words,
                                {{"$CUBE", "sync_all"},
                                 {"$BEFORE", "flush"},
                                 {"$MEET", "sync_all"},
                                 {"$AFTER", "flush"}}));
}

TEST(Phases, CoresSeeWhatOthersWroteBeforeTheyMet) {
  for (const std::string& chip : kChips) {
    std::vector<int32_t> a(6 * 16), b(a.size());
    ASSERT_OK(CheckAndRun(MeetingProgram(chip, {}), {Over(a), Over(b)}, {}, 3));
    for (int core = 0; core < 6; ++core) EXPECT_EQ(b[core * 16], (core + 1) % 6 + 1);
    const std::string apart = MeetingProgram(chip, {{"$CUBE", ""}, {"$MEET", ""}});
    EXPECT_THAT(Simulated(apart, {Over(a), Over(b)}, {}, 3), Faults("race with"));
  }
}

TEST(Phases, EveryCoreMustComeWithItsCacheFlushed) {
  const std::tuple<Words, std::string, std::string> cases[] = {
      {{{"$CUBE", ""}}, "the other body has fewer", "deadlock"},
      {{{"$MEET", "if subblock == 0 { sync_all }"}}, "out of every loop and branch", "deadlock"},
      {{{"$BEFORE", ""}}, "would not see the write", "never leaves the scalar cache"},
      {{{"$AFTER", ""}}, "flush it first", "has not been flushed"}};
  for (const std::string& chip : kChips) {
    for (const auto& [words, refusal, fault] : cases) {
      std::vector<int32_t> a(4 * 16), b(a.size());
      const std::string program = MeetingProgram(chip, words);
      EXPECT_THAT(Checked(program), IsRefused(refusal));
      EXPECT_THAT(Simulated(program, {Over(a), Over(b)}, {}, 2), Faults(fault));
    }
  }
}

// The cube pushes 1, 2, ... times a matmul, and the vector cores store the third.
std::string RingProgram(const std::string& chip, const Words& words) {
  const std::string kernel = kMatrixParameters + R"(handover columns bytes 16384 at 0 slots $SLOTS
    cube {)" + LoadOperands(chip) +
                             R"(
      tile acc: acc i32[64, 64] nz valid [$M, 64] compact at 0
      matmul acc, left, right;
      for i = 0 to 7 { push acc; matmul_acc acc, acc, left, right; }
    }
    vector {
      for i = 0 to 7 {
        tile t: ub i32[64, 32] nd valid [$M, 32] at 0
        tile copy: ub i32[64, 32] nd valid [$M, 32] at $COPY
        pop t;
        move copy, t;
        if i == 2 { store i32 c(subblock * 32, 64), copy; }
        release;
      }
    })";
  return MakeProgram(
      chip,
      Fill(kernel, words, {{"$M", "max(1, min(n, 64))"}, {"$SLOTS", "2"}, {"$COPY", "32768"}}));
}

TEST(Ring, KeepsItsTilesInOrder) {
  for (const auto& [chip, slots] : {std::pair("a2a3", "2"), {"a2a3", "4"}, {"a5", "2"}}) {
    Matrices data;
    ASSERT_OK(CheckAndRun(RingProgram(chip, {{"$SLOTS", slots}}), data.buffers(), {17}));
    EXPECT_EQ(data.RightColumns(17, 3), First(64));
  }
}

TEST(Ring, OnA5TheOtherSlotIsTheCubes) {
  Matrices data;
  const std::string program = RingProgram("a5", {{"$COPY", "16384"}});
  EXPECT_THAT(Checked(program), IsRefused("only the popped tile follows the ring"));
  EXPECT_THAT(Simulated(program, data.buffers(), {17}), Faults("the cube may be writing"));
  EXPECT_THAT(Checked(RingProgram("a5", {{"$SLOTS", "4"}})), IsRefused("use 1 or 2"));
}

TEST(Sweep, LoadsOfDifferentRowsNeedNoBarrier) {
  const auto program = [](const std::string& offset) {
    return MakeProgram("a2a3", Fill(R"(in x out y
      vector {
        tile all: ub i32[8, 16] nd at 0
        for i = 0 to 4 {
          tile row: ub i32[1, 16] nd in all at $OFFSET
          load row, i32 x(i * 16, 16)
        }
        barrier all
        tile some: ub i32[4, 16] nd in all at 0
        if block == 0 { store i32 y(0, 16), some; }
      })",
                                    {{"$OFFSET", offset}}));
  };
  std::vector<int32_t> x(64), y(64);
  std::iota(x.begin(), x.end(), 1);
  ASSERT_OK(CheckAndRun(program("i * 64"), {Over(x), Over(y)}));
  EXPECT_EQ(y, x);
  for (const char* overlapping : {"i * 32", "i / 2 * 64"}) {
    EXPECT_THAT(Checked(program(overlapping)), IsRefused("may still be writing"));
    EXPECT_THAT(Simulated(program(overlapping), {Over(x), Over(y)}), Faults("race on ub"));
  }
}

TEST(AddingStore, FollowsTheStoreThatItAddsTo) {
  for (const std::string& chip : kChips) {
    const auto program = [&](const std::string& between) {
      return MakeProgram(chip, Fill(kMatrixParameters + "cube {" + LoadOperands(chip) + R"(
        tile acc: acc i32[64, 64] nz valid [$M, 64] compact at 0
        matmul acc, left, right;
        store i32 c(0, 64), acc
        $BETWEEN
        store_add i32 c(0, 64), acc;
      })",
                                    {{"$M", "max(1, min(n, 64))"}, {"$BETWEEN", between}}));
    };
    Matrices data;
    ASSERT_OK(CheckAndRun(program("barrier fix"), data.buffers(), {17}));
    EXPECT_EQ(data.RightColumns(17, 2), First(64));
    EXPECT_THAT(Checked(program("")), IsRefused("barrier on fix"));
    EXPECT_THAT(Simulated(program(""), data.buffers(), {17}), Faults("race on c"));
  }
}

TEST(FractalLoad, TakesWholeFractalsInsideTheMatrix) {
  const auto program = [](const std::string& valid, const std::string& view) {
    return MakeProgram("a2a3", "in w cube { tile t: l1 i8[64, 32] zn valid [" + valid +
                                   "] at 0\n load t, i8 w(" + view + ") zn; }");
  };
  std::vector<int8_t> w(64 * 48);
  EXPECT_OK(CheckAndRun(program("64, 32", "512, 48"), {Over(w)}));
  EXPECT_THAT(Simulated(program("64, 32", "513, 48"), {Over(w)}), Faults("out of bounds"));
  for (const auto& [valid, view, refusal] : {std::tuple("40, 32", "0, 48", "loaded whole"),
                                             {"64, 32", "0, 16", "may have 16 columns"}}) {
    EXPECT_THAT(Checked(program(valid, view)), IsRefused(refusal));
    EXPECT_THAT(Simulated(program(valid, view), {Over(w)}), Faults("not whole fractals"));
  }
}

TEST(FractalLoad, CountsTheRowsOfAMatrixInNz) {
  const auto program = [](const std::string& view) {
    return MakeProgram(
        "a2a3", "in w cube { tile t: l1 i8[32, 64] nz at 0\n load t, i8 w(" + view + ") nz; }");
  };
  std::vector<int8_t> w(48 * 64);
  EXPECT_OK(CheckAndRun(program("512, 48"), {Over(w)}));
  EXPECT_THAT(Simulated(program("513, 48"), {Over(w)}), Faults("out of bounds"));
  EXPECT_THAT(Simulated(program("0, 16"), {Over(w)}), Faults("not whole fractals"));
  EXPECT_THAT(Checked(program("0, 16")), IsRefused("may have 16 rows"));
  EXPECT_THAT(Checked(program("0, 65536")), IsRefused("may have 65536 rows"));
}

}  // namespace
}  // namespace tilejit::ascend
