// What the vector instructions compute, the chips' known wrong results included.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "absl/strings/str_cat.h"

#include "tests/backends/ascend/machine/harness.h"

namespace tilejit::ascend {
namespace {

using absl::StrCat;
using testing::Each;
using testing::ElementsAre;

constexpr int kRows = 5, kCols = 13;
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Loads a and b, runs `statements`, and stores d.
std::string TileProgram(const std::string& chip, const std::string& type,
                        const std::string& statements) {
  return MakeProgram(chip, Fill(R"(in x in y out z vector { if block == 0 {
    tile a: ub $T[8, 16] nd valid [5, 13] at 0
    tile b: ub $T[8, 16] nd valid [5, 13] at 512
    tile d: ub $T[8, 16] nd valid [5, 13] at 1024
    tile whole_d: ub $T[8, 16] nd in d at 0
    tile scratch: ub $T[8, 16] nd at 1536
    tile column: ub $T[8, 1] dn valid [5, 1] at 2048
    tile row: ub $T[1, 16] nd valid [1, 13] at 2112
    tile mask: ub u8[8, 32] nd valid [5, 2] at 2304
    tile mask2: ub u8[8, 32] nd valid [5, 2] at 2560
    tile word: ub u32[1, 16] nd at 2816
    load a, $T x(0, 13); load b, $T y(0, 13);
    )" + statements + "; store $T z(0, 13), d; } }",
                                {{"$T", type}}));
}

template <typename T>
struct Tiles {
  Tiles() {
    for (int i = 0; i < kRows * kCols; ++i) {
      x.push_back(i * 37 % 23 - 11);
      y.push_back(i * 11 % 7 + 1);
    }
  }

  std::vector<Buffer> buffers() { return {Over(x), Over(y), Over(z)}; }

  // Folds y's row or column.
  T Fold(bool along_row, int i, std::function<T(T, T)> op) const {
    const int first = along_row ? i / kCols * kCols : i % kCols, step = along_row ? 1 : kCols;
    T total = y[first];
    for (int j = 1; j < (along_row ? kCols : kRows); ++j) total = op(total, y[first + j * step]);
    return total;
  }

  void Expect(const std::string& statements, const std::function<T(T a, T b, int i)>& expected) {
    for (const std::string& chip : kChips) {
      const std::string program =
          TileProgram(chip, std::is_integral_v<T> ? "i32" : "f32", statements);
      ASSERT_OK(CheckAndRun(program, buffers()));
      for (int i = 0; i < z.size(); ++i)
        ASSERT_EQ(z[i], expected(x[i], y[i], i)) << statements << i;
    }
  }

  std::vector<T> x, y, z = std::vector<T>(kRows * kCols);
};

template <typename T>
void ExpectArithmetic() {
  Tiles<T> t;
  using NamedOp = std::pair<std::string, std::function<T(T, T)>>;
  const NamedOp add = {"add", std::plus<T>()};
  const NamedOp sub = {"sub", std::minus<T>()};
  const NamedOp mul = {"mul", std::multiplies<T>()};
  const NamedOp max = {"max", std::ranges::max};
  const NamedOp min = {"min", std::ranges::min};
  for (const auto& op : {add, sub, mul, max, min}) {
    t.Expect(op.first + " d, a, b", [&](T a, T b, int) { return op.second(a, b); });
  }
  for (const auto& op : {add, mul, max, min}) {
    t.Expect("move d, a; " + op.first + "_scalar d, d, 3",
             [&](T a, T, int) { return op.second(a, 3); });
  }
  for (const auto& op : {add, max, min}) {
    const std::string name = op.first == "add" ? "sum" : op.first;
    t.Expect("row_" + name + " column, b, scratch; row_expand d, column",
             [&](T, T, int i) { return t.Fold(true, i, op.second); });
    t.Expect("col_" + name + " row, b; col_expand d, row",
             [&](T, T, int i) { return t.Fold(false, i, op.second); });
  }
  for (const auto& op : {add, sub, mul}) {
    t.Expect("row_sum column, b, scratch; row_expand_" + op.first + " d, a, column, scratch",
             [&](T a, T, int i) { return op.second(a, t.Fold(true, i, add.second)); });
    t.Expect("col_sum row, b; move d, a; col_expand_" + op.first + " d, d, row",
             [&](T a, T, int i) { return op.second(a, t.Fold(false, i, add.second)); });
  }
  t.Expect("fill whole_d, -7", [](T, T, int) { return -7; });
  t.Expect(
      "compare mask, a, b, eq; compare_scalar mask2, b, 3, ne; or mask, mask, mask2;"
      "select d, mask, a, b, word",
      [](T a, T b, int) { return a == b || b != 3 ? a : b; });
}

