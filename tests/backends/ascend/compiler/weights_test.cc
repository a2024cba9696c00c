// Weights that the vector cores expand for the cube.

#include "absl/strings/str_cat.h"

#include "tests/backends/ascend/compiler/harness.h"

namespace tilejit::ascend {
namespace {

class WeightsTest : public ChipTest {};
RUN_ON_BOTH_CHIPS(WeightsTest);

int64_t WorkspaceBytes(const ir::Plan& plan) {
  std::vector<int64_t> slots(plan.slots);
  for (const ir::Plan::Temporary& temporary : plan.temporaries) {
    slots[temporary.slot] = std::max(slots[temporary.slot], temporary.bytes.Evaluate({}));
  }
  int64_t bytes = 0;
  for (const int64_t slot : slots) bytes += slot;
  return bytes;
}

TEST_P(WeightsTest, BytesAreExpandedToTheLeftOperandsTypeInTheirOwnOrder) {
  for (const char* op : {"linear", "matmul"}) {
    const std::string text =
        absl::StrCat("input x: f16[4, 256]\nweight w: i8[256, 256]\nweight scale: f16[256]\n",
                     "output y = ", op, "(x, w, w_scale=scale)");
    ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), text));
    EXPECT_EQ(WorkspaceBytes(layer.compiled.plan), 256 * 256 * 2);
    EXPECT_EQ(CountOf(layer.program, Op::kTranspose), 0);
  }
}

TEST_P(WeightsTest, ALargeWeightTakesRoomForTwoPanels) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: bf16[8, 4096]
    weight w: i8[32768, 4096]
    output y = linear(x, w))"));
  // Whole, it would take 256 MiB.
  EXPECT_LT(WorkspaceBytes(layer.compiled.plan), 96 << 20);
}

// As f32 it is just over half of a5's L2, and its last panel is narrower than the others.
constexpr int kPanelledWidth = 4224, kPanelledDepth = 4096;

// x is 1, 2, 3, 1, 2, 3 and so on, so that all sums are exact. `weight` gives what the graph makes
// of a stored code, which is w[column, k] or w[k, column].
void ExpectPanelledProduct(const std::string& text, bool transposed,
                           const std::vector<float>& factors,
                           absl::FunctionRef<float(int column, int k, int code)> weight) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile("a5", text));
  EXPECT_GT(All<SyncAll>(layer.program).size(), 4);
  std::vector<float> x(kPanelledDepth), wanted(kPanelledWidth), y(kPanelledWidth);
  std::vector<int8_t> w(size_t{kPanelledWidth} * kPanelledDepth);
  for (int k = 0; k < kPanelledDepth; ++k) {
    x[k] = static_cast<float>(k % 3 + 1);
    for (int column = 0; column < kPanelledWidth; ++column) {
      const int code = (column * 7 + k) % 251 - 125;
      w[transposed ? k * kPanelledWidth + column : column * kPanelledDepth + k] = code;
      wanted[column] += x[k] * weight(column, k, code);
    }
  }
  ASSERT_OK(layer.Run({BufferOf(x), BufferOf(w), BufferOf(factors)}, {BufferOf(y)}));
  EXPECT_EQ(y, wanted);
}

std::vector<float> SmallFactors(int count) {
  std::vector<float> factors(count);
  for (int i = 0; i < count; ++i) factors[i] = static_cast<float>(i % 5 + 1);
  return factors;
}

TEST(WeightPanels, TakeTheirOwnScales) {
  const std::vector<float> scales = SmallFactors(33 * 32);
  ExpectPanelledProduct(R"(
    input x: f32[1, 4096]
    weight w: i8[4224, 4096]
    weight scales: f32[33, 32]
    output y = linear(x, w, w_scale=scales, block=[128, 128]))",
                        /*transposed=*/false, scales, [&](int column, int k, int code) {
                          return static_cast<float>(code) * scales[column / 128 * 32 + k / 128];
                        });
}

TEST(WeightPanels, AreComputedFromTheirOwnColumns) {
  const std::vector<float> offsets = SmallFactors(kPanelledWidth);
  ExpectPanelledProduct(
      R"(
    input x: f32[1, 4096]
    weight w: i8[4096, 4224]
    weight offsets: f32[4224]
    output y = matmul(x, w + offsets))",
      /*transposed=*/true, offsets,
      [&](int column, int, int code) { return static_cast<float>(code) + offsets[column]; });
}

}  // namespace
}  // namespace tilejit::ascend
