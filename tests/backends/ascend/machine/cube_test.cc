// Matmuls, and the pitch that their accumulators are written and read at.

#include <array>
#include <bit>
#include <cmath>

#include "tests/backends/ascend/machine/harness.h"

namespace tilejit::ascend {
namespace {

using testing::Each;
using testing::Value;

std::string MatmulProgram(const std::string& chip, const Words& words) {
  return MakeProgram(chip, Fill(kMatrixParameters + "cube {" + LoadOperands(chip) + R"(
    tile acc: acc i32[64, 64] nz valid [$ROWS, 64] $COMPACT at 0
    $MATMUL
    $READ })",
                                words,
                                {{"$M", "16"},
                                 {"$ROWS", "$M"},
                                 {"$LEFT", LeftLayout(chip)},
                                 {"$COMPACT", "compact"},
                                 {"$MATMUL", "matmul acc, left, right;"},
                                 {"$READ", "store i32 c(0, 64), acc;"}}));
}

struct MatmulForm {
  std::string statements;
  int times;
  bool with_bias;
};

const MatmulForm kForms[] = {
    {"matmul acc, left, right;", 1, false},
    {"matmul acc, left, right; matmul_acc acc, acc, left, right;", 2, false},
    // K, split in two.
    {R"(tile l: left i8[64, 32] $LEFT valid [$M, 32] compact at 4096
        tile r: right i8[32, 64] zn at 4096
        extract l, a1, 0, 0; extract r, b1, 0, 0; matmul acc, l, r;
        extract l, a1, 0, 32; extract r, b1, 32, 0; matmul_acc acc, acc, l, r;)",
     1, false},
    // An accumulator that is made before the loop over K, and carried through it.
    {"for i = 0 to 3 { if i == 0 { matmul acc, left, right; }"
     " else { matmul_acc acc, acc, left, right; } }",
     3, false},
    {"tile row: l1 i32[1, 64] nd at 8192 tile table: bias i32[1, 64] nd at 0\n"
     "load row, i32 bias(0, 64); move table, row; matmul_bias acc, left, right, table;",
     1, true},
};

TEST(Pitch, WithoutCompactOnlyTheFirst16ColumnsSurvive) {
  for (const std::string& chip : kChips) {
    for (const auto& [statements, times, with_bias] : kForms) {
      SCOPED_TRACE(chip + ": " + statements);
      const std::string program = MatmulProgram(chip, {{"$MATMUL", statements}, {"$COMPACT", ""}});
      Matrices data;
      EXPECT_THAT(Simulated(program, data.buffers(), {0}),
                  Faults("undefined bytes reach a result, first at [0, 16]"));
      EXPECT_EQ(data.RightColumns(16, times, with_bias), First(16));
      EXPECT_THAT(Checked(program), IsRefused("at a pitch of 16 and this reads it at 64"));
    }
  }
}

