// The shapes of a matmul that do not depend on how a block is decoded, on a few weight formats.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"

#include "tests/conformance/fixture.h"
#include "tests/conformance/format_cases.h"
#include "tests/conformance/harness/packing.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

class FormatShapeTest : public TestOnTarget<FormatOnTarget> {
 protected:
  const FormatCase& format() const { return GetParam().format; }

  // The row counts take turns at `quantize_x`, which stands for QUANTIZE in the text.
  void ExpectMatch(const std::string& text, const std::vector<int64_t>& row_counts) {
    Sharpness sharpness;
    int turn = GetParam().turn;
    for (const int64_t rows : row_counts) {
      const bool quantizes = ++turn % 2 == 0 && format().has_integer_codes();
      const std::string graph =
          absl::StrReplaceAll(text, {{"QUANTIZE", quantizes ? "quantize_x=true" : "mx=false"}});
      ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, graph));
      const Sizes sizes = {{"m", rows}};
      Random random(turn);
      const Storage storage = {turn % 3 == 0 ? Layout::kSliced : Layout::kDense,
                               static_cast<Layout>(turn % kLayouts)};
      ASSERT_OK(CheckWithPacking(subject, sizes, RandomInputs(subject.graph(), sizes, random),
                                 storage, sharpness))
          << graph << rows << " rows";
    }
    EXPECT_GT(sharpness.share(), 0.75);
  }
};

// A small block and a large one, minimums, a grid, and separate scales with and without zeros.
std::vector<FormatCase> RepresentativeFormats() {
  return {{"q4_0"}, {"q4_k"}, {"iq2_xs"}, {"i4", "bf16", 1, 48, "i8"}, {"e4m3", "f32", 16, 128}};
}

INSTANTIATE_TEST_SUITE_P(Conformance, FormatShapeTest,
                         testing::ValuesIn(OnTargets(RepresentativeFormats(), /*thinned=*/true)),
                         [](const auto& info) { return info.param.name(); });

TEST_P(FormatShapeTest, RaggedRowsAndBias) {
  std::string text = "input x: f32[m, 768]\nweight b: f32[37]\n";
  const std::string scales = DeclareWeight(format(), "w", "", 37, 768, text);
  absl::StrAppend(&text, "output y = linear(x, w, bias=b", scales, ", QUANTIZE)\n");
  ExpectMatch(text, {7, 101});
}

TEST_P(FormatShapeTest, GroupedGateAndUp) {
  const bool packs = GetParam().turn % 4 < 2 && ReadsPacked(target(), format());
  const std::string gate = packs ? "packed_gate" : "gate", up = packs ? "packed_up" : "up";
  const int rows = packs ? 48 : 19;
  std::string text = "input x: bf16[m, 256]\ninput slots_of_3: i32[m, 2]\n";
  const std::string gate_scales = DeclareWeight(format(), gate, "3, ", rows, 256, text);
  const std::string up_scales = DeclareWeight(format(), up, "3, ", rows, 256, text);
  absl::StrAppend(&text, "rows, groups = dispatch(x, slots_of_3, experts=3)\n", "g = linear(rows, ",
                  gate, ", groups=groups", gate_scales, ", QUANTIZE)\n", "u = linear(rows, ", up,
                  ", groups=groups", up_scales, ", QUANTIZE)\n",
                  "output y = cast(silu(g) * u, f32)\n");
  ExpectMatch(text, {1, 30});
}

// As gpt-oss stores them. The depth is past that of any panel.
TEST_P(FormatShapeTest, DeepInterleavedRows) {
  FormatCase by_rows = format();
  by_rows.block_rows = 1;
  std::string text = "input sparse_x: f32[m, 2304]\n";
  const std::string scales = DeclareWeight(by_rows, "w", "", 18, 2304, text);
  const std::string cut = ", start=1, step=2, axis=0)";
  absl::StrAppend(&text, "output y = linear(sparse_x, slice(w", cut,
                  absl::StrReplaceAll(scales, {{"scale_of_w", "slice(scale_of_w" + cut},
                                               {"zero_of_w", "slice(zero_of_w" + cut}}),
                  ", QUANTIZE)\n");
  ExpectMatch(text, {2, 24});
}

class BytesTest : public TargetTest {};
RUN_ON_EVERY_TARGET(BytesTest);

// bf16 rows meet such weights' codes as bf16, where the processor has a product for that.
class PairTest : public TargetTest {};
INSTANTIATE_TEST_SUITE_P(
    Conformance, PairTest,
    testing::Values(Target{"cpu", {.target = engine::Target::kCpu, .cpu_isa = "avx512-bf16"}},
                    Target{"emulated",
                           {.target = engine::Target::kCpu, .cpu_isa = "avx512-bf16-emulated"}}),
    [](const auto& info) { return info.param.name; });

