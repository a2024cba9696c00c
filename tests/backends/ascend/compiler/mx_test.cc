// a5's cube multiplies MX operands as they are stored. The expected values are worked out by hand
// from the specification; the conformance suite has random ones.

#include <cmath>
#include <set>

#include "absl/strings/str_replace.h"

#include "tests/backends/ascend/compiler/harness.h"

namespace tilejit::ascend {
namespace {

class MxTest : public ChipTest {
 protected:
  static constexpr int kMxWidth = 64;

  absl::StatusOr<Layer> Compile(const std::string& format, const std::string& options) const {
    constexpr char kText[] = R"(
      input x: f32[rows, 64]
      weight w: $FORMAT[64, 64]
      weight s: e8m0[64, 2]
      output y = linear(x, w, w_scale=s, block=[1, 32]$OPTIONS))";
    return Layer::Compile(chip_name(),
                          absl::StrReplaceAll(kText, {{"$FORMAT", format}, {"$OPTIONS", options}}));
  }

  // Multiplies by a weight that is the identity once it is scaled, so it shows the rounded `x`.
  void ExpectRounded(const std::string& format, std::vector<float> x, std::vector<float> wanted) {
    ASSERT_OK_AND_ASSIGN(const Layer layer, Compile(format, ", mx=true"));
    EXPECT_EQ(CountOf(layer.program, Op::kMatmulMx) > 0, chip() == Chip::kA5);
    // The code of 2 in the first group and of 1/2 in the second, and their inverses as e8m0.
    const bool fp8 = format == "e4m3";
    std::vector<uint8_t> w(kMxWidth * kMxWidth / (fp8 ? 1 : 2)), scales;
    for (int i = 0; i < kMxWidth; ++i) {
      const int at = i * kMxWidth + i;
      if (fp8) w[at] = i < 32 ? 0x40 : 0x30;
      if (!fp8) w[at / 2] = (i < 32 ? 4 : 1) << at % 2 * 4;
      scales.insert(scales.end(), {126, 128});
    }
    // The second group is the first, 2^20 times smaller and negated. The second row is not finite.
    for (std::vector<float>* row : {&x, &wanted}) {
      row->resize(32);
      for (int i = 0; i < 32; ++i) row->push_back(std::ldexp(-(*row)[i], -20));
    }
    x.resize(2 * kMxWidth, INFINITY);
    std::vector<float> y(x.size());
    ASSERT_OK(layer.Run({BufferOf(x), BufferOf(w), BufferOf(scales)}, {BufferOf(y)}, {2}));
    wanted.resize(y.size(), NAN);
    EXPECT_THAT(y, testing::Pointwise(testing::NanSensitiveFloatEq(), wanted));
  }
};
RUN_ON_BOTH_CHIPS(MxTest);

TEST_P(MxTest, Fp8SaturatesTiesToEvenAndHasSubnormals) {
  ExpectRounded("e4m3", {511, 17, 19, -1.0625, 1.07, 0x1p-9, 0x1p-10, 0x3p-10, 255.9},
                {448, 16, 20, -1, 1.125, 0x1p-9, 0, 0x1p-8, 256});
}

TEST_P(MxTest, Fp4SaturatesAndTiesToEven) {
  ExpectRounded("e2m1", {7.9, 5, 5.01, -3.5, 2.5, 1.75, 1.25, 0.75, 0.25, 0.26, -1.4},
                {6, 4, 6, -4, 2, 2, 1, 1, 0, 0.5, -1.5});
}

TEST_P(MxTest, TwoMatmulsOfOneOperandRoundItOnce) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: bf16[rows, 64]
    weight a: e4m3[16, 64]
    weight b: e4m3[16, 64]
    weight s: e8m0[16, 2]
    p = linear(x, a, w_scale=s, block=[1, 32], mx=true)
    output y = p * linear(x, b, w_scale=s, block=[1, 32], mx=true))"));
  std::set<ir::NodeId> operands;
  for (const ir::Node& node : layer.graph.nodes) {
    if (node.As<ir::primitive::Matmul>()) operands.insert(node.operands[0]);
  }
  EXPECT_EQ(operands.size(), 1);
}

TEST_P(MxTest, NothingIsRoundedUnlessTheGraphAsks) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Compile("e2m1", ""));
  EXPECT_EQ(CountOf(layer.program, Op::kMatmulMx), 0);
  EXPECT_THAT(Compile("i4", ", mx=true"), test::FailsWith(absl::StatusCode::kInvalidArgument,
                                                          "needs a weight of e4m3 or e2m1"));
  EXPECT_THAT(Compile("e2m1", ", mx=true, quantize_x=true"),
              test::FailsWith(absl::StatusCode::kInvalidArgument, "choose one"));
}

}  // namespace
}  // namespace tilejit::ascend