TEST(Vector, ComputesWhatPlainCodeDoes) {
  ExpectArithmetic<float>();
  ExpectArithmetic<int32_t>();
}

TEST(Vector, HasFloatFunctionsAndOrderedComparisons) {
  Tiles<float> t;
  t.Expect("div d, a, b", [](float a, float b, int) { return a / b; });
  t.Expect("abs d, a", [](float a, float, int) { return std::fabs(a); });
  t.Expect("exp d, a", [](float a, float, int) { return std::exp(a); });
  t.Expect("log d, b", [](float, float b, int) { return std::log(b); });
  t.Expect("sqrt d, b", [](float, float b, int) { return std::sqrt(b); });
  t.Expect("fill row, 4; col_expand_div d, a, row", [](float a, float, int) { return a / 4; });
  t.Expect("row_sum column, b, scratch; row_expand_div d, a, column, scratch",
           [&](float a, float, int i) { return a / t.Fold(true, i, std::plus<float>()); });
  const std::pair<std::string, std::function<bool(float, float)>> comparisons[] = {
      {"lt", std::less<>()},
      {"le", std::less_equal<>()},
      {"gt", std::greater<>()},
      {"ge", std::greater_equal<>()}};
  for (const auto& op : comparisons) {
    t.Expect("compare mask, a, b, " + op.first + "; fill whole_d, 99; select d, mask, d, a, word",
             [&](float a, float b, int) { return op.second(a, b) ? 99 : a; });
  }
}

TEST(Vector, HasBitsIndicesAndWrappingIntegers) {
  Tiles<int32_t> t;
  t.Expect("and d, a, b", [](int a, int b, int) { return a & b; });
  t.Expect("or d, a, b", [](int a, int b, int) { return a | b; });
  t.Expect("shift_left d, a, 29", [](int a, int, int) { return a << 29; });
  t.Expect("shift_right d, a, 1", [](int a, int, int) { return a >> 1; });
  t.Expect("tile u: ub u32[8, 16] nd valid [5, 13] in d at 0 move d, a; shift_right u, u, 28",
           [](int a, int, int) { return a < 0 ? 15 : 0; });
  t.Expect("add_scalar d, b, 2147483647", [](int, int b, int) { return INT32_MIN + (b - 1); });
  t.Expect("iota row, 4; col_expand d, row", [](int, int, int i) { return 4 + i % kCols; });
  t.Expect(R"(tile at: ub i32[8, 16] nd valid [5, 16] at 4096
              tile all: ub i32[8, 16] nd valid [5, 16] in d at 0
              fill at, 0;
              tile part: ub i32[8, 16] nd valid [5, 13] in at at 0 add_scalar part, b, 16;
              max_scalar at, at, 0; min_scalar at, at, 127; gather all, a, at, scratch)",
           [&](int, int b, int) { return t.x[kCols + b]; });
  t.Expect("move d, a; read v = b(17) write d(16) = v * 2",
           [&](int a, int, int i) { return i == kCols ? 2 * t.y[kCols + 1] : a; });
}

// Converts one row.
template <typename To, typename From>
absl::StatusOr<std::vector<To>> Converted(std::vector<From> values, const std::string& from,
                                          const std::string& to, const std::string& modes) {
  std::vector<To> results(values.size());
  const std::string kernel = R"(in x out y vector { if block == 0 {
    tile a: ub $F[1, 4096] nd valid [1, $N] at 0
    tile d: ub $T[1, 4096] nd valid [1, $N] at 32768
    load a, $F x(0, 0); convert d, a, $MODES; store $T y(0, 0), d; } })";
  const Words words = {{"$F", from}, {"$T", to}, {"$N", StrCat(values.size())}, {"$MODES", modes}};
  const absl::Status status =
      Simulated(MakeProgram("a2a3", Fill(kernel, words)), {Over(values), Over(results)});
  if (!status.ok()) return status;
  return results;
}

