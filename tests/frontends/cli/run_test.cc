#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "frontends/cli/compare.h"
#include "tests/frontends/cli/tool_test.h"

namespace tilejit::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Not;

class RunCommand : public ToolTest {
 protected:
  RunCommand() {
    Write("sum.tj", "input x: f32[rows, 3]\noutput y = row_sum(x)");
    Write("x.npy", Npy("<f4", "(2, 3)", Floats({1, 2, 3, 4, 5, 6})));
    Write("experts.tj", R"(input x: f32[tokens, 2]
                           input ids: i32[tokens, 1]
                           weight w: f32[2, 1, 2] from "experts.{e}.weight"
                           rows, groups = dispatch(x, ids, experts=2)
                           output y = combine(linear(rows, w, groups=groups), groups))");
    Write("model/a.safetensors",
          Safetensors(
              {{"pad", "U8", "[1]", "?"}, {"experts.1.weight", "F32", "[1, 2]", Floats({3, 4})}}));
    Write("model/b.safetensors",
          Safetensors({{"experts.0.weight", "F32", "[1, 2]", Floats({1, 2})}}));
    Write("tokens", Safetensors({{"x", "F32", "[2, 2]", Floats({1, 10, 100, 1000})}}));
  }

  void WriteIds(const std::vector<int32_t>& ids) {
    Write("ids.npy", Npy("<i4", "(2, 1)", Bytes(ids)));
  }
};

TEST_F(RunCommand, ReadsEachKindOfInput) {
  Write("f=1/fortran.npy", Npy("<f4", "(2, 3)", Floats({1, 4, 2, 5, 3, 6}), /*fortran=*/true));
  for (const std::string pad : {"", "a", "ab", "abc"}) {
    Write("lr=1", Safetensors({{"pad" + pad, "U8", "[0]", ""},
                               {"x", "F32", "[2, 3]", Floats({1, 2, 3, 4, 5, 6})}}));
    EXPECT_THAT(Tool("run sum.tj --fallback never --in lr=1"), Prints("f32[2, 1]  6, 15\n"));
  }
  for (const std::string input : {"x=x.npy", "x.npy", "x=f=1/fortran.npy", "x=/dev/stdin <x.npy"}) {
    std::filesystem::remove(Path("y"));
    EXPECT_EQ(Tool("run --in " + input + " sum.tj --fallback never --out y").status, 0) << input;
    EXPECT_THAT(Values("y", "y"), ElementsAre(6, 15));
  }
}

TEST_F(RunCommand, RunsOnAShardedCheckpointAndKeepsTheOutputAfterABadId) {
  const std::string run =
      "run experts.tj --in model --in tokens --in ids=ids.npy --out y --fallback never --target ";
  for (const std::string target : {"cpu", "eigen"}) {
    WriteIds({1, 0});
    EXPECT_THAT(Tool(run + target), Prints("Ran on " + target));
    EXPECT_THAT(Values("y", "y"), ElementsAre(43, 2100));
    WriteIds({0, 7});
    EXPECT_THAT(Tool(run + target), AllOf(Exits(2, "dispatch"), Exits(2, "7")));
    EXPECT_THAT(Values("y", "y"), ElementsAre(43, 2100));
  }
}

TEST_F(RunCommand, ASecondProcessCompilesNothing) {
  const std::string run = "run sum.tj --in x.npy --fallback never --report - ";
  auto cold = Json(run);
  EXPECT_EQ(cold["target"], "\"cpu\"");
  EXPECT_EQ(cold["compiles"] + cold["cache_hits"] + cold["fallbacks"], "100");
  for (const char* key : {"compile_ms", "load_ms", "run_ms"}) EXPECT_GE(std::stod(cold[key]), 0);
  auto warm = Json(run);
  EXPECT_EQ(warm["compiles"] + warm["cache_hits"], "01");
  EXPECT_EQ(Json(run + "--cache-dir elsewhere")["compiles"], "1");
  EXPECT_EQ(Json(run + "--no-cache")["compiles"], "1");

  auto eigen = Json(run + "--target eigen");
  EXPECT_EQ(eigen["target"] + eigen["compiles"] + eigen["fallbacks"], "\"eigen\"00");
  EXPECT_THAT(Tool("run sum.tj --in x.npy --report r.json"), Prints("0 compiles and 1 cache hit"));
  EXPECT_THAT(ReadFile(Path("r.json")), testing::HasSubstr("\"cache_hits\": 1,"));
}