// As reported in pypto #2474. What an earlier matmul left in the buffer hides the fault.
TEST(Pitch, Of16By2048ResultsInBlocksOf256Only2048AreRight) {
  const std::string kernel = R"(in a in b out c cube { if block < 8 {
    tile a1: l1 i8[64, 32] nz at 0
    tile b1: l1 i8[32, 256] zn at 4096
    tile left: left i8[64, 32] $LEFT at 0
    tile right: right i8[32, 256] zn at 0
    tile acc: acc i32[64, 256] nz at 0
    load a1, i8 a(16 * 32, 32); load b1, i8 b(block * 256 * 32, 32) dn;
    move left, a1; move right, b1; matmul acc, left, right;
    tile few: left i8[64, 32] $LEFT valid [16, 32] compact at 0
    tile sums: acc i32[64, 256] nz valid [16, 256] $COMPACT at 0
    load a1, i8 a(0, 32); move few, a1; matmul sums, few, right;
    store i32 c(block * 256, 2048), sums; } })";
  std::vector<int8_t> a(80 * 32), b(2048 * 32);
  // Element [row, col] is 101 * (row + 1) + col % 256 - 128.
  for (int row = 0; row < 80; ++row) {
    a[row * 32] = static_cast<int8_t>(row + 1);
    a[row * 32 + 1] = 1;
  }
  for (int col = 0; col < 2048; ++col) {
    b[col * 32] = 101;
    b[col * 32 + 1] = static_cast<int8_t>(col % 256 - 128);
  }
  for (const std::string& chip : kChips) {
    for (bool compact : {false, true}) {
      const std::string program = MakeProgram(
          chip,
          Fill(kernel, {{"$LEFT", LeftLayout(chip)}, {"$COMPACT", compact ? "compact" : ""}}));
      std::vector<int32_t> c(16 * 2048);
      ASSERT_OK(Simulated(program, {Over(a), Over(b), Over(c)}, {}, 0));
      for (int i = 0; i < c.size(); ++i) {
        ASSERT_EQ(c[i] == 101 * (i / 2048 + 1) + i % 256 - 128, compact || i % 256 < 16) << i;
      }
      EXPECT_EQ(Checked(program).ok(), compact);
    }
  }
}

TEST(Pitch, CompactIsExactForEveryRunTimeRowCount) {
  for (const std::string& chip : kChips) {
    for (const auto& [statements, times, with_bias] : kForms) {
      const std::string program =
          MatmulProgram(chip, {{"$MATMUL", statements}, {"$M", "max(1, min(n, 64))"}});
      for (int rows : {1, 15, 16, 17, 33, 64}) {
        Matrices data;
        ASSERT_OK(CheckAndRun(program, data.buffers(), {rows}));
        EXPECT_EQ(data.RightColumns(rows, times, with_bias), First(64)) << chip << " " << rows;
        EXPECT_THAT(std::vector(data.c.begin() + rows * 64, data.c.end()), Each(data.kUntouched));
      }
    }
  }
}

std::string StoreView(const std::string& view) {
  return "tile view: acc i32" + view + " in acc at 0 store i32 c(0, 64), view;";
}

TEST(Pitch, AcceptsReadersWhosePitchIsTheWritersOrDoesNotMatter) {
  const struct {
    Words words;
    int rows, cols;
  } cases[] = {
      {{{"$M", "49"}, {"$COMPACT", ""}}, 49, 64},
      {{{"$M", "max(49, min(n, 64))"}, {"$COMPACT", ""}}, 49, 64},
      {{{"$M", "64"}, {"$READ", StoreView("[64, 64] nz valid [64, 40]")}}, 64, 40},
      {{{"$READ", StoreView("[64, 64] nz valid [16, 16]")}}, 16, 16},
      {{{"$READ", StoreView("[64, 64] nz valid [16, 64] compact")}}, 16, 64},  // An identity.
      {{{"$READ", StoreView("[16, 64] nz")}}, 16, 64},
      // Narrowed after it was written, it keeps its pitch.
      {{{"$M", "64"}, {"$READ", StoreView("[64, 64] nz valid [16, 64]")}}, 16, 64},
  };
  for (const std::string& chip : kChips) {
    for (const auto& [words, rows, cols] : cases) {
      Matrices data;
      ASSERT_OK(CheckAndRun(MatmulProgram(chip, words), data.buffers(), {0}));
      EXPECT_EQ(data.RightColumns(rows), First(cols)) << MatmulProgram(chip, words);
    }
  }
}

TEST(Pitch, RefusesEveryOtherWayToLoseColumns) {
  const std::pair<Words, std::string> cases[] = {
      {{{"$M", "64"}, {"$READ", StoreView("[64, 64] nz valid [16, 64] compact")}},
       "at a pitch of 64 and this reads it at 16"},
      // An identity reshape that drops the mode.
      {{{"$READ", StoreView("[64, 64] nz valid [16, 64]")}}, "make the tile compact"},
      {{{"$ROWS", "32"}}, "the valid rows of acc (32) and of left (16) may differ"},
  };
  for (const std::string& chip : kChips) {
    for (const auto& [words, message] : cases) {
      const std::string program = MatmulProgram(chip, words);
      Matrices data;
      Simulated(program, data.buffers(), {0}).IgnoreError();  // The first case is silent.
      EXPECT_EQ(data.RightColumns(16), First(16)) << program;
      EXPECT_THAT(Checked(program), IsRefused(message));
    }
  }
}

