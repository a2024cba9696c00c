// The suite is only as good as its judge, so these check the judge.

#include <cstring>
#include <string>

#include "frontends/text/parse.h"
#include "ir/support/status.h"
#include "tests/conformance/harness/compare.h"
#include "tests/conformance/harness/data.h"
#include "tests/conformance/harness/memory.h"
#include "tests/conformance/reference/grids.h"
#include "tests/conformance/reference/interpret.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

using enum ir::DType;
using reference::Array;
using reference::kInfinity;
using reference::kNaN;
using reference::Number;

Array One(Number number, ir::DType dtype = kF32) { return {dtype, {1}, {number}}; }
Array One(double value) { return One(Number::Float(value)); }
bool Matches(const Array& got, const Array& wanted) { return Compare(got, wanted).ok(); }

Array Evaluate(const std::string& expression, const Array& x) {
  const std::string text =
      absl::StrCat("input x: ", ir::Name(x.dtype), "[n]\noutput y = ", expression);
  return reference::Interpret(text::ParseGraph(text, "graph").value(), x.shape, {x}).value()[0];
}

TEST(CompareTest, OneSidedNaNIsAMismatch) {
  EXPECT_FALSE(Matches(One(kNaN), One(1)));
  EXPECT_FALSE(Matches(One(1), One(kNaN)));
  EXPECT_FALSE(Matches(One(kNaN), One(Number{0, kInfinity})));
  EXPECT_TRUE(Matches(One(kNaN), One(kNaN)));
}

TEST(CompareTest, AllowsTheBoundsAndNoMore) {
  EXPECT_TRUE(Matches(One(1), One(Number{1, 2})));
  EXPECT_FALSE(Matches(One(0x1.000002p1), One(Number{1, 2})));
  EXPECT_FALSE(Matches(One(0x1.fffffep-1), One(Number{1, 2})));
  EXPECT_FALSE(Matches(One(kInfinity), One(-kInfinity)));
  EXPECT_TRUE(Matches(One(-0.0), One(0.0)));
  EXPECT_FALSE(CompareBits(One(-0.0), One(0.0)).ok());
}

TEST(CompareTest, IntegersTypesAndShapesAreExact) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  EXPECT_FALSE(Matches(One(Number::Integer(kLarge + 1), kI64), One(Number::Integer(kLarge), kI64)));
  EXPECT_FALSE(Matches(Literal(kF16, {1}, {1}), Literal(kBF16, {1}, {1})));
  EXPECT_FALSE(Matches(Literal(kF32, {1, 2}, {1}), Literal(kF32, {2, 1}, {1})));
}

TEST(CompareTest, WideBoundsAreNotSharp) {
  Sharpness sharpness;
  sharpness.Add({kF32, {4}, {Number::Float(kNaN), {1, 1.001}, {1, 1.1}, Number::Unknown()}});
  EXPECT_EQ(sharpness.share(), 0.5);
}

TEST(ReferenceTest, RoundsHalvesToNearestEven) {
  EXPECT_EQ(reference::RoundTo(kF16, 2049), 2048);
  EXPECT_EQ(reference::RoundTo(kF16, 2051), 2052);
  EXPECT_EQ(reference::RoundTo(kF16, 65519), 65504);
  EXPECT_EQ(reference::RoundTo(kF16, -65520), -kInfinity);
  EXPECT_EQ(reference::RoundTo(kF16, 0x1p-25), 0);
  EXPECT_EQ(reference::RoundTo(kF16, 0x1.8p-24), 0x1p-23);
  EXPECT_EQ(reference::RoundTo(kBF16, 257), 256);
  EXPECT_EQ(reference::RoundTo(kBF16, 259), 260);
}