TEST_F(RunCommand, AFallbackIsCountedAndCanBeForbidden) {
  const std::string on_a_card = "run sum.tj --in x.npy --target a2a3 --out y ";
  EXPECT_THAT(Tool(on_a_card + "--fallback never"), Exits(3, "a2a3-sim"));
  EXPECT_FALSE(std::filesystem::exists(Path("y")));
  EXPECT_THAT(Tool(on_a_card), AllOf(Prints("as the fallback"), Exits(0, "warning: ")));
  auto report = Json(on_a_card + "--report -");
  EXPECT_EQ(report["target"] + report["fallbacks"], "\"eigen\"1");
  EXPECT_THAT(report["fallback_reason"], testing::HasSubstr("card"));
}

TEST_F(RunCommand, ASimulatedRunReportsCycles) {
  auto report = Json("run sum.tj --in x.npy --target a5-sim --fallback never --out y --report -");
  EXPECT_EQ(report["target"], "\"a5-sim\"");
  EXPECT_GT(std::stod(report["cycles"]), 0);
  EXPECT_THAT(Values("y", "y"), ElementsAre(6, 15));
}

TEST_F(RunCommand, BadInputNamesTheCauseAndWritesNothing) {
  WriteIds({0, 0});
  Write("double.npy", Npy("<f8", "(1, 3)", Bytes<double>({1, 2, 3})));
  Write("turned.npy", Npy("<f4", "(3, 2)", Floats({1, 4, 2, 5, 3, 6})));
  Write("near", Safetensors({{"expert.0.weight", "F32", "[0]", ""}}));
  Write("model.gguf", "GGUF" + std::string(20, '\0'));
  Write("escape", Safetensors({{R"(\u001b[2J)", "F32", "[1]", ""}}));
  const std::pair<std::string, std::string> cases[] = {
      {"sum.tj", "sum.tj:1:7: no file holds 'x'"},
      {"sum.tj --in x=double.npy", "float64"},
      {"sum.tj --in x=turned.npy", "transposed"},
      {"sum.tj --in x=ids.npy", "read from 'ids' in ids.npy"},
      {"sum.tj --in x.npy --dim rows=5", "rows = 5"},
      {"sum.tj --in x=", "no file follows"},
      {"sum.tj --in model.gguf", "GGUF"},
      {"sum.tj --in escape", "\\x1b[2J"},
      {"sum.tj --random 1", "add --dim rows=N"},
      {"sum.tj --random 1 --dim rows", "as in tokens=64"},
      {"sum.tj --random 1 --dim rowz=1", "did you mean 'rows'?"},
      {"sum.tj --in x.npy --report gone/r.json", "its folder is missing"},
      {"sum.tj --in x.npy --report y", "give each its own file"},
      {"experts.tj --in idz=ids.npy", "did you mean 'ids'?"},
      {"experts.tj --in tokens --in ids.npy --in near", "did you mean 'expert.0.weight'?"},
      {"experts.tj --in tokens --random 1 --in model/b.safetensors", "lacks expert 1"},
      {"gone.tj", "gone.tj: cannot read it"},
      {"x.npy", "not a text file"},
  };
  for (const auto& [arguments, cause] : cases) {
    EXPECT_THAT(Tool("run --out y " + arguments), Exits(2, cause)) << arguments;
    EXPECT_FALSE(std::filesystem::exists(Path("y")));
  }
  EXPECT_THAT(Tool("run sum.tj --in x.npy --out y.npy"), Exits(2, "written as safetensors"));
  EXPECT_THAT(Tool("run sum.tj --random 1 --dim rows=4000000000000"), Exits(1, "out of memory"));
}

TEST_F(RunCommand, AFileThatGivesNothingIsAnError) {
  Write("input.npy", ReadFile(Path("x.npy")));
  Write("near", Safetensors({{"expert.0.weight", "F32", "[1, 2]", Floats({1, 2})}}));
  for (const std::string command : {"run", "bench", "explain"}) {
    for (const std::string file : {"input.npy", "model"}) {
      EXPECT_THAT(Tool(command + " sum.tj --random 1 --dim rows=2 --in " + file),
                  Exits(2, "--in " + file + ": it holds no input of sum.tj, such as 'x'"));
    }
  }
  EXPECT_THAT(Tool("run experts.tj --random 1 --in tokens --in near"),
              Exits(2, "did you mean 'expert.0.weight'?"));
  EXPECT_THAT(Tool("run sum.tj --in x.npy --in input.npy"),
              Exits(2, "--in input.npy: it holds no"));
}