TEST(Pitch, RefusesARowCountThatChangesInsideTheLoopOverK) {
  for (const std::string& chip : kChips) {
    const auto program = [&](const std::string& rows) {
      return MakeProgram(chip, Fill(kMatrixParameters + R"(cube {
        tile acc: acc i32[64, 64] nz at 0
        for i = 0 to 2 {)" + LoadOperands(chip) +
                                        R"(
          tile part: acc i32[64, 64] nz valid [$M, 64] compact in acc at 0
          if i == 0 { matmul part, left, right; } else { matmul_acc part, part, left, right; }
          if i == 1 { store i32 c(0, 64), part; }
        } })",
                                    {{"$M", rows}}));
    };
    Matrices changing, steady;
    EXPECT_OK(Simulated(program("32 - 16 * i"), changing.buffers(), {0}));
    EXPECT_EQ(changing.RightColumns(16, 2), First(16));
    EXPECT_THAT(Checked(program("32 - 16 * i")), IsRefused("compute it before the loop"));
    EXPECT_OK(CheckAndRun(program("max(1, min(n, 64))"), steady.buffers(), {17}));
    EXPECT_EQ(steady.RightColumns(17, 2), First(64));
  }
}

TEST(Pitch, NothingCopiesOneAccumulatorToAnother) {
  const std::string other = "tile other: acc i32[16, 64] nz at 16384\n";
  for (const std::string& chip : kChips) {
    const std::string moved = MatmulProgram(chip, {{"$READ", other + "move other, acc;"}});
    const std::string added = MatmulProgram(
        chip,
        {{"$READ", other + "matmul_acc other, acc, left, right; store i32 c(0, 64), other;"}});
    Matrices data;
    EXPECT_THAT(Checked(moved), IsRefused("cannot move from acc nz to acc nz"));
    EXPECT_THAT(Simulated(moved, data.buffers(), {0}), Faults("no such transfer"));
    EXPECT_THAT(Checked(added), IsRefused("never reads acc; accumulate in place"));
    EXPECT_THAT(Simulated(added, data.buffers(), {0}), Faults("undefined bytes"));
  }
}

uint16_t BF16(int whole) { return std::bit_cast<uint32_t>(static_cast<float>(whole)) >> 16; }

