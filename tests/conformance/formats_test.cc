// Every weight format on every target: its very values, and its matmuls.

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

#include "frontends/text/parse.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/format_cases.h"
#include "tests/conformance/harness/packing.h"
#include "tests/conformance/reference/blocks.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

std::vector<FormatCase> AllFormats() {
  return {
      {"i4", "bf16", 1, 128},
      {"i4", "f16", 1, 16, "i8"},
      {"i8", "f32", 4, 48, "f16"},
      {"e2m1", "e8m0", 1, 32},
      {"e2m1", "e4m3", 1, 16},
      {"e4m3", "f32", 16, 128},
      {"q8_0"},
      {"q4_0"},
      {"q4_k"},
      {"mxfp4"},
      {"q4_1"},
      {"q5_0"},
      {"q5_1"},
      {"q2_k"},
      {"q3_k"},
      {"q5_k"},
      {"q6_k"},
      {"iq4_nl"},
      {"iq4_xs"},
      {"iq2_xxs"},
      {"iq2_xs"},
      {"iq2_s"},
      {"iq3_xxs"},
      {"iq3_s"},
      {"iq1_s"},
      {"iq1_m"},
      {"tq1_0"},
      {"tq2_0"},
      {"nvfp4"},
      {"q1_0"},
      {"q2_0"},
  };
}

TEST(FormatList, HoldsEveryQuantizedType) {
  const std::vector<FormatCase> formats = AllFormats();
  for (const ir::DType dtype : ir::QuantizedDTypes()) {
    const std::string name(ir::Name(dtype));
    EXPECT_NE(reference::BlockOf(dtype), nullptr) << "the reference lacks " << name;
    EXPECT_TRUE(name == "e8m0" || std::ranges::count(formats, name, &FormatCase::type) > 0) << name;
  }
}

class FormatTest : public TestOnTarget<FormatOnTarget> {
 protected:
  const FormatCase& format() const { return GetParam().format; }
  int turn() const { return GetParam().turn; }

  // An odd number of blocks, and of groups of activations where a block is smaller.
  int Depth() const {
    const int block = std::max(ir::BlockValues(*ir::ParseDType(format().type)), 32);
    return (ir::CeilDiv(288, block) | 1) * block;
  }

  // The CPU has a form of matmul for few rows and one for many, on weights as they lie or packed.
  // With and without `quantize_x`, a target takes its share of those four, and at least one.
  std::string Matmuls() const {
    std::string text = absl::StrCat("input sane_x1: f32[1, ", Depth(), "]\n",
                                    "input sane_x24: f32[24, ", Depth(), "]\n");
    const std::string plain = "sane_w" + DeclareWeight(format(), "sane_w", "", 37, Depth(), text);
    const std::string packed =
        ReadsPacked(target(), format())
            ? "sane_packed" + DeclareWeight(format(), "sane_packed", "", 48, Depth(), text)
            : plain;
    for (int quantizes = 0; quantizes <= format().has_integer_codes(); ++quantizes) {
      for (int i = 0; i < std::max(4 / target().thinning, 1); ++i) {
        const int form = (turn() + quantizes + i) % 4;
        absl::StrAppend(&text, "output form", form, quantizes ? "_quantized" : "", " = linear(",
                        form % 2 ? "sane_x24, " : "sane_x1, ", form / 2 ? packed : plain,
                        quantizes ? ", quantize_x=true)\n" : ")\n");
      }
    }
    return text;
  }

  // Both ops decode by the same kernel, so a thinned target takes one.
  std::string Decodes() const {
    const std::string cast = "output values = cast(sane_w, f32)\n";
    const std::string gather =
        "input ids_of_37: i32[3, 5]\noutput rows = gather(sane_w, ids_of_37)\n";
    if (format().type == "i8") return "";
    return target().thinning == 1 ? cast + gather : turn() % 3 == 0 ? gather : cast;
  }
};

INSTANTIATE_TEST_SUITE_P(Conformance, FormatTest,
                         testing::ValuesIn(OnTargets(AllFormats(), /*thinned=*/false)),
                         [](const auto& info) { return info.param.name(); });

// Compiling is most of the cost, so one graph takes sane inputs and then extreme ones.
TEST_P(FormatTest, MatchesTheReference) {
  const std::string text = Matmuls() + Decodes();
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, text));
  const std::string extreme = absl::StrReplaceAll(
      text, {{"sane_x", "full_x"}, {"sane_", format().type == "i8" ? "full_" : "wild_"}});
  Random random(turn());
  const Storage storage = {.others = static_cast<Layout>(turn() % kLayouts)};
  for (const std::string& names : {text, extreme}) {
    ASSERT_OK_AND_ASSIGN(const ir::Graph graph, text::ParseGraph(names, "graph"));
    Sharpness sharpness;
    ASSERT_OK(CheckWithPacking(subject, {}, RandomInputs(graph, {}, random), storage, sharpness))
        << names;
    EXPECT_GT(sharpness.share(), 0.75);
  }
}

}  // namespace
}  // namespace tilejit::conformance