// The values are PyTorch's, in float64.
TEST(ReferenceTest, BoundsHoldTheTrueValueAndExcludeANearMiss) {
  const std::pair<const char*, double> kValues[] = {
      {"gelu(x)", 1.3997891980967128}, {"gelu_tanh(x)", 1.3995715769802328},
      {"silu(x)", 1.2263617142904655}, {"softplus(x)", 1.7014132779827524},
      {"rms_norm(x, eps=4.0)", 0.6},   {"row_sum(x * x) / 7", 0.32142857142857145}};
  for (const auto& [expression, value] : kValues) {
    const Array bounds = Evaluate(expression, One(1.5));
    EXPECT_TRUE(Matches(One(value), bounds)) << expression;
    EXPECT_FALSE(Matches(One(value * (1 + 5e-6)), bounds)) << expression;
    EXPECT_FALSE(Matches(One(value * (1 - 5e-6)), bounds)) << expression;
  }
}

TEST(ReferenceTest, ChoiceIsOpenOnlyWhereRoundingCouldDecideIt) {
  const Array x = Literal(kF32, {3}, {1, 0x1.000002p0, -3});
  EXPECT_TRUE(Evaluate("row_argmax(x)", x).data[0].is_exact());
  EXPECT_FALSE(Evaluate("row_argmax(exp(x))", x).data[0].is_exact());
  const Array below = Evaluate("exp(x) < 2.7182818", x);
  EXPECT_FALSE(below.data[0].is_exact());
  EXPECT_TRUE(below.data[2].is_exact());
}

// Each number is the FNV-1a hash of the bytes of a table in ggml 1.0.0's ggml-common.h, computed
// from that header: iq1s_grid, iq2xxs_grid and so on.
TEST(ReferenceTest, GridsAreGgmls) {
  const auto checksum = [](const reference::Grid& grid) {
    uint32_t hash = 0x811C9DC5;
    for (const uint8_t byte : grid.values) hash = (hash ^ byte) * 0x01000193;
    return hash;
  };
  const reference::Grids& grids = reference::IqGrids();
  EXPECT_EQ(checksum(grids.iq1), 0x2FE8CBCE);
  EXPECT_EQ(checksum(grids.iq2_xxs), 0x3DB4A16E);
  EXPECT_EQ(checksum(grids.iq2_xs), 0xEBEB17DD);
  EXPECT_EQ(checksum(grids.iq2_s), 0x82981110);
  EXPECT_EQ(checksum(grids.iq3_xxs), 0x49A45035);
  EXPECT_EQ(checksum(grids.iq3_s), 0x71CC6C89);
}

TEST(MemoryTest, StoresTheStandardBitPatterns) {
  const auto bits = [](ir::DType dtype, double value) {
    uint32_t stored = 0;
    std::memcpy(&stored,
                StoredTensor::Input(Literal(dtype, {1}, {value}), Layout::kDense).view().data,
                ir::ByteSize(dtype));
    return stored;
  };
  EXPECT_EQ(bits(kF16, 1.5), 0x3E00);
  EXPECT_EQ(bits(kF16, -0x1p-24), 0x8001);
  EXPECT_EQ(bits(kBF16, -kInfinity), 0xFF80);
  EXPECT_EQ(bits(kF32, 0.1), 0x3DCCCCCD);
}

TEST(MemoryTest, SeesAWriteToAGapAndAnUnwrittenElement) {
  const StoredTensor output = StoredTensor::Output({kF32, {2, 2}}, Layout::kPadded);
  float* const data = static_cast<float*>(const_cast<void*>(output.view().data));
  EXPECT_TRUE(output.Untouched());
  data[0] = 1;
  EXPECT_FALSE(output.Untouched());
  EXPECT_TRUE(output.GapsUntouched());
  EXPECT_OK(Compare(output.Read(), Literal(kF32, {2, 2}, {1, kNaN, kNaN, kNaN})));
  data[2] = 1;
  EXPECT_FALSE(output.GapsUntouched());
}

TEST(MemoryDeathTest, ReadingPastTheEndFaults) {
  const StoredTensor input = StoredTensor::Input(Literal(kI8, {3}, {1}), Layout::kDense);
  const volatile int8_t* data = static_cast<const int8_t*>(input.view().data);
  EXPECT_EQ(data[2], 1);
  EXPECT_DEATH(static_cast<void>(data[3]), "");
}

}  // namespace
}  // namespace tilejit::conformance
