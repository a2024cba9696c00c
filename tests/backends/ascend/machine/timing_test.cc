#include <array>
#include <cmath>
#include <fstream>
#include <sstream>

#include "backends/ascend/program/costs.h"
#include "backends/ascend/program/text.h"
#include "backends/ascend/sim/simulator.h"
#include "tests/backends/ascend/machine/harness.h"

// Each expected count is worked out by hand, from the formulas of docs/ascend-timing.md. The scalar
// pipe takes a cycle for each statement, so the nth is issued at cycle n.
namespace tilejit::ascend {
namespace {

Program CheckedProgram(const std::string& text) {
  EXPECT_OK(Checked(text));
  return *ParseProgram(text, "p");
}

// With values, over one buffer of zeros.
sim::Phase ProfileOf(const std::string& chip, const std::string& kernel, int clusters = 1) {
  std::vector<int8_t> zeros(2 << 20);
  const Buffer buffer = Over(zeros);
  sim::Profile profile;
  EXPECT_OK(Simulate(CheckedProgram(MakeProgram(chip, "in x " + kernel)), {.buffers = {&buffer, 1}},
                     {.clusters = clusters, .profile = &profile}));
  return profile.phases.at(0);
}

int64_t CyclesOf(const std::string& chip, const std::string& kernel, int clusters = 1) {
  return ProfileOf(chip, kernel, clusters).cycles;
}

TEST(Timing, AVectorLatencyShowsOnlyAtABarrier) {
  const std::string fills = R"(vector { tile t: ub f32[8, 64] nd at 0
      tile u: ub f32[8, 64] nd at 2048 fill t, 0 $BETWEEN fill u, 0; })";
  // 8 repeats of 1 cycle, and a head and a tail of 11 + 13.
  EXPECT_EQ(CyclesOf("a2a3", Fill(fills, {{"$BETWEEN", ""}})), 3 + 8 + 8 + 24);
  EXPECT_EQ(CyclesOf("a2a3", Fill(fills, {{"$BETWEEN", "barrier v"}})), 3 + 32 + 1 + 32);
  EXPECT_EQ(CyclesOf("a5", Fill(fills, {{"$BETWEEN", ""}})), 3 + 2 * (55 + 10));
}

TEST(Timing, AdjacentRowsShareRepeats) {
  const std::string fill = "vector { tile t: ub f32[64, 16] nd valid [64, $N] at 0 fill t, 0; }";
  EXPECT_EQ(CyclesOf("a2a3", Fill(fill, {{"$N", "16"}})), 2 + 16 + 24);
  EXPECT_EQ(CyclesOf("a2a3", Fill(fill, {{"$N", "min(block + 8, 15)"}})), 2 + 64 + 24);
}

// 65,536 bytes at 135 GiB/s and 1.85 GHz take 837 cycles.
constexpr char kLoads[] = R"(cube { tile a: l1 f16[128, 256] nz at 0 $TILE
    load a, f16 x($FROM, 256) $MORE barrier all })";
const Words kOneLoad = {{"$TILE", ""}, {"$FROM", "0"}, {"$MORE", ""}};

TEST(Timing, LoadsHideEachOthersLatency) {
  EXPECT_EQ(CyclesOf("a2a3", Fill(kLoads, kOneLoad)), 2 + 837 + 214);
  const Words two = {{"$TILE", "tile b: l1 f16[128, 256] nz at 65536"},
                     {"$MORE", "load b, f16 x(0, 256)"}};
  EXPECT_EQ(CyclesOf("a2a3", Fill(kLoads, two, kOneLoad)), 3 + 837 + 837 + 214);
}

TEST(Timing, AFlagStallsItsPipe) {
  const Words words = {
      {"$TILE", "tile left: left f16[128, 256] zz at 0"},
      {"$MORE", "set_flag mte2, mte1, 0 \n wait_flag mte2, mte1, 0 \n move left, a"}};
  const sim::Phase profile = ProfileOf("a2a3", Fill(kLoads, words, kOneLoad));
  EXPECT_EQ(profile.cycles, 3 + 837 + 214 + 1 + 256);
  EXPECT_EQ(profile.lines.at(3).waited, 3 + 837 + 214);
  EXPECT_DOUBLE_EQ(profile.Utilization(Core::kCube, Pipe::kMte1), 257.0 / profile.cycles);
}

