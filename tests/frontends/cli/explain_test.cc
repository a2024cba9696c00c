#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

#include "frontends/files/json.h"
#include "tests/frontends/cli/tool_test.h"

namespace tilejit::test {
namespace {

using testing::HasSubstr;
using testing::Not;
using Explain = ToolTest;

constexpr char kExperts[] = R"(
input  x:     i8[tokens, 256]
input  ids:   i32[tokens, 2]
weight w:     i8[experts, 512, 256]
weight scale: f32[experts, 512, 1]
rows, groups = dispatch(x, ids, experts=experts)
output y = linear(rows, w, groups=groups, w_scale=scale)
)";

constexpr char kCopy[] = R"(program a2a3
kernel copy {
  symbol rows
  in x
  out y
  vector {
    for row = block to rows step blocks {
      tile t: ub f32[1, 64] nd at 0
      load t, f32 x(row * 64, 64)
      barrier all
      store f32 y(row * 64, 64), t
      barrier all
    }
  }
}
)";

std::string Ids(const std::vector<int32_t>& ids) {
  return Npy("<i4", absl::StrCat("(", ids.size() / 2, ", 2)"),
             {reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int32_t)});
}

TEST_F(Explain, TheRooflineCountsOnlyTheExpertsThatHaveRows) {
  Write("g.tj", kExperts);
  Write("ids.npy", Ids({0, 5, 5, 7, 5, -1}));
  for (const std::string target : {"a2a3", "a5-sim", "cpu", "eigen"}) {
    auto json = Json("explain g.tj --json --dim experts=16 --in ids=ids.npy --target " + target);
    EXPECT_EQ(json["timing"], target[0] == 'a' ? "\"modelled\"" : "\"measured\"");
    EXPECT_EQ(json["experts_used"], "3") << target;
    EXPECT_EQ(json["most_rows"], "3");
    EXPECT_EQ(std::stoll(json["operations"]), 2 * 5 * 512 * 256);
    // x, the ids, three experts' weights and scales, and y.
    const int bytes = 3 * 256 + 6 * 4 + 3 * 512 * (256 + 4) + 6 * 512 * 4;
    EXPECT_EQ(std::stoll(json["bytes"]), bytes);
    if (target != "a2a3") continue;
    EXPECT_NEAR(std::stod(json["roofline_ms"]), bytes / 1.33e9, 1e-9);
    EXPECT_NEAR(std::stod(json["matmul_ms"]), 2 * 5 * 512 * 256 / (24 * 16384 * 1.85e6), 1e-11);
  }
  EXPECT_FALSE(std::filesystem::exists(Path("g.html")));
}

TEST_F(Explain, OnlyA5MultipliesFp4TwiceAsFastAsBytes) {
  Write("g.tj",
        "input x: bf16[16, 128]\nweight w: e2m1[32, 128]\nweight s: e8m0[32, 4]\n"
        "output y = linear(x, w, w_scale=s, block=[1, 32], mx=true)");
  const auto matmul_ms = [&](const std::string& target) {
    return std::stod(Json("explain g.tj --json --cores 1 --target " + target)["matmul_ms"]);
  };
  EXPECT_NEAR(matmul_ms("a2a3"), 2 * 16 * 32 * 128 / (16384 * 1.85e6), 1e-10);
  EXPECT_NEAR(matmul_ms("a5"), 2 * 16 * 32 * 128 / (32768 * 1.65e6), 1e-10);
}

TEST_F(Explain, ASplitMatmulsWorkIsNotGivenToTheSumOfItsParts) {
  for (const std::string y : {"linear(x, w)", "relu(linear(x, w))"}) {
    Write("g.tj", "input x: bf16[16, 32768]\nweight w: bf16[48, 32768]\noutput y = " + y);
    const std::string table = Tool("explain g.tj --target a2a3 --out page").out;
    const std::vector<std::string> rows = absl::StrSplit(table, '\n');
    ASSERT_GT(rows.size(), 2);
    // 4 MiB at 1.33 TB/s.
    EXPECT_THAT(rows[1], HasSubstr(" 3.2 us"));
    EXPECT_THAT(rows[2], HasSubstr(" 0.0 us"));
  }
}

TEST_F(Explain, ACallThatTakesNoTimeHasNoShare) {
  Write("g.tj", "dynamic t\ninput x: f16[t, 64]\nweight w: f16[64, 64]\noutput y = linear(x, w)");
  EXPECT_THAT(Tool("explain g.tj --target a5 --dim t=0"), Prints("modelled.\n"));
}

TEST_F(Explain, ModelsWeightsThatNoMemoryCouldHold) {
  Write("g.tj", absl::StrReplaceAll(kExperts, {{"512", "16384"}, {"256", "65536"}}));
  Write("ids.npy", Ids({4095, -1}));
  auto json = Json("explain g.tj --json --dim experts=4096 --in ids=ids.npy --target a5");
  // Of 4 TiB, one expert's GiB must cross HBM.
  EXPECT_GT(std::stod(json["ms"]), 0x1p30 / 1.3e9);
  EXPECT_NEAR(std::stod(json["roofline_ms"]), 0x1p30 / 1.3e9, 1e-3);
}

