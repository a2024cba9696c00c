// What `scatter` stores in a quantized cache, against ggml's reference quantizers.

#include <ggml.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"

#include "tilejit/tilejit.hpp"

namespace tilejit {
namespace {

constexpr int64_t kKeys = 40, kTokens = 24, kHeads = 2, kHeadSize = 64, kWidth = kHeads * kHeadSize;

// Blocks that are plain; zero; tied in magnitude or at halves; of one sign; and past f16's range.
std::vector<float> HardRows() {
  std::mt19937 random;
  std::vector<float> rows(kTokens * kWidth);
  for (size_t i = 0; i < rows.size(); ++i) {
    const float plain = std::normal_distribution<float>()(random);
    const auto whole = [&](int most) {
      return static_cast<float>(random() % (2 * most + 1)) - most;
    };
    const float kinds[] = {plain,
                           0,
                           whole(8),
                           i % 32 == 5 ? 127 : whole(254) / 2,
                           whole(32) / 2,
                           -std::abs(plain),
                           plain * 0x1p-20f,
                           plain * 0x1p18f,
                           -0.0f,
                           3,
                           plain * 100,
                           i % 3 == 0 ? -0.0f : 0};
    rows[i] = kinds[i / 32 % std::size(kinds)];
  }
  return rows;
}

class QuantizedCacheTest : public testing::TestWithParam<const char*> {
 protected:
  Function Make(const std::string& type, const std::string& body) const {
    return {engine_, Graph("input cache: " + type + "[keys, 128]\ninput ids: i32[tokens]\n" +
                           "input rows: f32[tokens, 128]\n" + body)};
  }

  const Engine engine_{{.target = GetParam(), .fallback = false, .disk_cache = false, .cores = 2}};
};

TEST_P(QuantizedCacheTest, HoldsGgmlsBytesAndIsReadThroughViews) {
  const std::pair<DType, ggml_type> types[] = {{q8_0, GGML_TYPE_Q8_0},
                                               {q4_0, GGML_TYPE_Q4_0},
                                               {q4_1, GGML_TYPE_Q4_1},
                                               {q5_0, GGML_TYPE_Q5_0},
                                               {q5_1, GGML_TYPE_Q5_1}};
  const std::vector<float> rows = HardRows();
  std::vector<int32_t> ids;
  for (int i = 0; i < kTokens; ++i) ids.push_back(i * 7 % kKeys);
  for (const auto& [ours, theirs] : types) {
    const ggml_type_traits& traits = *ggml_get_type_traits(theirs);
    SCOPED_TRACE(traits.type_name);
    const size_t row_bytes = ggml_row_size(theirs, kWidth);
    std::vector<uint8_t> cache(kKeys * row_bytes, 0x11), wanted = cache;
    for (int i = 0; i < kTokens; ++i) {
      traits.from_float_ref(&rows[i * kWidth], &wanted[ids[i] * row_bytes], kWidth);
    }
    const Function append = Make(traits.type_name, R"(
      output updated = scatter(cache, ids, rows)
      heads = transpose(reshape(updated, [keys, 2, 64]), [1, 0, 2])
      output halves = cast(slice(heads, start=32), f32))");
    std::vector<float> halves(kHeads * kKeys * 32), decoded(kWidth), wanted_halves(halves.size());
    const Tensor view(cache.data(), ours, {kKeys, kWidth});
    const Status status = append({view, {ids.data(), {kTokens}}, {rows.data(), {kTokens, kWidth}}},
                                 {view, {halves.data(), {kHeads, kKeys, 32}}});
    ASSERT_TRUE(status.ok()) << status.message();
    for (size_t i = 0; i < cache.size(); ++i) ASSERT_EQ(cache[i], wanted[i]) << "byte " << i;

    for (int key = 0; key < kKeys; ++key) {
      traits.to_float(&wanted[key * row_bytes], decoded.data(), kWidth);
      for (int head = 0; head < kHeads; ++head) {
        std::copy_n(&decoded[head * kHeadSize + 32], 32, &wanted_halves[(head * kKeys + key) * 32]);
      }
    }
    EXPECT_THAT(halves, testing::Pointwise(testing::NanSensitiveFloatEq(), wanted_halves));
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, QuantizedCacheTest,
                         testing::Values("cpu", "eigen", "a2a3-sim", "a5-sim"));

TEST(QuantizedCacheErrorsTest, NameTheCauseAndTheRemedy) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"scatter(other, ids, rows)", "cannot be quantized to iq4_nl; give rows of that type"},
      {"scatter(cache, ids, rows, axis=1)", "is written in whole rows"},
      {"scatter(cache, ids, slice(rows, stop=32))", "'rows' must be [2, 64]"},
      {"scatter(cache, reshape(ids, [1, 2]), rows)", "with one axis"},
      {"reshape(cache, [-1, 16])", "16 values along the last axis would cut a block of q8_0"},
      {"slice(cache, start=8)", "use a multiple of 32"},
      {"slice(cache, step=2)", "use a step of 1"},
      {"transpose(cache)", "keep that axis last"}};
  for (const auto& [expression, message] : mistakes) {
    const Graph graph(std::string("input cache: q8_0[4, 64]\ninput other: iq4_nl[4, 64]\n"
                                  "input ids: i32[2]\ninput rows: f32[2, 64]\noutput y = ") +
                      expression);
    EXPECT_THAT(Function(Engine({.target = "eigen"}), graph).status().message(),
                testing::HasSubstr(message));
  }
}

}  // namespace
}  // namespace tilejit