TEST(Timing, CoresShareHbmButNotForTheSameBytes) {
  // 24 * 65,536 bytes at 1.33 TB/s take 2,188 cycles.
  const sim::Phase apart =
      ProfileOf("a2a3", Fill(kLoads, {{"$FROM", "block * 32768"}}, kOneLoad), 24);
  EXPECT_EQ(apart.cycles, 2 + 2188 + 214);
  EXPECT_EQ(apart.hbm_bytes, 24 * 65536);
  const sim::Phase together = ProfileOf("a2a3", Fill(kLoads, kOneLoad), 24);
  EXPECT_EQ(together.cycles, 2 + 837 + 214);
  EXPECT_EQ(together.hbm_bytes, 65536);
}

TEST(Timing, CoresShareL2) {
  const std::string load = "vector { tile t: ub f32[64, 256] nd at 0 load t, f32 x(0, 256); }";
  // Alone at 100.9 GiB/s, and 48 together at 2,640 bytes a cycle.
  EXPECT_EQ(CyclesOf("a2a3", load, 1), 2 + 1120 + 214);
  EXPECT_EQ(CyclesOf("a2a3", load, 24), 2 + 1192 + 214);
}

TEST(Timing, TheScalarUnitWaitsOnceForEachLine) {
  EXPECT_EQ(
      CyclesOf("a2a3", "cube { flush read a = i32 x(0) read b = i32 x(15) read c = i32 x(16) }"),
      4 + 24 + 3 * 8 + 2 * 214);
}

TEST(Timing, AFlushTakesLongerIfItHasLinesToWrite) {
  const std::string kernel = "out y cube { flush write i32 y(0) = 1 flush flush }";
  std::vector<int32_t> y(16);
  int64_t cycles = 0;
  EXPECT_OK(Simulate(CheckedProgram(MakeProgram("a5", kernel)),
                     {.buffers = {Over(y)}, .cycles = &cycles}, {.clusters = 1}));
  EXPECT_EQ(cycles, 3465 + 4 + 24 + 214 + 900 + 24);
}

TEST(Timing, ADivideIsDearUnlessAShiftGivesIt) {
  const std::string kernel = "cube { let a = $E }";
  EXPECT_EQ(CyclesOf("a2a3", Fill(kernel, {{"$E", "block / 8 + block % 2"}})), 1);
  EXPECT_EQ(CyclesOf("a2a3", Fill(kernel, {{"$E", "block / 6 + block % blocks"}})), 1 + 2 * 32);
  // Once, although an access with values finds its address twice.
  EXPECT_EQ(CyclesOf("a2a3", "cube { flush read a = i32 x(block / 3) }"), 2 + 24 + 8 + 214 + 32);
}

TEST(Timing, ATinyTransferStillHoldsItsPipe) {
  EXPECT_EQ(CyclesOf("a2a3", R"(vector { tile t: ub i32[1, 8] nd at 0 tile u: ub i32[1, 8] nd at 32
      load t, i32 x(0, 8) load u, i32 x(0, 8); })"),
            3 + 64 + 64 + 214);
}

TEST(Timing, APopWaitsForItsPush) {
  const std::string kernel = R"(handover rows bytes 65536 at 0
      cube { tile a: l1 i8[128, 32] nz at 0 tile b: l1 i8[32, 128] zn at 4096
        tile left: left i8[128, 32] zz at 0 tile right: right i8[32, 128] zn at 0
        tile sum: acc i32[128, 128] nz at 0
        load a, i8 x(0, 32) load b, i8 x(0, 32) dn; move left, a move right, b;
        matmul sum, left, right; push sum; }
      vector { tile half: ub i32[64, 128] nd at 0 pop half; release })";
  const int64_t loaded = 6 + 2 * 64 + 214, moved = 1 + 16 + 32, multiplied = 1 + 6 + 64;
  // 65,536 bytes at 70 GiB/s, and then half of them at 100.9.
  const int64_t pushed = 1 + 1614 + 214, popped = 560 + 214;
  EXPECT_EQ(CyclesOf("a2a3", kernel), loaded + moved + multiplied + pushed + popped + 1);
}

