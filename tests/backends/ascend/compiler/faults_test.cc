// Faults that other Ascend compilers have shipped, each with the literal result that we promise.
// Every tensor ends at a guard page, and its gaps and the outputs start as poison.

#include <algorithm>

#include "absl/strings/str_cat.h"

#include "backends/ascend/program/chip.h"
#include "backends/ascend/sim/simulator.h"
#include "ir/support/status.h"
#include "tests/backends/ascend/compiler/harness.h"

namespace tilejit::ascend {
namespace {

using conformance::Arrays;
using conformance::Literal;
using reference::Array;
using enum ir::DType;

// `element` gives each value from its row and column.
Array Table(ir::DType dtype, int rows, int cols, double (*element)(int row, int col)) {
  std::vector<double> values;
  for (int i = 0; i < rows * cols; ++i) values.push_back(element(i / cols, i % cols));
  return Literal(dtype, {rows, cols}, values);
}

double Row(int row, int) { return row; }
double Column(int, int col) { return col; }

// Every term is needed after the last is made, so all are live at once.
std::string SumOfLiveTerms(int terms) {
  std::string text = "dynamic rows\ninput t0: f32[rows, 1024]\n", sum = "output y = 0";
  for (int i = 1; i <= terms; ++i) {
    absl::StrAppend(&text, "t", i, " = t", i - 1, " + 1\n");
    absl::StrAppend(&sum, " + t", terms + 1 - i);
  }
  return text + sum;
}

int64_t TopOfUb(const Program& program) {
  int64_t top = 0;
  for (const Tile& tile : TilesIn(program, Space::kUb)) {
    if (!tile.owner) top = std::max(top, tile.address.value + tile.bytes());
  }
  return top;
}

class CompilerFaultTest : public ChipTest {
 protected:
  absl::Status Gives(const std::string& text, const Arrays& inputs, const Array& wanted) const {
    TJ_ASSIGN_OR_RETURN(auto subject, MakeSubject(text));
    for (auto layout : {conformance::Layout::kDense, conformance::Layout::kPadded}) {
      TJ_ASSIGN_OR_RETURN(const Arrays got, subject.Run(inputs, {layout}));
      TJ_RETURN_IF_ERROR(subject.CompareOutputs(got, {wanted}));
    }
    return absl::OkStatus();
  }

  absl::Status MatmulGives(const Array& a, const Array& b, const Array& wanted) const {
    const absl::string_view type = ir::Name(a.dtype);
    return Gives(absl::StrCat("input a: ", type, "[m, k]\ninput b: ", type, "[k, n]\n",
                              "output c = matmul(a, b)"),
                 {a, b}, wanted);
  }
};
RUN_ON_BOTH_CHIPS(CompilerFaultTest);

TEST_P(CompilerFaultTest, PaddingNeverBecomesValid) {
  EXPECT_OK(Gives("dynamic n\ninput x: f32[n, 4, 8]\noutput y = row_sum(reshape(x, [n, 32]))",
                  {Literal(kF32, {5, 4, 8}, {1})}, Literal(kF32, {5, 1}, {32})));
}

// 16 rows in a 64-row box, and a K that the compiler splits.
TEST_P(CompilerFaultTest, AnIdentityReshapeKeepsAnAccumulatorsPitch) {
  const std::string text = R"(
    dynamic m
    input a: f16[m, 300]
    input b: f16[300, 48]
    output c = reshape(matmul(a, b), [m, 48]) + 1)";
  EXPECT_OK(Gives(text, {Literal(kF16, {16, 300}, {0.125}), Table(kF16, 300, 48, Column)},
                  Table(kF16, 16, 48, [](int, int j) { return 37.5 * j + 1; })));
}

TEST_P(CompilerFaultTest, RowsAreNotRoundedUpPastTheTensor) {
  EXPECT_OK(MatmulGives(Literal(kF16, {8, 64}, {1}), Literal(kF16, {64, 16}, {1}),
                        Literal(kF16, {8, 16}, {64})));
}

TEST_P(CompilerFaultTest, AnInt8TailOfKAddsNoPadding) {
  EXPECT_OK(MatmulGives(Literal(kI8, {16, 80}, {1}), Literal(kI8, {80, 16}, {1}),
                        Literal(kI32, {16, 16}, {80})));
}

TEST_P(CompilerFaultTest, RowsNarrowerThanABlockAreStoredIntact) {
  EXPECT_OK(Gives("input x: f32[16, 128]\noutput y = row_max(x)", {Table(kF32, 16, 128, Row)},
                  Table(kF32, 16, 1, Row)));
}

TEST_P(CompilerFaultTest, ACastKeepsTheOrderOfAColumn) {
  EXPECT_OK(Gives("input x: i32[16, 3]\noutput y = cast(row_min(x), i16)",
                  {Table(kI32, 16, 3, Row)}, Table(kI16, 16, 1, Row)));
}

TEST_P(CompilerFaultTest, UseOfUbDoesNotGrowWithTheWidth) {
  const auto softmax = [](int width) {
    return absl::StrCat("input x: bf16[1, ", width, "]\noutput y = softmax(x)");
  };
  EXPECT_OK(Gives(softmax(151936), {Literal(kBF16, {1, 151936}, {0})},
                  Literal(kBF16, {1, 151936}, {1.0 / 151936})));
  std::vector<int64_t> tops;
  // A tile holds up to 16,384 columns, and both are several such.
  for (int width : {75968, 151936}) {
    ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), softmax(width)));
    tops.push_back(TopOfUb(layer.program));
  }
  EXPECT_EQ(tops[0], tops[1]);
}