// The matmul of a and the identity goes to L1, and 16 of its columns from there to c.
TEST(Pitch, OnTheWayToL1CompactIsIgnored) {
  const std::string kernel = R"(symbol n symbol strip in a in eye out c cube {
    tile a1: l1 bf16[$BOX, 32] nz valid [$M, 32] at 0
    tile e1: l1 bf16[32, 32] nz at 8192
    tile left: left bf16[$BOX, 32] $LEFT valid [$M, 32] compact at 0
    tile right: right bf16[32, 32] zn at 0
    tile acc: acc f32[$BOX, 32] nz valid [$M, 32] compact at 0
    load a1, bf16 a(0, 32); load e1, bf16 eye(0, 32); move left, a1; move right, e1;
    matmul acc, left, right;
    $COPY;
    tile l: left bf16[16, 16] $LEFT at 0
    tile r: right bf16[16, 16] zn at 0
    tile d: acc f32[16, 16] nz at 0
    extract l, a1, 0, min(strip, 1) * 16; extract r, e1, 0, 0; matmul d, l, r;
    store bf16 c(strip * 16, 32), d; })";
  std::vector<uint16_t> a(16 * 32), eye(32 * 32);
  for (int i = 0; i < a.size(); ++i) a[i] = BF16(i % 251);
  for (int i = 0; i < 32; ++i) eye[i * 33] = BF16(1);
  const auto expect = [&](const Words& words, const std::string& chip, bool right) {
    const std::string program =
        MakeProgram(chip, Fill(kernel, words, {{"$LEFT", LeftLayout(chip)}}));
    SCOPED_TRACE(program);
    std::vector<uint16_t> c(a.size());
    EXPECT_OK(Simulated(program, {Over(a), Over(eye), Over(c)}, {16, 0}));
    EXPECT_EQ(Simulated(program, {Over(a), Over(eye), Over(c)}, {16, 1}).ok(), right);
    for (int i = 0; i < c.size(); ++i) ASSERT_EQ(c[i] == a[i], right || i % 32 < 16) << i;
    const absl::Status checked = Checked(program);
    EXPECT_TRUE(right ? checked.ok() : Value(checked, IsRefused("reads it at 64"))) << checked;
  };
  for (const std::string& chip : kChips) {
    for (const std::string copy : {"move a1, acc", "extract a1, acc, 0, 0"}) {
      for (const std::string rows : {"16", "max(1, min(n, $BOX))"}) {
        expect({{"$COPY", copy}, {"$M", rows}, {"$BOX", "64"}}, chip, false);
        expect({{"$COPY", copy}, {"$M", rows}, {"$BOX", "16"}}, chip, true);
      }
    }
  }
}

TEST(Pitch, ScaledMatmulsFollowTheSameRule) {
  const std::string kernel = R"(in a in b in a_scales in b_scales out c cube {
    tile a1: l1 e4m3[64, 128] nz valid [16, 128] at 0
    tile b1: l1 e5m2[128, 64] zn at 8192
    tile as1: l1 e8m0[64, 4] zz valid [16, 4] at 16384
    tile bs1: l1 e8m0[4, 64] nn at 17408
    tile left: left e4m3[64, 128] $LEFT valid [16, 128] compact at 512
    tile right: right e5m2[128, 64] zn at 0
    tile as: left_scale e8m0[64, 4] zz valid [16, 4] compact at $AT
    tile bs: right_scale e8m0[4, 64] nn at 0
    tile acc: acc f32[64, 64] nz valid [16, 64] $COMPACT at 0
    load a1, e4m3 a(0, 128); load b1, e5m2 b(0, 128) dn;
    load as1, e8m0 a_scales(0, 4); load bs1, e8m0 b_scales(0, 4) dn;
    move left, a1; move right, b1; move as, as1; move bs, bs1;
    matmul_mx acc, left, as, right, bs; matmul_mx_acc acc, acc, left, as, right, bs;
    store f32 c(0, 64), acc; })";
  std::vector<uint8_t> a(16 * 128, 0x3c), b(64 * 128, 0xc0);  // 1.5 and -2.
  std::vector<uint8_t> a_scales(16 * 4), b_scales(64 * 4);
  for (int i = 0; i < a_scales.size(); ++i) a_scales[i] = 125 + i % 5;
  for (int i = 0; i < b_scales.size(); ++i) b_scales[i] = 126 + i % 3;
  std::vector<float> c(16 * 64), expected(16 * 64);
  for (int i = 0; i < 16 * 64 * 4; ++i) {
    const int exponent = a_scales[i / 256 * 4 + i % 4] + b_scales[i % 256] - 254;
    expected[i / 4] += std::ldexp(2 * 32 * 1.5f * -2, exponent);
  }
  const std::vector<Buffer> buffers = {Over(a), Over(b), Over(a_scales), Over(b_scales), Over(c)};
  const auto program = [&](const std::string& chip, const Words& words) {
    return MakeProgram(
        chip,
        Fill(kernel, words, {{"$AT", "32"}, {"$COMPACT", "compact"}, {"$LEFT", LeftLayout(chip)}}));
  };
  EXPECT_OK(CheckAndRun(program("a5", {}), buffers));
  EXPECT_EQ(c, expected);
  EXPECT_THAT(Simulated(program("a5", {{"$COMPACT", ""}}), buffers), Faults("first at [0, 16]"));
  for (int i = 0; i < c.size(); ++i) EXPECT_EQ(c[i] == expected[i], i % 64 < 16) << i;
  EXPECT_THAT(Checked(program("a5", {{"$COMPACT", ""}})), IsRefused("reads it at 64"));
  EXPECT_THAT(Simulated(program("a5", {{"$AT", "512"}}), buffers), Faults("undefined bytes"));
  EXPECT_THAT(Checked(program("a5", {{"$AT", "512"}})), IsRefused("at 1/16 of the address"));
  EXPECT_THAT(Checked(program("a2a3", {})), IsRefused("the 0 usable bytes of left_scale"));
  EXPECT_THAT(Simulated(program("a2a3", {}), buffers), Faults("a2a3 has no load of e4m3"));
}