TEST(Timing, L2KeepsTheNewestLinesAndWritesBackTheOldest) {
  constexpr int64_t kSize = 128 << 20;
  const char a = 0, b = 0;
  sim::L2Cache cache(Chip::kA5);
  EXPECT_EQ(cache.Serve({&a, 0, 0, 1, 1024, /*writes=*/true}), 0);
  EXPECT_EQ(cache.Serve({&a, 0, 0, 1, 1024, false}), 0);
  // Four runs of 8 bytes, in three lines.
  EXPECT_EQ(cache.Serve({&b, 0, 400, 4, 8, false}), 3 * 512);
  EXPECT_EQ(cache.Serve({&b, 0, 0, 1, kSize, false}), kSize - 3 * 512 + 1024);
  EXPECT_EQ(cache.Serve({&a, 0, 0, 1, 1024, false}), 1024);
}

TEST(Timing, OnlyWhatSteersAKernelIsComputed) {
  const Program program = CheckedProgram(MakeProgram("a2a3", R"(in counts in big out y vector {
      tile c: ub i32[1, 8] nd at 0 load c, i32 counts(0, 8); add_scalar c, c, 1;
      read trips = c(block % 2)
      for i = 0 to trips { tile t: ub f32[8, 64] nd at 64
        load t, f32 big(i * 512, 64); exp t, t; store f32 y(block * 512, 64), t; } })"));
  const sim::Steering steering = sim::FindSteering(program.kernels[0], {false, false, false});
  EXPECT_EQ(steering.buffers, std::vector<bool>({true, false, false}));
  EXPECT_EQ(sim::FindSteering(program.kernels[0], {false, false, true}).buffers,
            std::vector<bool>(3, true));

  std::vector<int32_t> counts(8);
  std::vector<float> big(8 * 512), y(2 * 512, 7);
  const auto cycles = [&](const sim::Steering* only) {
    int64_t count = 0;
    EXPECT_OK(Simulate(program, {.buffers = {Over(counts), Over(big), Over(y)}, .cycles = &count},
                       {.clusters = 1, .steering = only}));
    return count;
  };
  const int64_t one_trip = cycles(&steering);
  counts[1] = 7;
  const int64_t eight_trips = cycles(&steering);
  EXPECT_GT(eight_trips, one_trip);
  EXPECT_EQ(y[0], 7);
  EXPECT_EQ(cycles(nullptr), eight_trips);
  EXPECT_EQ(y[0], 1);
}

// These change for a measurement on a card, and never to help a result.
TEST(Timing, TheConstantsAreFrozen) {
  using enum Chip;
  const auto rates = [](Chip chip) {
    const ChipRates& r = RatesOf(chip);
    return std::array<double, 4>{r.cycles_per_second, std::round(r.hbm), r.l2, r.l2_bytes / 0x1p20};
  };
  EXPECT_THAT(rates(kA2A3), testing::ElementsAre(1.85e9, 719, 2640, 192));
  EXPECT_THAT(rates(kA5), testing::ElementsAre(1.65e9, 788, 3200, 128));
  EXPECT_EQ(RatesOf(kA2A3).LaunchCycles(true), 9620);
  EXPECT_EQ(RatesOf(kA2A3).LaunchCycles(false), 5180);
  EXPECT_EQ(RatesOf(kA5).LaunchCycles(true), 3465);
  EXPECT_EQ(RatesOf(kA5).LaunchCycles(false), 3465);
  EXPECT_EQ(kSyncAllCycles, 1800);

  const auto copies = [](Chip chip) {
    std::vector<int64_t> cycles;
    for (int i = 0; i < 8; ++i) cycles.push_back(CopyCost(chip, Route(i), 100000).total());
    return cycles;
  };
  EXPECT_THAT(copies(kA2A3), testing::ElementsAre(1922, 1491, 1129, 2676, 1347, 391, 782, 5385));
  EXPECT_THAT(copies(kA5), testing::ElementsAre(1922, 1491, 1129, 2676, 1347, 485, 447, 5385));

  EXPECT_EQ(MatmulCost(kA2A3, 16, 128, 64, 256).total(), 6 + 8 * 4 * 16);
  EXPECT_EQ(MatmulCost(kA2A3, 32, 17, 9, 16).total(), 6 + 2 * (2 * 2 * 1));
  EXPECT_EQ(MatmulCost(kA5, 8, 1, 64, 32).total(), 25 + 1 * 2 * 2);
  EXPECT_EQ(MatmulCost(kA5, 32, 16, 8, 16).total(), 25 + 8);

  struct Case {
    Op op;
    Type type;
    int64_t rows;  // Of 10 repeats.
    Cost a2a3;
    int64_t a5;
  };
  for (const auto& [op, type, rows, a2a3, a5] : {
           Case{Op::kAdd, Type::kF32, 1, {20, 24}, 68},
           Case{Op::kAdd, Type::kF32, 2, {40, 24}, 88},
           Case{Op::kMul, Type::kF32, 1, {20, 25}, 68},
           Case{Op::kDiv, Type::kF32, 1, {40, 30}, 85},
           Case{Op::kAddScalar, Type::kF32, 1, {10, 31}, 68},
           Case{Op::kMulScalar, Type::kF32, 1, {10, 26}, 68},
           Case{Op::kExp, Type::kF32, 1, {20, 31}, 83},
           Case{Op::kSqrt, Type::kF32, 1, {20, 39}, 85},
           Case{Op::kConvert, Type::kF32, 1, {20, 32}, 68},
           Case{Op::kSelect, Type::kF32, 2, {2 * (20 + 27), 0}, 88},
           Case{Op::kColSum, Type::kF32, 2, {2 * (20 + 24), 0}, 88},
           Case{Op::kRowSum, Type::kF32, 2, {9 * (4 + 24) + 14, 46}, 88},
           Case{Op::kRowSum, Type::kI32, 2, {2 * (25 + 80 * 26 + 12), 0}, 88},
       }) {
    EXPECT_EQ(VectorCost(kA2A3, op, type, rows, 2560), a2a3) << Info(op).name;
    EXPECT_EQ(VectorCost(kA5, op, type, rows, 2560), Cost{a5}) << Info(op).name;
  }
  EXPECT_EQ(VectorCost(kA2A3, Op::kAdd, Type::kF32, 1, 260).busy, 4 + 16);
}