TEST_F(Explain, AgreesWithARunThatComputesEveryValue) {
  Write("g.tj",
        "input x: f16[100, 320]\nweight w: f16[200, 320]\noutput y = cast(linear(x, w), f32)");
  auto modelled = Json("explain g.tj --json --target a2a3");
  ASSERT_EQ(modelled["launches"], "1");  // A run starts each launch with L2 empty.
  EXPECT_EQ(modelled["cycles"], Json("run g.tj --target a2a3-sim --random 1 --report -")["cycles"]);
}

TEST_F(Explain, ThePageHoldsEveryStageAndLoadsNothing) {
  const std::string command =
      "explain \"$EXAMPLES\"/qwen3_w8a8.tj --dim tokens=4 --dim hidden=128 --dim inner=64 "
      "--target ";
  EXPECT_THAT(Tool(command + "a5"), Prints("modelled. Its roofline is"));
  std::string page = ReadFile(Path("qwen3_w8a8.html"));
  for (const char* part : {"tile_ir", "matmul", "TMATMUL", "\"uses\":[[", "\"Matmul step\""}) {
    EXPECT_TRUE(absl::StrContains(page, part)) << part;
  }
  EXPECT_THAT(Tool(command + "cpu"), Prints("measured. Its roofline is"));
  page = ReadFile(Path("qwen3_w8a8.html"));
  for (const char* part : {"tile_ir", "\"Assembly\"", "define ", "default-src 'none'"}) {
    EXPECT_TRUE(absl::StrContains(page, part)) << part;
  }
  for (const char* outside : {"src=", "href=", "url(", "@import", "fetch("}) {
    EXPECT_FALSE(absl::StrContains(page.substr(0, page.find("id=\"data\"")), outside)) << outside;
  }
}

TEST_F(Explain, UsersTextStaysText) {
  const std::string hostile = "</script><!--<img src=x onerror=alert(1)> $SCRIPT $DATA \" \\ ";
  Write("<b>.tj", "# " + hostile + "\ninput x: f32[8] from \"<i>\"\noutput y = exp(x)");
  ASSERT_EQ(Tool("explain '<b>.tj' --target a2a3 --out page").status, 0);
  const std::string page = ReadFile(Path("page"));
  const size_t begin = page.find('>', page.find("id=\"data\"")) + 1;
  const std::string data = page.substr(begin, page.find('<', begin) - begin);
  std::map<std::string, std::string> texts;
  ASSERT_OK(files::WalkJsonObject(data, [&](auto keys, const files::JsonScalar& value) {
    if (const auto* text = std::get_if<absl::string_view>(&value))
      texts[keys[0]] = std::string(*text);
    return absl::OkStatus();
  }));
  EXPECT_EQ(texts["file"], "<b>.tj");
  EXPECT_EQ(texts["text"], ReadFile(Path("<b>.tj")));
  EXPECT_THAT(page.substr(0, begin) + page.substr(begin + data.size()), Not(HasSubstr("onerror")));
}

TEST_F(Explain, TimesAProgramAndMarksTheLineThatFails) {
  Write("k.program", kCopy);
  EXPECT_THAT(Tool("explain k.program --dim rows=48"), Prints("Wrote k.html"));
  // A launch; three statements, a load and its latency; one more, a store and its latency.
  EXPECT_EQ(Json("explain k.program --dim rows=1 --json")["cycles"],
            absl::StrCat(5180 + 3 + 64 + 214 + 1 + 64 + 214));
  EXPECT_THAT(Tool("explain k.program"), Exits(2, "add --dim rows=N"));

  Write("k.program", absl::StrReplaceAll(kCopy, {{"barrier all\n      store", "\n      store"}}));
  EXPECT_THAT(Tool("explain k.program --dim rows=1"), Exits(3, "k.program:11:"));
  EXPECT_THAT(ReadFile(Path("k.html")), HasSubstr("\"failureLine\":11,"));

  Write("k.program", absl::StrReplaceAll(kCopy, {{"x(row * 64", "x(row * 64 - 1"}}));
  EXPECT_THAT(Tool("explain k.program --dim rows=1"), Exits(4, "out of bounds"));
  EXPECT_THAT(ReadFile(Path("k.html")), HasSubstr("\"failureLine\":9,"));
}

TEST_F(Explain, BadInputLosesNothing) {
  Write("g.tj", kExperts);
  Write("g.html", "mine");
  const std::string command = "explain g.tj --target a2a3 --dim experts=16 ";
  EXPECT_THAT(Tool(command + "--json"), Exits(2, "add --dim tokens=N"));
  EXPECT_THAT(Tool(command + "--dim tokens=2"), Exits(2, "choose a file with --out"));
  Write("ids.npy", Ids({0, 17}));
  EXPECT_THAT(Tool(command + "--in ids=ids.npy --out g.html"), Exits(2, "17"));
  EXPECT_EQ(ReadFile(Path("g.html")), "mine");
  EXPECT_THAT(Tool(command + "--dim tokens=0 --out empty.html"), Prints("Wrote"));
  EXPECT_THAT(Tool(command + "--dim tokens=2 --cores 2000 --json"), Exits(2, "1024"));
}

}  // namespace
}  // namespace tilejit::test
