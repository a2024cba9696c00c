// Integer row sums and int8 matmuls, from graph to simulator, against plain loops.

#include <algorithm>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"

#include "tests/backends/ascend/compiler/harness.h"

namespace tilejit::ascend {
namespace {

class SliceTest : public ChipTest {};
RUN_ON_BOTH_CHIPS(SliceTest);

template <typename T>
std::vector<T> RandomIntegers(int64_t count, int seed) {
  std::mt19937 random(seed);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(random());
  return values;
}

// Of full-range values, which a float would round.
template <typename T>
void ExpectExactRowSums(const Layer& layer, int rows, int width) {
  const auto x = RandomIntegers<T>(rows * width, rows);
  std::vector<uint32_t> y(rows), wanted(rows);
  for (int i = 0; i < x.size(); ++i) wanted[i / width] += x[i];
  ASSERT_OK(layer.Run({BufferOf(x)}, {BufferOf(y)}, {rows}));
  EXPECT_EQ(y, wanted) << rows << " rows";
}

TEST_P(SliceTest, AnIntegerRowSumIsExactAndStaysOnTheVectorUnit) {
  for (int width : {8, 64, 65, 1024, 2500}) {
    SCOPED_TRACE(width);
    const std::string text = absl::StrCat("input x: i32[rows, ", width, "]\noutput y = row_sum(x)");
    ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), text));
    EXPECT_EQ(CountOf(layer.program, Op::kConvert), 0);
    EXPECT_TRUE(All<Read>(layer.program).empty());
    // a2a3's own integer row sum is a scalar loop for each row.
    EXPECT_EQ(CountOf(layer.program, Op::kRowSum) > 0, chip() == Chip::kA5);

    for (int rows : {1, 32, 33}) ExpectExactRowSums<int32_t>(layer, rows, width);
  }
}

TEST_P(SliceTest, AnIntegerRowSumIsExactFor16Or17RowsOfA64RowTile) {
  const auto sum_of = [&](const std::string& type) {
    return Layer::Compile(chip_name(), "input x: " + type + "[rows, 8]\noutput y = row_sum(x)",
                          /*typical=*/4096);
  };
  ASSERT_OK_AND_ASSIGN(const Layer words, sum_of("i32"));
  ASSERT_OK_AND_ASSIGN(const Layer halves, sum_of("i16"));
  for (const Layer* layer : {&words, &halves}) {
    EXPECT_EQ(TilesIn(layer->program, Space::kUb)[0].rows, 64);
    EXPECT_TRUE(All<Read>(layer->program).empty());
  }
  for (int rows : {16, 17, 32}) {
    ExpectExactRowSums<int32_t>(words, rows, 8);
    ExpectExactRowSums<int16_t>(halves, rows, 8);
  }
}

// Three steps along K, the last one ragged; and three strips of 16 columns.
constexpr int kDepth = 1200;
constexpr int kCols = 48;

int32_t Dot(const std::vector<int8_t>& a, int row, const std::vector<int8_t>& b, int col) {
  return std::inner_product(&a[row * kDepth], &a[row * kDepth] + kDepth, &b[col * kDepth], 0);
}

// Powers of two scale exactly, so the epilogue rounds once however it is computed.
std::vector<float> Scales(int count) {
  std::vector<float> scales(count);
  for (int i = 0; i < count; ++i) scales[i] = 1.0f / (4 << i % 5);
  return scales;
}

std::vector<float> Biases(int count) {
  std::vector<float> biases(count);
  std::iota(biases.begin(), biases.end(), -20.25f);
  return biases;
}

// With so many rows to expect, a tile has at least 64.
constexpr int64_t kManyRows = 4096;

void ExpectSplitKInATallBox(const Program& program) {
  const Tile accumulator = TilesIn(program, Space::kAcc).at(0);
  EXPECT_GE(accumulator.rows, 64);
  EXPECT_FALSE(accumulator.valid_rows.constant());
  EXPECT_LT(TilesIn(program, Space::kLeft)[0].cols * 2, kDepth);
}