TEST_P(CompilerFaultTest, TilesThatDoNotFitAreMadeSmaller) {
  const std::string text = SumOfLiveTerms(64);
  const auto tile_bytes = [&](const std::string& graph) {
    return TilesIn(Layer::Compile(chip_name(), graph)->program, Space::kUb)[0].bytes();
  };
  ASSERT_OK(Gives(text, {Literal(kF32, {9, 1024}, {0})}, Literal(kF32, {9, 1024}, {2080})));
  EXPECT_LT(tile_bytes(text), tile_bytes("input x: f32[rows, 1024]\noutput y = x + 1"));
}

// Sizes, task counts and tables that no plan would pass may fault in global memory, but only there.
TEST_P(CompilerFaultTest, NoLaunchArgumentReachesPastAnOnChipBuffer) {
  const int64_t usable = SizeOf(chip(), Space::kUb).usable;
  ASSERT_OK_AND_ASSIGN(const Layer full,
                       Layer::Compile(chip_name(), SumOfLiveTerms(usable / 4096 - 2)));
  EXPECT_GE(TopOfUb(full.program), usable - 4096);
  const std::string text = R"(
    input x: f16[tokens, hidden]
    weight w: f16[8, 8, hidden]
    weights, ids = route(x, k=2)
    rows, groups = dispatch(x, ids, experts=8)
    output y = combine(linear(rows, w, groups=groups), groups, weights))";
  ASSERT_OK_AND_ASSIGN(const Layer experts, Layer::Compile(chip_name(), text, /*typical=*/512));
  // In one launch, an early stage's fault would hide the later ones.
  ASSERT_OK_AND_ASSIGN(const Layer stages,
                       Layer::Compile(chip_name(), text, 512, {.merged = false}));
  int finished = 0, faulted = 0;
  for (const Program* program : {&full.program, &experts.program, &stages.program}) {
    for (int index = 0; index < program->kernels.size(); ++index) {
      const Kernel& kernel = program->kernels[index];
      for (const auto& [size, tasks, data] : {std::tuple<int64_t, int64_t, int32_t>(0, 99, 0),
                                              {9, 99, 65},
                                              {17, 1, -1},
                                              {65, kMaxSymbol, 1 << 30},
                                              {kMaxSymbol, 99, 1}}) {
        const std::vector memory(kernel.buffers.size(), std::vector(1 << 17, data));
        std::vector<Buffer> buffers;
        for (const std::vector<int32_t>& words : memory) buffers.push_back(BufferOf(words));
        const std::vector symbols(kernel.symbols.size(), size);
        const absl::Status status =
            Simulate(*program, {index, tasks, buffers, symbols}, {.max_statements = 5000});
        ++(status.ok() ? finished : faulted);
        if (status.ok()) continue;
        EXPECT_THAT(std::string(status.message()),
                    testing::ContainsRegex("(in|on) gm_|global memory|has no result|time limit"));
      }
    }
  }
  EXPECT_GT(std::min(finished, faulted), 10);
}

