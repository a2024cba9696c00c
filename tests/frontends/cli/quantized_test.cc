#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"

#include "tests/frontends/cli/tool_test.h"

namespace tilejit::test {
namespace {

using QuantizedWeights = ToolTest;

// Byte i is 37 i + 11, but each block begins with `scales`.
std::string PatternBytes(int blocks, int block_bytes, const std::string& scales = "") {
  std::string bytes;
  for (int i = 0; i < blocks * block_bytes; ++i) {
    bytes += i % block_bytes < scales.size() ? scales[i % block_bytes] : 37 * i + 11;
  }
  return bytes;
}

constexpr char kEveryFormat[] = R"(
  input x: f32[1, 256]
  weight q8: q8_0[1, 256]
  weight q4: q4_0[1, 256]
  weight qk: q4_k[1, 256]
  weight mx: mxfp4[1, 256]
  weight blocks: e2m1[1, 256]
  weight exponents: e8m0[1, 8]
  weight packed: i4[1, 256]
  weight fp8: e4m3[1, 256]
  weight scales: f32[1, 2]
  output q8_0 = linear(x, q8)
  output q4_0 = linear(x, q4)
  output q4_k = linear(x, qk)
  output mxfp4 = linear(x, mx)
  output e2m1 = linear(x, blocks, w_scale=exponents, block=[1, 32])
  output i4 = linear(x, packed, w_scale=scales, block=[1, 128])
  output e4m3 = linear(x, fp8, w_scale=scales, block=[128, 128]))";

// The sums are those of the values that gguf 0.19 and ml_dtypes decode from these bytes.
TEST_F(QuantizedWeights, GiveTheKnownSums) {
  std::vector<float> x(256);
  for (int i = 0; i < 256; ++i) x[i] = i * i % 17 - 8 + i % 3;
  std::string fp8 = PatternBytes(1, 256);
  for (char& code : fp8) code &= 0xFE;
  Write("all.tj", kEveryFormat);
  Write("m-00001-of-00002.gguf",
        Gguf({{"q8", 8, {256, 1}, PatternBytes(8, 34, Bytes<uint16_t>({0x3800}))},
              {"q4", 2, {256, 1}, PatternBytes(8, 18, Bytes<uint16_t>({0xB400}))}}));
  Write("m-00002-of-00002.gguf",
        Gguf({{"qk", 12, {256, 1}, PatternBytes(1, 144, Bytes<uint16_t>({0x3800, 0x3400}))},
              {"mx", 39, {256, 1}, PatternBytes(8, 17, "\x7E")}}));
  Write("rest", Safetensors({{"x", "F32", "[1, 256]", Floats(x)},
                             {"blocks", "U8", "[1, 8, 16]", PatternBytes(1, 128)},
                             {"exponents", "U8", "[1, 8]", "\x7C\x7D\x7E\x7F\x80\x81\x82\x83"},
                             {"packed", "I32", "[1, 32]", PatternBytes(1, 128)},
                             {"fp8", "F8_E4M3", "[1, 256]", fp8},
                             {"scales", "F32", "[1, 2]", Floats({0.5, 2})}}));
  const std::pair<std::string, double> sums[] = {
      {"q8_0", 657},       {"q4_0", -184.25}, {"q4_k", 23078.5}, {"mxfp4", 91.25},
      {"e2m1", 1186.8125}, {"i4", -260.5},    {"e4m3", -32.182}};
  ASSERT_THAT(Tool("run all.tj --in m-00001-of-00002.gguf --in rest --out y"), Prints(""));
  for (const auto& [format, sum] : sums)
    EXPECT_NEAR(Values("y", format).at(0), sum, 0.02) << format;
}

TEST_F(QuantizedWeights, RandomOnesKeepActivationsNearOne) {
  Write("all.tj",
        absl::StrReplaceAll(kEveryFormat, {{"[1, 256]\n  weight q8", "[99, 256]\n  weight q8"},
                                           {"e4m3[1, 256]", "e4m3[1, 256]\nweight own: f32[1]"},
                                           {"scales, block=[128, 128]", "own"}}));
  ASSERT_THAT(Tool("run all.tj --random 1 --out y --target eigen"), Prints(""));
  for (const char* format : {"q8_0", "q4_0", "q4_k", "mxfp4", "e2m1", "i4", "e4m3"}) {
    double squares = 0;
    for (double value : Values("y", format)) squares += value * value;
    EXPECT_THAT(std::sqrt(squares / 99), testing::AllOf(testing::Gt(0.4), testing::Lt(2)))
        << format;
  }
}

}  // namespace
}  // namespace tilejit::test