TEST(Convert, RoundsSaturatesAndWraps) {
  const std::vector<float> floats = {2.5f, -3.5f, -0.25f, 4e4f, -kInfinity};
  EXPECT_THAT(*Converted<int16_t>(floats, "f32", "i16", "rint, saturate"),
              ElementsAre(2, -4, 0, 32767, -32768));
  EXPECT_THAT(*Converted<int32_t>(floats, "f32", "i32", "trunc, saturate"),
              ElementsAre(2, -3, 0, 40000, INT32_MIN));
  EXPECT_THAT(*Converted<float>(floats, "f32", "f32", "floor, wrap"),
              ElementsAre(2, -4, -1, 4e4f, -kInfinity));
  const std::vector<uint16_t> halves = {0x5cb0, 0xd800};  // 300 and -128.
  EXPECT_THAT(*Converted<int8_t>(halves, "f16", "i8", "rint, saturate"), ElementsAre(127, -128));
  EXPECT_THAT(*Converted<int8_t>(halves, "f16", "i8", "rint, wrap"), ElementsAre(44, -128));
  const std::vector<int32_t> wide = {65537, (1 << 24) + 1};
  EXPECT_THAT(*Converted<int16_t>(wide, "i32", "i16", "none, wrap"), ElementsAre(1, 1));
  EXPECT_THAT(*Converted<float>(wide, "i32", "f32", "rint, wrap"), ElementsAre(65537, 1 << 24));
  const std::vector<float> ties = {1 + 0x1p-11f, 1 + 0x3p-11f, 65520, 0x3p-25f, 1 + 0x3p-8f};
  EXPECT_THAT(*Converted<uint16_t>(ties, "f32", "f16", "rint, wrap"),
              ElementsAre(0x3c00, 0x3c02, 0x7c00, 2, 0x3c0c));
  EXPECT_THAT(*Converted<uint16_t>(ties, "f32", "bf16", "rint, wrap"),
              ElementsAre(0x3f80, 0x3f80, 0x4780, 0x33c0, 0x3f82));
  EXPECT_THAT(Converted<int32_t>(std::vector{kNaN}, "f32", "i32", "rint, saturate"),
              Faults("undefined bytes"));
}

TEST(Convert, KeepsEveryFiniteHalf) {
  for (int exponent = 0; exponent < 31; ++exponent) {
    std::vector<uint16_t> halves(1024);
    std::iota(halves.begin(), halves.end(), 0x8000 | exponent << 10);
    ASSERT_OK_AND_ASSIGN(const auto floats, Converted<float>(halves, "f16", "f32", "none, wrap"));
    for (int i = 0; i < 1024; ++i) {
      ASSERT_EQ(floats[i], -std::ldexp(exponent ? 1024 + i : 2 * i, exponent - 25));
    }
    EXPECT_EQ(*Converted<uint16_t>(floats, "f32", "f16", "rint, wrap"), halves);
  }
}

TEST(Undefined, AMaximumWithNaNIsPoisonUnlessItIsSelectedAway) {
  Tiles<float> t;
  t.x[14] = kNaN;
  for (const std::string& chip : kChips) {
    EXPECT_THAT(CheckAndRun(TileProgram(chip, "f32", "max d, a, b"), t.buffers()),
                Faults("undefined bytes reach a result, first at [1, 1] of d"));
    const std::string guarded = "max d, a, b; compare mask, a, a, eq; select d, mask, d, a, word";
    EXPECT_OK(CheckAndRun(TileProgram(chip, "f32", guarded), t.buffers()));
    EXPECT_TRUE(std::isnan(t.z[14]));
  }
}

TEST(KnownFault, A2A3ComputesAnOrderedComparisonOfI32AsEquality) {
  const std::string statements =
      "compare mask, a, b, lt; fill whole_d, 99; select d, mask, d, a, word";
  Tiles<int32_t> t;
  ASSERT_OK(Simulated(TileProgram("a2a3", "i32", statements), t.buffers()));
  for (int i = 0; i < t.z.size(); ++i) EXPECT_EQ(t.z[i] == 99, t.x[i] == t.y[i]);
  EXPECT_THAT(Checked(TileProgram("a2a3", "i32", statements)), IsRefused("as equality"));
  ASSERT_OK(CheckAndRun(TileProgram("a5", "i32", statements), t.buffers()));
  for (int i = 0; i < t.z.size(); ++i) EXPECT_EQ(t.z[i] == 99, t.x[i] < t.y[i]);
}