class Calibration : public testing::Test {
 protected:
  Calibration() {
    std::stringstream text;
    text << std::ifstream(TILEJIT_SOURCE_DIR "/benchmarks/ascend/vendor_schedule.program").rdbuf();
    program_ = CheckedProgram(text.str());
  }

  int64_t Cycles(int64_t n, void* a, void* b, void* c, bool computes) const {
    const sim::Steering nothing;
    int64_t cycles = 0;
    EXPECT_OK(Simulate(program_,
                       {.buffers = {{a, 2 * n * n}, {b, 2 * n * n}, {c, 4 * n * n}},
                        .symbols = {n},
                        .cycles = &cycles},
                       {.steering = computes ? nullptr : &nothing}));
    return cycles;
  }

  Program program_;
};

TEST_F(Calibration, IsWithinATenthOfThePublishedTimes) {
  char a, b, c;
  for (const auto& [n, ms] :
       {std::pair(1536, 0.0388), {3072, 0.2067}, {6144, 1.506}, {7680, 3.168}}) {
    EXPECT_NEAR(Cycles(n, &a, &b, &c, false) / 1.85e6, ms, ms / 10) << n;
  }
}

TEST_F(Calibration, TheScheduleComputesTheMatmulInAsManyCycles) {
  constexpr int kN = 1536;
  constexpr uint16_t kHalves[] = {0x0000, 0x3c00, 0x4000, 0x4200, 0x4400};  // 0 to 4.
  const auto in_a = [](int i) { return i % 1009 % 5; };
  const auto in_b = [](int i) { return i % 997 % 5; };
  std::vector<uint16_t> a(kN * kN), b(kN * kN);
  for (int i = 0; i < kN * kN; ++i) a[i] = kHalves[in_a(i)], b[i] = kHalves[in_b(i)];
  std::vector<float> c(kN * kN);
  EXPECT_EQ(Cycles(kN, a.data(), b.data(), c.data(), true),
            Cycles(kN, a.data(), b.data(), c.data(), false));
  for (int i = 0; i < kN * kN; i += 2311) {
    int sum = 0;
    for (int k = 0; k < kN; ++k) sum += in_a(i / kN * kN + k) * in_b(i % kN * kN + k);
    ASSERT_EQ(c[i], sum) << i;
  }
}

}  // namespace
}  // namespace tilejit::ascend