TEST_P(CompilerFaultTest, ATransposeDoesNotOverwriteItsSource) {
  EXPECT_OK(Gives("input x: f32[8, 8]\noutput y = transpose(x)",
                  {Table(kF32, 8, 8, [](int i, int j) { return 8.0 * i + j; })},
                  Table(kF32, 8, 8, [](int i, int j) { return 8.0 * j + i; })));
}

TEST_P(CompilerFaultTest, ComputedOperandsOfUnequalSizeStayApart) {
  EXPECT_OK(Gives("input a: f32[64, 32]\ninput b: f32[32, 16]\noutput c = matmul(abs(a), abs(b))",
                  {Table(kF32, 64, 32, Row), Literal(kF32, {32, 16}, {-1})},
                  Table(kF32, 64, 16, [](int i, int) { return 32.0 * i; })));
}

TEST_P(CompilerFaultTest, ALoopThatMakesNoTripLeavesNothingUnordered) {
  EXPECT_OK(
      Gives("dynamic n\ninput b: f32[3, 1]\ninput x: f32[3, n]\noutput y = row_sum(x * b) + b",
            {Table(kF32, 3, 1, Row), Literal(kF32, {3, 0}, {1})}, Table(kF32, 3, 1, Row)));
}

TEST_P(CompilerFaultTest, ALongLoopOverKDoesNotDeadlock) {
  EXPECT_OK(MatmulGives(Literal(kF16, {16, 2048}, {1}), Literal(kF16, {2048, 16}, {1}),
                        Literal(kF16, {16, 16}, {2048})));
}

TEST_P(CompilerFaultTest, AnEmptyExpertGetsNoTile) {
  const std::string text = R"(
    input x: f32[3, 20]
    input ids: i32[3]
    weight w: f32[2, 20, 24]
    rows, groups = dispatch(x, ids, experts=2)
    output y = transpose(matmul(rows, w, groups=groups)))";
  EXPECT_OK(Gives(
      text, {Table(kF32, 3, 20, Row), Literal(kI32, {3}, {0}), Literal(kF32, {2, 20, 24}, {1})},
      Table(kF32, 24, 3, [](int, int j) { return 20.0 * j; })));
}

TEST_P(CompilerFaultTest, ASliceMayStartInsideABlock) {
  EXPECT_OK(Gives("input x: f32[1, 16]\noutput y = slice(x, 1, 9) + 1",
                  {Table(kF32, 1, 16, Column)},
                  Table(kF32, 1, 8, [](int, int j) { return j + 2.0; })));
}

TEST_P(CompilerFaultTest, Bf16ArithmeticGoesThroughF32) {
  EXPECT_OK(Gives("input a: bf16[4]\ninput b: bf16[4]\noutput y = a * b + 1",
                  {Literal(kBF16, {4}, {2}), Literal(kBF16, {4}, {3})}, Literal(kBF16, {4}, {7})));
}

TEST_P(CompilerFaultTest, AnInt8MatmulOf128RowsIsRight) {
  EXPECT_OK(MatmulGives(Table(kI8, 128, 64, [](int i, int) { return i - 64.0; }),
                        Literal(kI8, {64, 32}, {1}),
                        Table(kI32, 128, 32, [](int i, int) { return 64.0 * (i - 64); })));
}

TEST_P(CompilerFaultTest, AnI16RowSumNeitherSaturatesNorWrapsEarly) {
  const Array x = Literal(kI16, {1, 16}, {4096});
  EXPECT_OK(
      Gives("input x: i16[1, 16]\noutput y = row_sum(x)", {x}, Literal(kI32, {1, 1}, {65536})));
  EXPECT_OK(Gives("input x: i16[1, 16]\noutput y = cast(row_sum(x), i16)", {x},
                  Literal(kI16, {1, 1}, {0})));
}

// a2a3 holds the stride of a load to L1 in 16 bits.
TEST_P(CompilerFaultTest, OperandsWithLongRowsAreLoadedWhole) {
  EXPECT_OK(Gives("input a: i8[3, 65600]\ninput b: i8[2, 65600]\noutput c = linear(a, b)",
                  {Table(kI8, 3, 65600, Row), Literal(kI8, {2, 65600}, {1})},
                  Table(kI32, 3, 2, [](int i, int) { return 65600.0 * i; })));
}

}  // namespace
}  // namespace tilejit::ascend
