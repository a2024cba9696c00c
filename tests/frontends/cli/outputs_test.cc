// No output of any command may cost the user a file.

#include <unistd.h>

#include <filesystem>
#include <map>
#include <string>

#include "tests/frontends/cli/tool_test.h"

namespace tilejit::test {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class Outputs : public ToolTest {
 protected:
  Outputs() {
    Write("g.tj", "input x: f32[2]\noutput y = -x");
    Write("in", Safetensors({{"x", "F32", "[2]", Floats({1, 2})}}));
    Write("model/config.json", R"({"model_type": "mixtral"})");
    Write("model/a.safetensors", ReadFile(Path("in")));
    Write("model/b.safetensors", Safetensors({{"other", "U8", "[1]", "?"}}));
  }

  std::map<std::string, std::string> Files() const {
    std::map<std::string, std::string> files;
    for (const auto& file : std::filesystem::recursive_directory_iterator(Path(""))) {
      if (file.is_regular_file()) files[file.path()] = ReadFile(file.path());
    }
    files.erase(Path("stdout"));
    files.erase(Path("stderr"));
    return files;
  }

  void ExpectRefusal(const std::string& arguments, const std::string& cause) const {
    const auto before = Files();
    EXPECT_THAT(Tool(arguments), Exits(2, cause)) << arguments;
    EXPECT_TRUE(Files() == before) << arguments;
  }