TEST_P(PairTest, Bf16RowsMeetPackedWeightsWithSeparateScales) {
  const std::vector<FormatCase> formats = {{"i4", "bf16", 1, 32},
                                           {"e4m3", "f32", 32, 128},
                                           {"i4", "f16", 1, 128, "i8"},
                                           {"e2m1", "e4m3", 1, 16},
                                           {"i8", "f32", 1, 48, "f32"},
                                           {"e2m1", "e8m0", 1, 32},
                                           {"e4m3"}};
  for (int i = 0; i < std::ssize(formats); ++i) {
    // Several tiles with whole chunks of scales, or less than a chunk that ends inside a block.
    const int depth = i < 4 ? 2304 : 160;
    std::string text = absl::StrCat("input sparse_x: bf16[m, ", depth, "]\n");
    const std::string scales = DeclareWeight(formats[i], "packed", "", 48, depth, text);
    absl::StrAppend(&text, "output y = cast(linear(sparse_x, packed", scales, "), f32)\n");
    ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, text));
    Sharpness sharpness;
    for (const int64_t rows : {1 + i % 4, 21 + i}) {
      const Sizes sizes = {{"m", rows}};
      Random random(i);
      const Storage storage = {Layout::kDense, static_cast<Layout>(rows % kLayouts)};
      ASSERT_OK(CheckWithPacking(subject, sizes, RandomInputs(subject.graph(), sizes, random),
                                 storage, sharpness))
          << text << rows << " rows";
    }
    EXPECT_GT(sharpness.share(), 0.75) << text;
  }
}

// Rows of the identity give back each code's value, subnormals and NaN included.
TEST_P(PairTest, EveryCodeIsExact) {
  for (const std::string type : {"i4", "i8", "e2m1", "e4m3"}) {
    ASSERT_OK_AND_ASSIGN(Subject subject,
                         Subject::Make(target().options, absl::StrReplaceAll(R"(
      weight packed: $0[256, 32]
      eye = cast(reshape(arange(32), [32, 1]) == arange(32), bf16)
      output y = linear(eye, packed))",
                                                                             {{"$0", type}})));
    Random random(1);
    Arrays inputs = RandomInputs(subject.graph(), {}, random);
    const int64_t width = inputs[0].width();
    for (int64_t i = 0; i < std::ssize(inputs[0].data); ++i) {
      inputs[0].data[i] = reference::Number::Integer(i / width - (type == "i8" ? 128 : 0));
    }
    Sharpness sharpness;
    EXPECT_OK(CheckWithPacking(subject, {}, inputs, {}, sharpness)) << type;
  }
}

// As FP8 and NVFP4 checkpoints have them: for a whole tensor, and for a whole expert.
TEST_P(BytesTest, OneScaleServesAMatrix) {
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, R"(
    input x: f32[3, 64]
    input slots_of_3: i32[3, 2]
    weight w: e4m3[5, 64]
    weight scale: f32[1]
    weight experts: nvfp4[3, 5, 64]
    weight scales: f32[3, 1]
    weight fp4: e2m1[3, 5, 64]
    weight scale_of_w: e4m3[3, 5, 4]
    weight s: f32[3]
    rows, groups = dispatch(x, slots_of_3, experts=3)
    output a = linear(rows, fp4, groups=groups, w_scale=scale_of_w, block=[1, 16], tensor_scale=s)
    output b = linear(rows, experts, groups=groups, tensor_scale=scales)
    output c = linear(x, w, tensor_scale=scale)
    output y = linear(x, w, w_scale=scale)
    output z = linear(rows, experts, groups=groups, w_scale=scales))"));
  Sharpness sharpness;
  EXPECT_TRUE(Passes(subject.Check({}, {Layout::kDense}, 1, sharpness)));
  EXPECT_GT(sharpness.share(), 0.75);
}

// Its group's scale is not finite, and no code may hide that.
TEST_P(BytesTest, QuantizingKeepsNaN) {
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, R"(
    dynamic k
    input spiked_x: f32[m, k]
    weight w: q4_0[5, 96]
    output y = linear(spiked_x, w, quantize_x=true))"));
  Sharpness sharpness;
  for (int64_t rows : {3, 37}) {
    ASSERT_TRUE(Passes(subject.Check({{"m", rows}, {"k", 96}}, {Layout::kDense}, rows, sharpness)));
  }
  EXPECT_GT(sharpness.share(), 0.75);
}

// Rows that several tasks need, through their columns or their experts, are quantized beforehand.
TEST_P(BytesTest, TasksShareQuantizedRows) {
  constexpr char kText[] = R"(
    input spiked_x: bf16[m, 288]
    input sparse_x: f32[m, 4352]
    input slots_of_3: i32[m, 4]
    weight wide: $0[530, 256]
    weight experts: q4_0[3, 5, 288]
    weight deep: $0[3, 3, 4352]
    rows, groups = dispatch(spiked_x, slots_of_3, experts=3)
    long_rows, long_groups = dispatch(sparse_x, slots_of_3, experts=3)
    output a = linear(slice(spiked_x, 32), wide, quantize_x=true)
    output b = linear(rows, experts, groups=groups, quantize_x=true)
    output c = linear(long_rows, deep, groups=long_groups, quantize_x=true))";
  const std::pair<const char*, int64_t> cases[] = {{"q8_0", 1}, {"q6_k", 3}, {"q4_k", 13}};
  for (int i : target().Share(std::size(cases), target().name.size())) {
    const std::string text = absl::StrReplaceAll(kText, {{"$0", cases[i].first}});
    ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, text));
    Sharpness sharpness;
    EXPECT_TRUE(Passes(subject.Check({{"m", cases[i].second}}, {Layout::kPadded}, i, sharpness)))
        << text;
    EXPECT_GT(sharpness.share(), 0.75);
  }
}

