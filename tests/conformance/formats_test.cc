// Matmuls on weights of each quantized type, at the row counts that take different schedules.

#include <algorithm>
#include <ostream>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

#include "ir/types/dim.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/harness/subject.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

struct QuantizedFormat {
  std::string name;
  std::string type;
  int depth;  // An odd number of blocks.
  bool quantizes_x = false;
  // Of separate scales.
  std::string scale_type;
  int block_rows = 0;
  int block_values = 0;
};

void PrintTo(const QuantizedFormat& format, std::ostream* out) { *out << format.name; }

std::vector<QuantizedFormat> QuantizedFormats() {
  const std::vector<QuantizedFormat> exact = {
      {"q8_0", "q8_0", 288},
      {"q4_0", "q4_0", 288},
      {"q4_k", "q4_k", 768},
      {"mxfp4", "mxfp4", 288},
      {"i4", "i4", 288, false, "bf16", 1, 128},
      {"e2m1", "e2m1", 288, false, "e8m0", 1, 32},
      {"e4m3", "e4m3", 288, false, "f32", 16, 128},
  };
  std::vector<QuantizedFormat> all = exact;
  for (QuantizedFormat format : exact) {
    format.name += "_quantized";
    format.quantizes_x = true;
    if (format.type != "e4m3") all.push_back(format);
  }
  return all;
}

// Declares a weight `name` of [experts,] rows by depth, and its scales. Returns its arguments.
std::string DeclareWeight(const QuantizedFormat& format, const std::string& name,
                          const std::string& experts, int rows, int depth, std::string& text) {
  absl::StrAppend(&text, "weight ", name, ": ", format.type, "[", experts, rows, ", ", depth,
                  "]\n");
  std::string options = format.quantizes_x ? ", quantize_x=true" : "";
  if (format.scale_type.empty()) return options;
  const bool is_float = format.scale_type != "e8m0";
  const std::string scales = is_float ? "scale_of_" + name : name + "_scale";
  absl::StrAppend(&text, "weight ", scales, ": ", format.scale_type, "[", experts,
                  ir::CeilDiv(rows, format.block_rows), ", ",
                  ir::CeilDiv(depth, format.block_values), "]\n");
  return absl::StrCat(", w_scale=", scales, ", block=[", format.block_rows, ", ",
                      format.block_values, "]", options);
}

class FormatTest : public TestOnTarget<std::tuple<Target, QuantizedFormat>> {
 protected:
  const QuantizedFormat& format() const { return std::get<1>(GetParam()); }

  // A thinned target takes every other row count, from a place that differs by format.
  void ExpectMatch(const std::string& text, const std::vector<int64_t>& row_counts, int depth) {
    const int shift = format().name.size() + format().type.front();
    const int step = std::min(target().thinning, 2);
    Sharpness sharpness;
    for (int i = shift % step; i < row_counts.size(); i += step) {
      ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, text));
      const auto layout = static_cast<Layout>((i + shift) % kLayouts);
      const absl::Status status =
          subject.Check({{"m", row_counts[i]}, {"k", depth}}, {layout}, i, sharpness);
      ASSERT_TRUE(Passes(target(), format().type, status)) << text;
      if (!status.ok()) return;
    }
    EXPECT_GT(sharpness.share(), 0.75);
  }
};

TEST_P(FormatTest, Plain) {
  std::string text = "input x: f32[m, k]\nweight b: f32[37]\n";
  const std::string options = DeclareWeight(format(), "w", "", 37, format().depth, text);
  absl::StrAppend(&text, "output y = linear(x, w, bias=b", options, ")\n");
  ExpectMatch(text, {1, 3, 8, 37, 100}, format().depth);
}

TEST_P(FormatTest, GroupedGateAndUp) {
  std::string text = "input x: bf16[m, k]\ninput slots_of_3: i32[m, 2]\n";
  const std::string gate = DeclareWeight(format(), "gate", "3, ", 19, 256, text);
  const std::string up = DeclareWeight(format(), "up", "3, ", 19, 256, text);
  absl::StrAppend(&text, "rows, groups = dispatch(x, slots_of_3, experts=3)\n",
                  "g = linear(rows, gate, groups=groups", gate, ")\n",
                  "u = linear(rows, up, groups=groups", up, ")\n",
                  "output y = cast(silu(g) * u, f32)\n");
  ExpectMatch(text, {1, 8, 100}, 256);
}

// As gpt-oss stores them. The depth is past that of any panel.
TEST_P(FormatTest, DeepInterleavedRows) {
  const int depth = 2304;
  QuantizedFormat by_rows = format();
  by_rows.block_rows = 1;
  std::string text = "input sparse_x: f32[m, k]\n";
  const std::string options = DeclareWeight(by_rows, "w", "", 18, depth, text);
  const auto rows_from = [&](const std::string& start) {
    const std::string cut = ", start=" + start + ", step=2, axis=0)";
    return "linear(sparse_x, slice(w" + cut +
           absl::StrReplaceAll(options, {{"scale_of_w", "slice(scale_of_w" + cut},
                                         {"=w_scale", "=slice(w_scale" + cut}}) +
           ")";
  };
  absl::StrAppend(&text, "output y = ", rows_from("0"), "\noutput z = ", rows_from("1"), "\n");
  ExpectMatch(text, {2, 37}, depth);
}

TEST_P(FormatTest, ExtremeCodesAndScales) {
  std::string text = "input full_x: f32[m, k]\n";
  const std::string options = DeclareWeight(format(), "wild_w", "", 83, format().depth, text);
  absl::StrAppend(&text, "output y = linear(full_x, wild_w", options, ")\n");
  ExpectMatch(text, {3, 37}, format().depth);
}

INSTANTIATE_TEST_SUITE_P(Conformance, FormatTest,
                         testing::Combine(testing::ValuesIn(Targets()),
                                          testing::ValuesIn(QuantizedFormats())),
                         [](const auto& info) {
                           return std::get<0>(info.param).name + "_" + std::get<1>(info.param).name;
                         });

class BytesTest : public TargetTest {};
RUN_ON_EVERY_TARGET(BytesTest);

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
