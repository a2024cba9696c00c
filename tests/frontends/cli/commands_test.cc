#include "absl/strings/str_replace.h"

#include "frontends/cli/inputs.h"
#include "frontends/cli/setup.h"
#include "tests/frontends/cli/tool_test.h"
#include "tests/support/status_matchers.h"

namespace tilejit::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Commands : public ToolTest {
 protected:
  Commands() { Write("sum.tj", "dynamic rows\ninput x: i32[rows, width]\noutput y = row_sum(x)"); }
};

TEST_F(Commands, HelpHasExamples) {
  EXPECT_THAT(Tool("--help"), Prints("Exit status"));
  EXPECT_THAT(Tool("--version"), Prints("."));
  for (const std::string command : {"run", "compile", "check", "bench", "warm"}) {
    EXPECT_THAT(Tool(command + " --help"), Prints("  tilejit " + command + " examples/"));
  }
}

TEST_F(Commands, BadUsageExitsWithTwo) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "no command"},
      {"complie sum.tj", "did you mean 'compile'?"},
      {"run", "FILE is required"},
      {"run sum.tj --thread 1", "did you mean '--threads'?"},
      {"run sum.tj --threads -1", "from 0 to"},
      {"run sum.tj --random -1", "from 0 to"},
      {"run sum.tj --target gpu", "a2a3-sim"},
      {"run sum.tj --fallback no", "'never'"},
      {"compile sum.tj", "--emit is required"},
      {"compile sum.tj --emit tile", "add --dim width=N\n"},
      {"compile sum.tj --dim width=8 --emit pto", "pto"},
      {"bench sum.tj", "add --dim rows=N --dim width=N"},
  };
  for (const auto& [arguments, cause] : cases) EXPECT_THAT(Tool(arguments), Exits(2, cause));
}

TEST_F(Commands, CheckFindsWrongTypesAndShapes) {
  EXPECT_THAT(Tool("check sum.tj"), Prints("a valid graph of 1 input, 1 op and 1 output"));
  Write("bad.tj", "input a: f32[2, 3]\ninput b: f32[4, 5]\noutput y = matmul(a, b)");
  EXPECT_THAT(Tool("check bad.tj"), AllOf(Exits(2, "bad.tj:3:12: "), Exits(2, "[4, 5]")));
}

TEST_F(Commands, CheckTellsTheLanguagesApartAndAppliesTheirRules) {
  const std::string compile = "compile sum.tj --target a2a3 --dim width=64 --emit ";
  const std::string tile = Tool(compile + "tile").out;
  const std::string program = Tool(compile + "program").out;
  const auto check = [this](const std::string& text) {
    Write("text", "\xEF\xBB\xBF# A comment.\r\n\r\n" + text);
    return Tool("check text");
  };
  EXPECT_THAT(check(tile), Prints("valid tile IR of 1 kernel"));
  EXPECT_THAT(check(program), Prints("a valid Ascend program"));
  EXPECT_THAT(check("program = 2\ninput x: f32[program]\noutput x"), Prints("a valid graph"));
  EXPECT_THAT(check(tile + "?"), Exits(2, "text:"));
  EXPECT_THAT(check(absl::StrReplaceAll(tile, {{"y: i32", "y: i8"}})), Exits(3, "text:"));
  EXPECT_THAT(check(program + "?"), Exits(2, "text:"));
  EXPECT_THAT(check(absl::StrReplaceAll(program, {{"wait_flag", "# wait_flag"}})),
              Exits(3, "text:"));
}

TEST_F(Commands, CompilePrintsTheGraphWithItsStaticSizes) {
  EXPECT_EQ(Tool("compile sum.tj --dim width=8 --dim rows=3 --emit graph").out,
            "dynamic rows\ninput x: i32[rows, 8]\nv0 = row_sum(x)\noutput y = v0\n");
  EXPECT_THAT(Tool("compile sum.tj --emit graph"),
              Prints("dynamic rows\ninput x: i32[rows, width]"));
}

TEST_F(Commands, CompilePrintsOrWritesEachStage) {
  for (const auto& [stage, mark] : {std::pair<std::string, std::string>{"tile", "tile_ir"},
                                    {"llvm", "define"},
                                    {"asm", "ret"}}) {
    const std::string compile = "compile sum.tj --dim width=64 --emit " + stage;
    EXPECT_THAT(Tool(compile), Prints(mark));
    const ToolResult written = Tool(compile + " --out new/" + stage);
    ASSERT_THAT(written, Prints("new/" + stage + "/"));
    EXPECT_THAT(ReadFile(Path(written.out.substr(0, written.out.find('\n')))), HasSubstr(mark));
  }
}

TEST_F(Commands, CompileWritesPtoAsCppFiles) {
  EXPECT_THAT(Tool("compile sum.tj --target a5 --dim width=64 --emit pto --out pto"),
              Prints(".cpp\n"));
}

TEST_F(Commands, CompileWritesPtoIrAsPtoFiles) {
  EXPECT_THAT(Tool("compile sum.tj --target a2a3 --dim width=64 --emit pto-ir --out ir"),
              Prints(".pto\n"));
}

TEST_F(Commands, BenchTimesTheTargetBesideTheFallback) {
  const std::string bench = "bench sum.tj --dim rows=4 --dim width=64 --threads 1 --calls 3 --pack";
  auto json = Json(bench + " --json");
  EXPECT_EQ(json["target"] + json["calls"] + json["fallbacks"], "\"cpu\"30");
  EXPECT_LE(std::stod(json["best_ms"]), std::stod(json["median_ms"]));
  EXPECT_LE(std::stod(json["fallback_best_ms"]), std::stod(json["fallback_median_ms"]));
  EXPECT_THAT(Tool(bench), Prints("medians of 3 calls"));
  EXPECT_THAT(Tool(bench + " --target a2a3"), Exits(3, "forbidden"));
}

TEST_F(Commands, PackRunsOnPackedWeights) {
  Write("g.tj", "input x: i8[3, 64]\nweight w: i8[64, 64]\noutput y = linear(x, w)");
  EXPECT_THAT(Tool("run g.tj --random 1 --pack --compare --fallback never"),
              Prints("y differs by 0 at most"));
  EXPECT_THAT(Tool("cache ls"), Prints("packed"));
}

TEST_F(Commands, BenchRedrawsInputsButNotWeights) {
  const std::string file = Write("g.tj", "input x: f32[4]\nweight w: f32[4]\noutput y = x * w");
  ASSERT_OK_AND_ASSIGN(const ir::Graph graph, cli::ReadGraph({.file = file}));
  ASSERT_OK_AND_ASSIGN(cli::Inputs inputs, cli::Inputs::Load(graph, {.seed = 1}));
  const auto bytes = [&](int input) {
    return std::string(static_cast<const char*>(inputs.tensors()[input].data), 16);
  };
  const std::string x = bytes(0), w = bytes(1);
  inputs.Redraw();
  EXPECT_NE(bytes(0), x);
  EXPECT_EQ(bytes(1), w);
}

}  // namespace
}  // namespace tilejit::test
