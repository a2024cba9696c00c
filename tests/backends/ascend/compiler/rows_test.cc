// Row kernels whose tiles are wide, tall or padded, as only larger tensors get them.

#include <utility>

#include "tests/backends/ascend/compiler/harness.h"

namespace tilejit::ascend {
namespace {

class RowsTest : public ChipTest {};
RUN_ON_BOTH_CHIPS(RowsTest);

constexpr char kNormAndQuantize[] = R"(
  input x: bf16[rows, width]
  weight gamma: bf16[width]
  output y = rms_norm(x, gamma)
  q, scale = quantize(x)
  output q, scale)";

constexpr char kSoftmaxAndSwiglu[] = R"(
  input x: f16[rows, 2*width]
  output p = softmax(slice(x, 0, width))
  output h = silu(slice(x, 0, width)) * slice(x, width))";

TEST_P(RowsTest, TilesOfEveryShapeMatchTheReference) {
  conformance::Sharpness sharpness;
  for (const char* text : {kNormAndQuantize, kSoftmaxAndSwiglu}) {
    ASSERT_OK_AND_ASSIGN(auto subject, MakeSubject(text, /*cores=*/3));
    // Several wide rows in a tile, whole and ragged; a row that no tile holds; and short rows.
    for (const auto& [rows, width] : {std::pair(113, 2048), {113, 2049}, {2, 20001}, {700, 67}}) {
      EXPECT_OK(subject.Check({{"rows", rows}, {"width", width}}, {conformance::Layout::kDense},
                              width, sharpness));
    }
  }
}

TEST_P(RowsTest, AWideRowIsLoadedOnceAndItsWeightsOnceForAllTasks) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: bf16[rows, 4096]
    weight gamma: bf16[4096]
    output y = rms_norm(x, gamma))",
                                                         /*typical=*/4096));
  std::vector<int> buffers;
  for (const Instruction& load : All<Instruction>(layer.program)) {
    if (load.op == Op::kLoad) buffers.push_back(std::get<GlobalView>(load.operands[1]).buffer);
  }
  // A trip of the loop runs two tasks.
  EXPECT_THAT(buffers, testing::ElementsAre(1, 0, 0));
}

TEST_P(RowsTest, ARowsBitsDoNotDependOnHowManyShareItsTile) {
  constexpr int kWidth = 3001;
  std::vector<float> x(kWidth);
  for (int i = 0; i < kWidth; ++i) x[i] = 1.0f / static_cast<float>(i % 97 + 1);
  std::vector<std::vector<float>> results;
  for (const int64_t typical : {1, 4096}) {
    ASSERT_OK_AND_ASSIGN(
        const Layer layer,
        Layer::Compile(chip_name(), "input x: f32[rows, 3001]\noutput y = softmax(x)", typical));
    ASSERT_OK(layer.Run({BufferOf(x)}, {BufferOf(results.emplace_back(kWidth))}, {1}));
  }
  EXPECT_EQ(results[0], results[1]);
}

}  // namespace
}  // namespace tilejit::ascend