// The rows that the first three share meet weights with zero points and without. The last weight's
// scales change inside a group, so it must quantize them for itself.
TEST_P(BytesTest, SeparateScalesAndLongBlocksOfActivations) {
  constexpr char kText[] = R"(
    input x: bf16[m, 384]
    input slots_of_3: i32[m, 4]
    weight $0w: $1[3, 48, 384]
    weight scales: bf16[3, 48, 3]
    weight zeros: i8[3, 48, 3]
    weight of_rows: f32[3, 48]
    weight fine: f16[3, 48, 24]
    rows, groups = dispatch(x, slots_of_3, experts=3)
    output a = linear(rows, $0w, groups=groups, w_scale=scales, block=[1, 128], $2)
    output b = linear(rows, $0w, groups=groups, w_scale=scales, block=[1, 128], w_zero=zeros, $2)
    output c = linear(rows, $0w, groups=groups, w_scale=of_rows, $2)
    output d = linear(rows, $0w, groups=groups, w_scale=fine, block=[1, 16], quantize_x=true))";
  const std::tuple<const char*, int, int64_t> cases[] = {
      {"i4", 128, 11}, {"i8", 64, 2}, {"i4", 32, 1}, {"i4", 128, 2}};
  for (int i : target().Share(std::size(cases), target().name.size())) {
    const auto [codes, block, tokens] = cases[i];
    const bool packs = i < 3 && ReadsPacked(target(), {codes, "bf16", 1, 128});
    const std::string text = absl::Substitute(kText, packs ? "packed_" : "", codes,
                                              absl::StrCat("quantize_x=true, x_block=", block));
    ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, text));
    const Sizes sizes = {{"m", tokens}};
    Random random(i);
    Sharpness sharpness;
    EXPECT_OK(CheckWithPacking(subject, sizes, RandomInputs(subject.graph(), sizes, random),
                               {Layout::kDense, Layout::kPadded}, sharpness))
        << text;
    EXPECT_GT(sharpness.share(), 0.75);
  }
}

// The first depth takes several steps on a5's cube, and ends within a slice. The last is an odd
// number of groups, which that cube cannot take.
TEST_P(BytesTest, MxRoundsTheActivations) {
  constexpr char kText[] = R"(
    input sparse_x: f32[m, 2368]
    input spiked_x: bf16[m, 192]
    input slots_of_3: i32[m, 2]
    input x: f16[m, 96]
    weight deep: $0[5, 2368]
    weight deep_scale: e8m0[5, 74]
    weight experts: $0[3, 19, 192]
    weight experts_scale: e8m0[3, 19, 6]
    weight odd: $0[3, 96]
    weight odd_scale: e8m0[3, 3]
    rows, groups = dispatch(spiked_x, slots_of_3, experts=3)
    output a = linear(sparse_x, deep, w_scale=deep_scale, block=[1, 32], mx=true)
    output b = linear(rows, experts, groups=groups, w_scale=experts_scale, block=[1, 32], mx=true)
    output c = linear(x, odd, w_scale=odd_scale, block=[1, 32], mx=true))";
  for (const auto& [format, layout] :
       {std::pair("e4m3", Layout::kDense), {"e2m1", Layout::kSliced}}) {
    const std::string text = absl::StrReplaceAll(kText, {{"$0", format}});
    ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, text));
    Sharpness sharpness;
    EXPECT_TRUE(Passes(subject.Check({{"m", 17}}, {layout}, 1, sharpness))) << format;
    EXPECT_GT(sharpness.share(), 0.75);
  }
}

// Two products of -128 with -128 already overflow the 16 bits of some instructions' sums.
TEST_P(BytesTest, FullRangeMatmulsAreExact) {
  constexpr char kText[] = R"(
    input full_x: i8[m, k]
    input slots_of_3: i32[m, 2]
    weight full_w: i8[37, k]
    weight full_experts: i8[3, 19, k]
    rows, groups = dispatch(full_x, slots_of_3, experts=3)
    output y = linear(full_x, full_w)
    output z = linear(rows, full_experts, groups=groups))";
  const std::vector<int64_t> row_counts = {8, 1, 37, 100, 3};
  Sharpness sharpness;
  for (int i = 0; i < row_counts.size(); i += target().thinning) {
    ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, kText));
    const Sizes sizes = {{"m", row_counts[i]}, {"k", row_counts[i] < 30 ? 2080 : 259}};
    EXPECT_TRUE(Passes(subject.Check(sizes, {Layout::kDense}, i, sharpness)));
  }
  EXPECT_EQ(sharpness.share(), 1);
}

}  // namespace
}  // namespace tilejit::conformance