// The tool maps the weights, and then waits for x at a pipe while the test changes them.
TEST_F(RunCommand, NamesAMappedFileThatChangesInUse) {
  Write("g.tj", "input x: f32[2, 3]\nweight w: f32[65536, 3]\noutput y = linear(x, w)");
  ASSERT_EQ(mkfifo(Path("pipe").c_str(), 0600), 0);
  const std::string weights = Npy("<f4", "(65536, 3)", std::string(65536 * 12, '\0'));
  const std::pair<size_t, const char*> cases[] = {{0, "w.npy: it shrank"},
                                                  {weights.size() - 4, "w.npy: it changed"},
                                                  {weights.size(), "w.npy: it changed"}};
  for (const auto& [size, cause] : cases) {
    for (const std::string target : {"cpu", "eigen"}) {
      std::filesystem::last_write_time(Write("w.npy", weights), {});
      const std::jthread writer([&, size = size] {
        std::ofstream pipe(Path("pipe"));
        std::ofstream(Path("w.npy")) << weights.substr(0, size);  // In place, as cp does.
        pipe << ReadFile(Path("x.npy"));
      });
      EXPECT_THAT(Tool("run g.tj --in w.npy --in x=pipe --out y --threads 2 --target " + target),
                  Exits(4, cause));
      EXPECT_FALSE(std::filesystem::exists(Path("y")));
    }
  }
}

TEST_F(RunCommand, ShowsATerminalWhatItWaitsForAndThenErasesThat) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  ASSERT_TRUE(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
  ASSERT_EQ(mkfifo(Path("slow.npy").c_str(), 0600), 0);
  std::string shown;
  std::jthread user([&] {
    const auto await = [&](const char* text) {
      for (char c; !shown.ends_with(text) && read(terminal, &c, 1) == 1;) shown += c;
    };
    await(" s\r");
    WriteFile(Path("slow.npy"), ReadFile(Path("x.npy")));
    await(" \r\r");
  });
  EXPECT_THAT(Tool(std::string("run sum.tj --in x=slow.npy 2>") + ptsname(terminal)),
              Prints("6, 15"));
  user.join();
  close(terminal);
  const std::string line = "getting the tensors, 1 s";
  EXPECT_THAT(shown, testing::StartsWith("\r" + line + "\r"));
  EXPECT_THAT(shown, testing::EndsWith(std::string(line.size(), ' ') + "\r\r"));
}

TEST_F(RunCommand, TakesTensorsWithNoElements) {
  EXPECT_THAT(Tool("run experts.tj --random 1 --dim tokens=0 --fallback never --out y"),
              Prints("f32[0, 1]"));
  EXPECT_THAT(Values("y", "y"), ElementsAre());
}

TEST_F(RunCommand, RandomDataFollowsTheSeedAndKeepsIdsInRange) {
  Write("g.tj", R"(input ids: i64[500]
                   weight table: bf16[7, 2]
                   output rows = gather(table, ids), ids, table)");
  const std::string run = "run g.tj --target eigen --out y --random ";
  ASSERT_EQ(Tool(run + "1").status, 0);
  const std::vector<double> ids = Values("y", "ids");
  const std::vector<double> table = Values("y", "table");
  EXPECT_THAT(std::set(ids.begin(), ids.end()), ElementsAre(0, 1, 2, 3, 4, 5, 6));

  Write("zeros.npy", Npy("<i8", "(500,)", std::string(4000, '\0')));
  ASSERT_EQ(Tool(run + "1 --in ids=zeros.npy").status, 0);
  EXPECT_THAT(Values("y", "ids"), Each(0));
  EXPECT_EQ(Values("y", "table"), table);
  ASSERT_EQ(Tool(run + "2").status, 0);
  EXPECT_THAT(Values("y", "ids"), Not(ids));
}

TEST_F(RunCommand, ALargeRandomTensorHasNoEqualRows) {
  Write("g.tj", "input x: f32[1500, 2001]\noutput sums = row_sum(x), power = row_mean(x * x)");
  ASSERT_EQ(Tool("run g.tj --target eigen --out y --random 1").status, 0);
  const std::vector<double> sums = Values("y", "sums");
  EXPECT_GT(std::set(sums.begin(), sums.end()).size(), 1495);
  EXPECT_THAT(Values("y", "power"), Each(testing::DoubleNear(1, 0.15)));
}

TEST(Compare, MeasuresTheDifferenceAndLetsNoOneSidedNanPass) {
  const auto compare = [](std::vector<float> actual, std::vector<float> reference) {
    const cli::Difference difference = cli::Compare({ir::DType::kF32, {2}, actual.data()},
                                                    {ir::DType::kF32, {2}, reference.data()});
    return std::vector{difference.max_abs, difference.relative};
  };
  EXPECT_THAT(compare({3, 5}, {3, 4}), ElementsAre(1, 0.2));
  EXPECT_THAT(compare({NAN, INFINITY}, {NAN, INFINITY}), Each(0));
  EXPECT_THAT(compare({NAN, 1}, {1, 1}), Each(INFINITY));
  EXPECT_THAT(compare({1, 1}, {1, NAN}), Each(INFINITY));
  EXPECT_THAT(compare({-INFINITY, 1}, {INFINITY, 1}), Each(INFINITY));
}

}  // namespace
}  // namespace tilejit::test