  // Each command that writes a file, up to the file's name, and something that it writes.
  const std::map<std::string, std::string> kWriters = {
      {"run g.tj --in in --out ", R"({"y":{"dtype":"F32")"},
      {"run g.tj --in in --report ", "\"launches\""},
      {"run g.tj --in in --trace ", "traceEvents"},
      {"run g.tj --in in --record ", "warm-up list"},
      {"warm g.tj --out ", "warm-up list"},
      {"explain g.tj --target a2a3 --in in --out ", "<html"},
      {"graph model --out ", "output y"},
  };
};

TEST_F(Outputs, ADashIsStandardOutputAndNothingElseIsPrinted) {
  for (const auto& [command, mark] : kWriters) {
    const ToolResult result = Tool(command + "-");
    EXPECT_THAT(result, Prints(mark)) << command;
    EXPECT_THAT(result.out, Not(testing::ContainsRegex("Ran on|ready, after|Wrote -"))) << command;
  }
  EXPECT_THAT(Tool("compile g.tj --emit graph --out -"), Prints("input x"));
  EXPECT_FALSE(std::filesystem::exists(Path("-")));
}

TEST_F(Outputs, AnOpenDescriptorIsWrittenWhereItStands) {
  std::filesystem::create_symlink("/dev/fd/7", Path("link"));
  for (const auto& [command, mark] : kWriters) {
    for (const char* output : {"/dev/stdout >>log", "/dev/stderr 2>>log", "/proc/self/fd/7 7>>log",
                               "link 7>>log", "./log >>log", "log 2>>log"}) {
      Write("log", "old\n");
      EXPECT_EQ(Tool(command + output).status, 0) << command << output;
      EXPECT_THAT(ReadFile(Path("log")), AllOf(StartsWith("old\n"), HasSubstr(mark)))
          << command << output;
    }
  }
  // The shell shares the offset of a descriptor that does not append.
  Tool("--version; { echo a; \"$TOOL\" graph model --out /dev/stdout; echo z; } >log");
  EXPECT_THAT(ReadFile(Path("log")), AllOf(StartsWith("a\n# The"), EndsWith(")\nz\n")));
  ExpectRefusal("run g.tj --in in --report /dev/stdin <log", "not open for writing");
  ExpectRefusal("run g.tj --in in --report /dev/fd/3 3>&-", "not open for writing");
}

TEST_F(Outputs, MayNotBeAnInputUnderAnyName) {
  std::filesystem::create_symlink("g.tj", Path("soft"));
  std::filesystem::create_hard_link(Path("g.tj"), Path("hard"));
  for (const auto& [command, mark] : kWriters) {
    if (command.starts_with("graph")) continue;
    for (const char* name : {"g.tj", "model/../g.tj", "soft", "hard", "- >>g.tj"}) {
      ExpectRefusal(command + name, "would overwrite the input g.tj");
    }
  }
  for (const std::string input : {"in", "x=in", "x=/dev/stdin <in"}) {
    ExpectRefusal("run g.tj --out ./in --in " + input, "would overwrite the input");
  }
  Write("graph.tj", "# Mine.\n" + ReadFile(Path("g.tj")));
  ExpectRefusal("compile graph.tj --emit graph --out .", "would overwrite the input");
}

TEST_F(Outputs, MayNotBeAnyFileOfAnInputCheckpoint) {
  for (const std::string file : {"a.safetensors", "b.safetensors", "config.json"}) {
    for (const char* command :
         {"run g.tj --in model --out", "graph model --out", "graph model/config.json --out"}) {
      ExpectRefusal(absl::StrCat(command, " model/", file), "would overwrite the input");
    }
  }
  const std::string index = "model/model.safetensors.index.json";
  Write("blobs/1", "another layer");
  std::filesystem::create_symlink("../blobs/1", Path("model/part"));
  Write(index, R"({"weight_map": {"x": "a.safetensors", "other": "part"}})");
  for (const std::string& file : {index, std::string("blobs/1")}) {
    ExpectRefusal("run g.tj --in model --report " + file, "would overwrite the input");
    ExpectRefusal("run g.tj --in " + index + " --report " + file, "would overwrite the input");
  }
  ExpectRefusal("run g.tj --in model --out model/model.safetensors", "would overwrite the input");

  Write("m-00001-of-00002.gguf", Gguf({{"x", 0, {2}, Floats({1, 2})}}));
  Write("m-00002-of-00002.gguf", Gguf({}));
  ExpectRefusal("run g.tj --in m-00001-of-00002.gguf --out m-00002-of-00002.gguf", "the input");
}

TEST_F(Outputs, EarlierResultsInAnInputFolderAreReplaced) {
  for (int run = 0; run < 2; ++run) {
    EXPECT_THAT(Tool("run g.tj --in model --out model/y.safetensors --report model/report.json"),
                Prints("-1, -2"));
  }
}

TEST_F(Outputs, MayNotBeEachOther) {
  std::filesystem::create_symlink("new", Path("dangling"));
  Write("old", "old");
  std::filesystem::create_hard_link(Path("old"), Path("hard"));
  for (const char* outputs : {"--trace new --record ./new", "--out dangling --trace new",
                              "--report old --record hard", "--trace - --report /dev/stdout"}) {
    ExpectRefusal(absl::StrCat("run g.tj --in in ", outputs), "give each its own file");
  }
  ExpectRefusal("warm g.tj --out - --json", "give each its own file");
  ExpectRefusal("explain g.tj --out - --json", "give each its own file");
  EXPECT_THAT(Tool("run g.tj --in in --out /dev/null --trace /dev/null"), Prints("Ran on"));
}

TEST_F(Outputs, MayNotBeAnEntryOfTheCache) {
  ASSERT_THAT(Tool("run g.tj --in in"), Prints("1 compile"));
  const std::string entry = std::filesystem::directory_iterator(Path("cache"))->path();
  std::filesystem::create_symlink(entry, Path("link"));
  ExpectRefusal("run g.tj --in in --out link", "an entry of the cache");
  ExpectRefusal("warm g.tj --cache-dir own --cache-layers cache --out link", "of the cache");
}

TEST_F(Outputs, AWriteProtectedFileIsKept) {
  std::filesystem::permissions(Write("kept", "old"), std::filesystem::perms::owner_read);
  const char* launcher = geteuid() == 0 ? "setpriv --bounding-set -dac_override" : "";
  EXPECT_THAT(Tool("graph model --out kept", launcher), Exits(2, "Permission denied"));
  EXPECT_EQ(ReadFile(Path("kept")), "old");
}

}  // namespace
}  // namespace tilejit::test