// c[m, n] = a[m, k] x b[k, n] in steps of 64 along k, double-buffered by flags alone.
std::string Pipelined(const std::string& chip, const std::string& type, const Words& words = {}) {
  const std::string half = R"(
    if at + $H * 64 < k {
      let depth = min(k - at - $H * 64, 64)
      tile a1: l1 $T[128, 64] nz valid [m, depth] at $A1
      tile b1: l1 $T[64, 64] nz valid [depth, n] at $B1
      tile left: left $T[128, 64] $LEFT valid [m, depth] $LCOMPACT at $L0
      tile right: right $T[64, 64] zn valid [depth, n] $RCOMPACT at $L0
      wait_flag mte1, mte2, $H
      load a1, $T a(at + $H * 64, k)
      load b1, $T b((at + $H * 64) * n, n)
      set_flag mte2, mte1, 0  wait_flag mte2, mte1, 0  wait_flag m, mte1, $H
      extract left, a1, 0, 0
      extract right, b1, 0, 0
      set_flag mte1, mte2, $H  set_flag mte1, m, 0  wait_flag mte1, m, 0  barrier m
      if at + $H == 0 { matmul acc, left, right } else { matmul_acc acc, acc, left, right }
      set_flag m, mte1, $H
    })";
  const std::string kernel =
      R"(symbol rows symbol k symbol cols in a in b out c cube {
    let m = max(1, min(rows, 128))
    let n = max(1, min(cols, 64))
    tile acc: acc $ACC[128, 64] nz valid [m, n] compact at 0
    set_flag mte1, mte2, 0  set_flag mte1, mte2, 1  set_flag m, mte1, 0  set_flag m, mte1, 1
    for at = 0 to k step 128 {)" +
      Fill(half, {{"$H", "0"}, {"$A1", "0"}, {"$B1", "32768"}, {"$L0", "0"}}) +
      Fill(half, {{"$H", "1"}, {"$A1", "65536"}, {"$B1", "98304"}, {"$L0", "32768"}}) + R"(}
    wait_flag mte1, mte2, 0  wait_flag mte1, mte2, 1  wait_flag m, mte1, 0  wait_flag m, mte1, 1
    set_flag m, fix, 0  wait_flag m, fix, 0
    store $ACC c(0, n), acc })";
  return MakeProgram(chip, Fill(kernel, words,
                                {{"$T", type},
                                 {"$ACC", type == "i8" ? "i32" : "f32"},
                                 {"$LEFT", LeftLayout(chip)},
                                 {"$LCOMPACT", "compact"},
                                 {"$RCOMPACT", "compact"}}));
}

