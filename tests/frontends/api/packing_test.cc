#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "gmock/gmock.h"

#include "tilejit/tilejit.hpp"

namespace {

namespace tj = tilejit;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr uint64_t kTwoByTwo = TILEJIT_TENSOR_PACKED(2, 2);

template <typename T>
std::vector<T> Counting(size_t count) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

TEST(Repack, WritesTheDocumentedOrderInPlaceOrApart) {
  const std::vector<int16_t> plain = Counting<int16_t>(16);
  std::vector<int16_t> packed(16);
  const tj::Tensor matrix(packed.data(), {4, 4});
  ASSERT_TRUE(tj::repack({plain.data(), {4, 4}}, matrix.packed(kTwoByTwo)).ok());
  EXPECT_THAT(packed, ElementsAre(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15));
  ASSERT_TRUE(
      tj::repack(matrix.packed(kTwoByTwo), matrix.packed(TILEJIT_TENSOR_PACKED(4, 1))).ok());
  EXPECT_THAT(packed, ElementsAre(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  ASSERT_TRUE(tj::repack(matrix.packed(TILEJIT_TENSOR_PACKED(4, 1)), matrix).ok());
  EXPECT_EQ(packed, plain);
}

TEST(Repack, JoinsSlices) {
  const std::vector<int8_t> plain = Counting<int8_t>(16);
  const void* const experts[] = {&plain[8], &plain[0]};
  std::vector<int8_t> packed(16);
  ASSERT_TRUE(tj::repack(tj::Tensor::sliced(experts, tj::i8, {2, 2, 4}),
                         tj::Tensor(packed.data(), {2, 2, 4}).packed(kTwoByTwo))
                  .ok());
  EXPECT_THAT(packed, ElementsAre(8, 9, 12, 13, 10, 11, 14, 15, 0, 1, 4, 5, 2, 3, 6, 7));
}

// A block is cut into words of 4 bytes, and a short one where its scale is.
TEST(Repack, CutsQuantizedBlocksIntoWords) {
  const auto packed = [](tj::DType dtype, int64_t values, size_t bytes) {
    std::vector<uint8_t> memory = Counting<uint8_t>(2 * bytes);
    const tj::Tensor matrix(memory.data(), dtype, {2, values});
    EXPECT_STREQ(tj::repack(matrix, matrix.packed(TILEJIT_TENSOR_PACKED(2, 4))).message(), "");
    const std::vector<uint8_t> result = memory;
    EXPECT_STREQ(tj::repack(matrix.packed(TILEJIT_TENSOR_PACKED(2, 4)), matrix).message(), "");
    EXPECT_EQ(memory, Counting<uint8_t>(2 * bytes));
    return result;
  };
  const std::vector<uint8_t> scale_first = packed(tj::q4_0, 32, 18);
  EXPECT_THAT(std::vector(scale_first.begin(), scale_first.begin() + 13),
              ElementsAre(0, 1, 18, 19, 2, 3, 4, 5, 20, 21, 22, 23, 6));
  const std::vector<uint8_t> scale_last = packed(tj::tq1_0, 256, 54);
  EXPECT_THAT(std::vector(scale_last.end() - 12, scale_last.end()),
              ElementsAre(48, 49, 50, 51, 102, 103, 104, 105, 52, 53, 106, 107));
}

TEST(Repack, NamesWhatIsWrongAndWritesNothing) {
  std::vector<float> memory = Counting<float>(32);
  const tj::Tensor from(memory.data(), {4, 4});
  const auto error = [&](const tj::Tensor& to) {
    return std::string(tj::repack(from, to).message());
  };
  EXPECT_THAT(error(tj::Tensor(&memory[16], {2, 8})), HasSubstr("keeps the type and the shape"));
  EXPECT_THAT(error(from.packed(TILEJIT_TENSOR_PACKED(3, 1))), HasSubstr("whole blocks"));
  EXPECT_THAT(error(from.packed(TILEJIT_TENSOR_PACKED(0, 2))), HasSubstr("whole blocks"));
  EXPECT_THAT(error(from.with_strides({8, 1})), HasSubstr("must be dense"));
  EXPECT_THAT(error(tj::Tensor(&memory[15], {4, 4}).packed(kTwoByTwo)), HasSubstr("overlap"));
  EXPECT_THAT(error(tj::Tensor(nullptr, tj::f32, {4, 4})), HasSubstr("null data"));
  EXPECT_EQ(memory, Counting<float>(32));
}

class PackedCall : public testing::Test {
 protected:
  static tj::Function Make(const tj::Engine& engine, const std::string& statements) {
    return {engine, tj::Graph("input x: f32[1, 8]\nweight w: f32[n, 8]\n" + statements)};
  }
  uint64_t PackingOfW(const tj::Function& function, int64_t rows = 64) const {
    uint64_t packings[2] = {1, 1};
    EXPECT_TRUE(function.packing({x_, {weights_.data(), {rows, 8}}}, packings).ok());
    EXPECT_EQ(packings[0], 0);
    return packings[1];
  }

  const tj::Engine engine_{{.fallback = false, .threads = 1, .disk_cache = false, .record = true}};
  const std::vector<float> last_column_ = {0, 0, 0, 0, 0, 0, 0, 1};
  std::vector<float> weights_ = Counting<float>(512);
  std::vector<float> result_ = std::vector<float>(64);
  const tj::Tensor x_{last_column_.data(), {1, 8}};
  const tj::Tensor w_{weights_.data(), {64, 8}};
  const tj::Tensor y_{result_.data(), {1, 64}};
};

TEST_F(PackedCall, RunsOnAWeightPackedInPlaceAndIsRecorded) {
  const tj::Function layer = Make(engine_, "output y = linear(x, w)");
  const uint64_t packing = PackingOfW(layer);
  ASSERT_NE(packing, 0);
  ASSERT_TRUE(tj::repack(w_, w_.packed(packing)).ok());
  ASSERT_TRUE(layer({x_, w_.packed(packing)}, {y_}).ok());
  for (int n = 0; n < 64; ++n) EXPECT_EQ(result_[n], 8 * n + 7);

  const tj::Engine frozen({.fallback = false, .disk_cache = false, .on_miss = tj::OnMiss::frozen});
  ASSERT_TRUE(frozen.warm(engine_.recorded().c_str()).ok());
  const tj::Function warmed = Make(frozen, "output y = linear(x, w)");
  EXPECT_TRUE(warmed({x_, w_.packed(packing)}, {y_}).ok());
  EXPECT_EQ(warmed({x_, w_}, {y_}).code(), TILEJIT_REFUSED);
}

TEST_F(PackedCall, GivesAQuantizedWeightsVeryValues) {
  const tj::Function layer(
      engine_, tj::Graph("input x: f32[1, 256]\nweight w: q6_k[64, 256]\noutput y = linear(x, w)"));
  std::vector<float> one_column(256);
  one_column[201] = 1;
  std::vector<uint8_t> blocks = Counting<uint8_t>(size_t{64} * 210);
  for (size_t row = 0; row < 64; ++row) blocks[row * 210 + 209] = 0x3C;  // A scale near 1.
  const tj::Tensor x(one_column.data(), {1, 256});
  const tj::Tensor w(blocks.data(), tj::q6_k, {64, 256});
  ASSERT_TRUE(layer({x, w}, {y_}).ok());
  const std::vector<float> unpacked = result_;
  std::ranges::fill(result_, 0);

  uint64_t packings[2] = {};
  ASSERT_TRUE(layer.packing({x, w}, packings).ok());
  ASSERT_NE(packings[1], 0);
  ASSERT_TRUE(tj::repack(w, w.packed(packings[1])).ok());
  ASSERT_STREQ(layer({x, w.packed(packings[1])}, {y_}).message(), "");
  EXPECT_EQ(result_, unpacked);
}

TEST_F(PackedCall, IsNeitherAskedForNorTakenWhereItCannotBeRead) {
  EXPECT_EQ(PackingOfW(Make(engine_, "output y = linear(x, w)"), /*rows=*/63), 0);
  uint64_t packings[2] = {1, 1};
  const tj::Tensor transposed = w_.with_strides({1, 64});
  EXPECT_TRUE(Make(engine_, "output y = linear(x, w)").packing({x_, transposed}, packings).ok());
  EXPECT_THAT(packings, Each(0));
  const std::pair<const char*, const char*> graphs[] = {
      {"output y = linear(x, abs(w))", "abs does not take it as the weight of a matmul"},
      {"output y = linear(x, slice(w, 1, 33, axis=0))", "does not read whole panels"},
      {"output y = linear(x, slice(w, 0, 64, step=2, axis=0))", "does not read whole panels"},
      {"output y = matmul(x, reshape(w, [8, 64]))", "does not read whole panels"}};
  for (const auto& [statement, message] : graphs) {
    const tj::Function layer = Make(engine_, statement);
    EXPECT_EQ(PackingOfW(layer), 0) << statement;
    EXPECT_THAT(layer({x_, w_.packed(kTwoByTwo)}, {y_}).message(), HasSubstr(message));
  }
  EXPECT_THAT(Make(engine_, "output y = linear(x, w)")({x_, w_}, {y_.packed(kTwoByTwo)}).message(),
              HasSubstr("output 'y' is packed"));
  EXPECT_THAT(result_, Each(0));
}

}  // namespace