TEST_P(SliceTest, AnInt8MatmulWithAnEpilogueIsExactForRunTimeRowsOnAnyCoreCount) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input q: i8[rows, 1200]
    input row_scale: f32[rows, 1]
    weight w: i8[48, 1200]
    weight col_scale: f32[48]
    weight b: f32[48]
    output y = relu(linear(q, w, x_scale=row_scale, w_scale=col_scale, bias=b)))",
                                                         kManyRows));
  ExpectSplitKInATallBox(layer.program);
  const auto w = RandomIntegers<int8_t>(kCols * kDepth, 1);
  const std::vector<float> col_scale = Scales(kCols), b = Biases(kCols);
  for (int rows : {1, 16, 17, 64, 209}) {
    const auto q = RandomIntegers<int8_t>(rows * kDepth, rows);
    const std::vector<float> row_scale = Scales(rows);
    std::vector<float> wanted;
    for (int i = 0; i < rows * kCols; ++i) {
      const int r = i / kCols, c = i % kCols;
      wanted.push_back(std::max(Dot(q, r, w, c) * row_scale[r] * col_scale[c] + b[c], 0.0f));
    }
    for (int clusters : {1, 20, 24, 36}) {
      std::vector<float> y(wanted.size(), -1);
      ASSERT_OK(layer.Run(
          {BufferOf(q), BufferOf(row_scale), BufferOf(w), BufferOf(col_scale), BufferOf(b)},
          {BufferOf(y)}, {rows}, clusters));
      EXPECT_EQ(y, wanted) << rows << " rows on " << clusters;
    }
  }
}

TEST_P(SliceTest, AGroupedMatmulIsExactForRowsThatAreCountedOnTheDevice) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input q: i8[tokens, 1200]
    input row_scale: f32[tokens, 1]
    input ids: i32[tokens]
    weight w: i8[4, 48, 1200]
    weight col_scale: f32[4, 48]
    weight b: f32[4, 48]
    rows, scales, groups = dispatch(q, ids, experts=4, scale=row_scale)
    h = relu(linear(rows, w, groups=groups, x_scale=scales, w_scale=col_scale, bias=b))
    output y = combine(h, groups))"));
  ExpectSplitKInATallBox(layer.program);
  std::vector<int32_t> ids;
  for (const auto& [expert, rows] : {std::pair(0, 16), {1, 17}, {2, 0}, {3, 64 + 17}}) {
    ids.insert(ids.end(), rows, expert);
  }
  std::shuffle(ids.begin(), ids.end(), std::mt19937(2));
  const int tokens = ids.size();
  const auto q = RandomIntegers<int8_t>(tokens * kDepth, 3);
  const auto w = RandomIntegers<int8_t>(4 * kCols * kDepth, 4);
  const std::vector<float> row_scale = Scales(tokens), col_scale = Scales(4 * kCols);
  const std::vector<float> b = Biases(4 * kCols);
  std::vector<float> y(tokens * kCols, -1), wanted;
  for (int i = 0; i < y.size(); ++i) {
    const int r = i / kCols, c = ids[r] * kCols + i % kCols;
    wanted.push_back(std::max(Dot(q, r, w, c) * row_scale[r] * col_scale[c] + b[c], 0.0f));
  }
  ASSERT_OK(layer.Run({BufferOf(q), BufferOf(row_scale), BufferOf(ids), BufferOf(w),
                       BufferOf(col_scale), BufferOf(b)},
                      {BufferOf(y)}, {tokens}));
  EXPECT_EQ(y, wanted);
}

TEST_P(SliceTest, WithoutCompactOnlyTheFirstStripOf16Or17RowsIsRight) {
  ASSERT_OK_AND_ASSIGN(Layer layer, Layer::Compile(chip_name(), R"(
    input q: i8[rows, 1200]
    weight w: i8[48, 1200]
    output y = linear(q, w))",
                                                   kManyRows));
  ExpectSplitKInATallBox(layer.program);
  const auto w = RandomIntegers<int8_t>(kCols * kDepth, 5);
  // A + for each column that is right in every row.
  const auto right_columns = [&](int rows, absl::Status& status) {
    const auto q = RandomIntegers<int8_t>(rows * kDepth, 6);
    std::vector<int32_t> y(rows * kCols);
    status = layer.Run({BufferOf(q), BufferOf(w)}, {BufferOf(y)}, {rows});
    std::string marks(kCols, '+');
    for (int i = 0; i < y.size(); ++i) {
      if (y[i] != Dot(q, i / kCols, w, i % kCols)) marks[i % kCols] = '-';
    }
    return marks;
  };

  absl::Status status;
  for (int rows : {16, 17}) {
    EXPECT_EQ(right_columns(rows, status), std::string(kCols, '+'));
    EXPECT_OK(status);
  }
  for (Tile& tile : layer.program.kernels[0].cube->tiles) tile.compact &= tile.space != Space::kAcc;
  for (int rows : {16, 17}) {
    EXPECT_EQ(right_columns(rows, status), std::string(16, '+') + std::string(kCols - 16, '-'));
    EXPECT_THAT(status, test::FailsWith(absl::StatusCode::kAborted, "undefined bytes"));
  }
  EXPECT_EQ(right_columns(TilesIn(layer.program, Space::kAcc)[0].rows, status),
            std::string(kCols, '+'));
  EXPECT_THAT(Checked(layer.program), IsRefusedFor("pitch"));
}

}  // namespace
}  // namespace tilejit::ascend