TEST(KnownFault, A2A3FillsRowsOfAConstantWidthAsIfTheyWereAdjacent) {
  const auto program = [](const std::string& chip) {
    return TileProgram(chip, "i32", "move d, b; fill d, 99");
  };
  Tiles<int32_t> t;
  ASSERT_OK(Simulated(program("a2a3"), t.buffers()));
  // 5 x 13 elements fill four rows of 16, and one element of the fifth.
  for (int i = 0; i < t.z.size(); ++i) EXPECT_EQ(t.z[i], i <= 4 * kCols ? 99 : t.y[i]) << i;
  EXPECT_THAT(Checked(program("a2a3")), IsRefused("fill a view of whole rows"));
  ASSERT_OK(CheckAndRun(program("a5"), t.buffers()));
  EXPECT_THAT(t.z, Each(99));
}

std::string RowSum(const std::string& chip, const Words& words) {
  return MakeProgram(
      chip,
      Fill(
          R"(in x out y vector { if block == 0 {
    tile a: ub $T[32, $BOX] nd valid [32, $COLS] at 0
    tile scratch: ub $T[32, $SCRATCH] nd at 32768
    tile sums: ub $T[32, 1] dn at $AT
    load a, $T x(0, $COLS); row_sum sums, a, scratch; store $T y(0, 1) dn, sums; } })",
          words,
          {{"$T", "i32"}, {"$BOX", "16"}, {"$COLS", "8"}, {"$SCRATCH", "$BOX"}, {"$AT", "65536"}}));
}

TEST(KnownFault, AnIntegerRowSumIsExactUnlessItsTilesArePastTheEndOfUb) {
  std::vector<int32_t> x(32 * 8), y(32);
  std::iota(x.begin(), x.end(), 1 << 27);  // Floats could not hold the sums.
  for (const std::string& chip : kChips) {
    ASSERT_OK(CheckAndRun(RowSum(chip, {}), {Over(x), Over(y)}));
    for (int row = 0; row < 32; ++row) EXPECT_EQ(y[row], (1 << 30) + 64 * row + 28);
    for (const std::string type : {"i32", "i16"}) {
      const std::string past = RowSum(chip, {{"$T", type}, {"$AT", "262144"}});
      EXPECT_THAT(Simulated(past, {Over(x), Over(y)}), Faults("out of bounds: bytes 262144 to"));
      EXPECT_THAT(Checked(past), IsRefused("usable bytes of ub"));
    }
  }
}

TEST(KnownFault, AnI16RowSumSaturatesOnA5AndWrapsOnA2A3) {
  std::vector<int16_t> x(32 * 16, 4096), y(32);
  for (const std::string& chip : kChips) {
    const std::string program = RowSum(chip, {{"$T", "i16"}, {"$COLS", "16"}});
    ASSERT_OK(Simulated(program, {Over(x), Over(y)}));
    EXPECT_THAT(y, Each(chip == "a5" ? 32767 : 0));
    EXPECT_THAT(Checked(program), IsRefused("has no row_sum of i16"));
  }
}

TEST(KnownFault, ARowSumWithTooLittleScratchDoesNothingOnA2A3) {
  std::vector<float> x(32 * 96, 1), y(32);
  const std::string program =
      RowSum("a2a3", {{"$T", "f32"}, {"$BOX", "96"}, {"$COLS", "96"}, {"$SCRATCH", "8"}});
  EXPECT_THAT(Simulated(program, {Over(x), Over(y)}), Faults("undefined bytes"));
  EXPECT_THAT(Checked(program), IsRefused("give it the source's box"));
}

TEST(KnownFault, ARowSumWhoseScratchIsOneColumnIsRefused) {
  for (const std::string& chip : kChips) {
    const std::string program = MakeProgram(chip, R"(vector {
      tile a: ub f32[8, 256] nd at 0
      tile scratch: ub f32[8, 1] dn at 8192
      tile sums: ub f32[8, 1] dn at 8224
      fill a, 1; row_sum sums, a, scratch; })");
    EXPECT_THAT(Checked(program), IsRefused("the scratch tile scratch is too small"));
  }
}

TEST(KnownFault, AnIntegerDivideHangsA5) {
  const std::string kernel = R"(vector {
    tile a: ub $T[32, 128] nd valid [4, $N] at 0
    tile column: ub $T[32, 1] dn valid [4, 1] at 32768
    tile scratch: ub $T[32, 32] nd at 65536
    $DIVIDE })";
  for (const std::string type : {"i8", "u8", "i16", "u16", "i32", "u32", "i64"}) {
    for (const std::string divide :
         {"div a, a, a", "col_expand_div a, a, a", "row_expand_div a, a, column, scratch"}) {
      for (const std::string width : {"2", "64", "65", "128"}) {
        const std::string text = Fill(kernel, {{"$T", type}, {"$N", width}, {"$DIVIDE", divide}});
        EXPECT_THAT(Simulated(MakeProgram("a5", text), {}), Faults("(" + divide + "): hang"));
        EXPECT_THAT(Simulated(MakeProgram("a2a3", text), {}), Faults("div of " + type));
        for (const std::string& chip : kChips) {
          EXPECT_THAT(Checked(MakeProgram(chip, text)), IsRefused("expand it in software"));
        }
      }
    }
  }
}