template <typename T, typename Sum>
void ExpectPipelinedMatmuls(const std::string& type, T (*encode)(int)) {
  const std::array<int, 3> shapes[] = {{8, 64, 16},   {16, 80, 16},  {16, 2048, 16},
                                       {128, 64, 64}, {17, 203, 33}, {1, 1, 1}};
  for (const std::string& chip : kChips) {
    for (const auto& [m, k, n] : shapes) {
      const auto of_a = [](int i) { return i % 127 - 64; };
      const auto of_b = [](int i) { return i % 7 - 3; };
      std::vector<T> a(m * k), b(k * n);  // No larger than they must be.
      std::vector<Sum> c(m * n), expected(m * n);
      for (int i = 0; i < m * k; ++i) a[i] = encode(of_a(i));
      for (int i = 0; i < k * n; ++i) b[i] = encode(of_b(i));
      for (int i = 0; i < m * n; ++i) {
        for (int j = 0; j < k; ++j) expected[i] += of_a(i / n * k + j) * of_b(j * n + i % n);
      }
      const std::string program = Pipelined(chip, type);
      EXPECT_OK(Simulated(program, {Over(a), Over(b), Over(c)}, {m, k, n}));
      EXPECT_EQ(c, expected) << chip << " " << type << " " << m << " " << k << " " << n;
    }
    // a2a3 limits the stride of a load, so k needs a bound.
    EXPECT_OK(Checked(Fill(Pipelined(chip, type), {{", k)", ", min(k, 4096))"}})));
  }
}

TEST(CubeOperands, IsExactWithRaggedShapesAndAPipelinedSplitOfK) {
  ExpectPipelinedMatmuls<int8_t, int32_t>("i8", [](int x) { return static_cast<int8_t>(x); });
  ExpectPipelinedMatmuls<uint16_t, float>("bf16", BF16);
  ExpectPipelinedMatmuls<float, float>("f32", [](int x) { return static_cast<float>(x); });
}

TEST(CubeOperands, NarrowedOperandsMustBeCompactToo) {
  std::vector<uint16_t> a(32 * 32, BF16(1)), b(32 * 32, BF16(1));
  std::vector<float> c(32 * 32);
  for (const std::string& chip : kChips) {
    for (const std::string side : {"$LCOMPACT", "$RCOMPACT"}) {
      const std::string program = Fill(Pipelined(chip, "bf16", {{side, ""}}), {{", k)", ", 32)"}});
      EXPECT_THAT(Checked(program), IsRefused("make the tile compact"));
      EXPECT_THAT(Simulated(program, {Over(a), Over(b), Over(c)}, {32, 32, 32}),
                  Faults("undefined bytes"));
    }
  }
  EXPECT_THAT(Checked(Pipelined("a2a3", "bf16")), IsRefused("a2a3 takes 65535"));
}

TEST(CubeOperands, GathersRowsIntoL1OneByOne) {
  for (const std::string& chip : kChips) {
    const std::string gather = R"(
      for i = 0 to 17 {
        tile row: l1 i8[64, 64] nz valid [1, 64] in a1 at i * 32
        load row, i8 a((16 - i) * 64, 64);
      })";
    const std::string program =
        MatmulProgram(chip, {{"$M", "17"}, {"load a1, i8 a(0, 64);", gather}});
    Matrices data;
    ASSERT_OK(CheckAndRun(program, data.buffers(), {0}));
    for (int i = 0; i < 17 * 64; ++i) ASSERT_EQ(data.c[i], data.Expected(16 - i / 64, i % 64));
  }
}

TEST(CubeOperands, CyclesFollowThePublishedModel) {
  const auto cycles = [](const std::string& more) {
    int64_t count = 0;
    Matrices data;
    const Words words = {{"$M", "64"}, {"$MATMUL", "matmul acc, left, right;" + more}};
    EXPECT_OK(Simulated(MatmulProgram("a2a3", words), data.buffers(), {0}, 1, &count));
    return count;
  };
  // 6 + 4 * 2 * 4 on the cube, and one cycle to issue it.
  EXPECT_EQ(cycles("matmul_acc acc, acc, left, right;") - cycles(""), 38 + 1);
}

}  // namespace
}  // namespace tilejit::ascend