// Each of the 48 or 72 vector cores doubles rows in the last tile that UB can hold.
TEST(KnownFault, NoLaunchArgumentMovesACheckedAccessPastUb) {
  const std::string kernel = R"(symbol n symbol skip in x out y vector {
    tile top: ub f32[16, 64] nd at $AT
    for first = block * 8 to n step blocks * 8 {
      tile t: ub f32[8, 64] nd valid [min(n - first, 8), 64] in top at $SKIP * 256
      load t, f32 x(first * 64, 64); add t, t, t; store f32 y(first * 64, 64), t;
    } })";
  std::vector<float> x(1000 * 64, 1);
  for (const std::string& chip : kChips) {
    const auto program = [&](const std::string& skip) {
      const int64_t usable = chip == "a5" ? 240 << 10 : 184 << 10;
      return MakeProgram(chip, Fill(kernel, {{"$AT", StrCat(usable - 4096)}, {"$SKIP", skip}}));
    };
    for (int64_t skip : {int64_t{0}, int64_t{9}, int64_t{1} << 40}) {
      std::vector<float> y(x.size());
      EXPECT_OK(CheckAndRun(program("min(skip, 8)"), {Over(x), Over(y)}, {1000, skip}, 0));
      EXPECT_EQ(y, std::vector<float>(x.size(), 2));
    }
    std::vector<float> y(x.size());
    EXPECT_THAT(Checked(program("min(skip, 9)")), IsRefused("may reach bytes 0 to 4352 of top"));
    EXPECT_THAT(Simulated(program("skip"), {Over(x), Over(y)}, {1000, 9}, 0),
                Faults("reach into the library's scratch"));
    EXPECT_THAT(Simulated(program("skip"), {Over(x), Over(y)}, {1000, 99}, 0),
                Faults("vector core 0, line 5 (load t, f32 x(first * 64, 64)): out of bounds"));
  }
}

TEST(Layout, NarrowStoresLeaveTheirNeighboursAlone) {
  // The row maxima of 272 rows, of which n are valid, go to every other element.
  const std::string kernel = R"(symbol n in x out y vector { if block == 0 && n > 0 {
    tile a: ub f32[272, 32] nd valid [min(n, 272), 32] at 0
    tile scratch: ub f32[272, 32] nd at 65536
    tile best: ub f32[272, 8] nd valid [min(n, 272), 1] at 131072
    load a, f32 x(0, 32); row_max best, a, scratch; store f32 y(0, 2), best; } })";
  for (const std::string& chip : kChips) {
    for (int rows : {0, 5, 16, 255, 256}) {
      std::vector<float> x(rows * 32), y(2 * 272, -1), expected = y;
      for (int i = 0; i < x.size(); ++i) x[i] = expected[i / 32 * 2] = static_cast<float>(i >> 5);
      ASSERT_OK(CheckAndRun(MakeProgram(chip, kernel), {Over(x), Over(y)}, {rows}));
      EXPECT_EQ(y, expected);
    }
  }
}

TEST(Layout, TransposesBytes) {
  const std::string kernel = R"(in x out y vector { if block == 0 {
    tile a: ub i8[288, 192] nd at 0
    tile d: ub i8[192, 288] nd at 57344
    tile scratch: ub i8[192, 288] nd at 114688
    load a, i8 x(0, 192); transpose d, a, scratch; store i8 y(0, 288), d; } })";
  std::vector<int8_t> x(288 * 192), y(x.size()), expected(x.size());
  for (int i = 0; i < x.size(); ++i) {
    x[i] = expected[i % 192 * 288 + i / 192] = static_cast<int8_t>(i % 251);
  }
  for (const std::string& chip : kChips) {
    ASSERT_OK(CheckAndRun(MakeProgram(chip, kernel), {Over(x), Over(y)}));
    EXPECT_EQ(y, expected);
  }
}

}  // namespace
}  // namespace tilejit::ascend
