#include <filesystem>

#include "tests/frontends/cli/tool_test.h"

namespace tilejit::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class CacheCommands : public ToolTest {
 protected:
  CacheCommands() { Write("neg.tj", "dynamic rows\ninput x: f32[rows, width]\noutput y = -x"); }

  std::vector<std::string> Names() const {
    std::vector<std::string> names;
    for (const auto& file : std::filesystem::directory_iterator(Path("cache"))) {
      names.push_back(file.path().filename());
    }
    return names;
  }

  const std::string frozen_ = "run neg.tj --random 1 --frozen --fallback never --dim width=8 ";
};

TEST_F(CacheCommands, WarmingAGraphOrItsListLeavesNothingToCompile) {
  EXPECT_THAT(Tool("warm neg.tj"), Exits(2, "add --dim width=N"));
  EXPECT_EQ(Json("warm neg.tj --dim width=8 --dim rows=100 --out list --json")["compiles"], "3");
  EXPECT_THAT(Tool(frozen_ + "--dim rows=7"), Prints("0 compiles and 1 cache hit"));
  EXPECT_THAT(Tool(frozen_ + "--dim rows=200"), Exits(3, "frozen"));
  EXPECT_THAT(Tool("warm list"), Prints("3 specializations ready, after 0 compiles and 3 cache"));
  EXPECT_THAT(Tool("warm list --dim rows=1"), Exits(2, "leave out --dim"));
  EXPECT_THAT(Tool(frozen_ + "--dim rows=1 --cache-dir none --cache-layers gone:cache"),
              AllOf(Prints("1 cache hit"), Exits(0, "layer is being skipped")));
  EXPECT_THAT(Tool("warm list --cache-dir list/below"), Exits(1, "could not be saved"));
  EXPECT_THAT(Tool("warm list --target a2a3 --fallback never"), Exits(3, "refuses"));
}

TEST_F(CacheCommands, RunRecordsAndTraces) {
  ASSERT_THAT(Tool("run neg.tj --random 1 --dim rows=5 --dim width=8 --no-cache --record list "
                   "--trace trace.json"),
              Prints("1 compile"));
  EXPECT_THAT(ReadFile(Path("trace.json")), HasSubstr(R"("name": "compile neg")"));
  EXPECT_THAT(Tool("warm list"), Prints("1 compile"));
  EXPECT_THAT(Tool(frozen_ + "--dim rows=9"), Prints("1 cache hit"));
}

TEST_F(CacheCommands, TunedCodeIsAnEntryOfItsOwn) {
  ASSERT_THAT(Tool("warm neg.tj --dim width=8 --dim rows=1 --tune"), Prints("1 compile"));
  EXPECT_THAT(Tool("cache ls"), Prints("output y, tuned\n"));
  EXPECT_THAT(Tool(frozen_ + "--dim rows=1 --tune"), Prints("1 cache hit"));
  EXPECT_THAT(Tool(frozen_ + "--dim rows=1"), Exits(3, "frozen"));
}

TEST_F(CacheCommands, ListVerifyDiffAndPrune) {
  EXPECT_THAT(Tool("cache ls"), Prints("0 entries"));
  EXPECT_THAT(Tool("cache prune"), Prints("0 entries"));
  EXPECT_THAT(Tool("cache prnue"), Exits(2, "did you mean 'prune'?"));
  EXPECT_THAT(Tool("cache prune --cache-size lots"), Exits(2, "is not a size"));
  ASSERT_THAT(Tool("warm neg.tj --dim width=8 --dim rows=16"), Prints("2 compiles"));
  const std::vector<std::string> names = Names();
  EXPECT_THAT(
      Tool("cache ls --cache-dir cache"),
      AllOf(Prints(names[0].substr(0, 12)), Prints("width: 8, output y"), Prints("2 entries")));
  const ToolResult diff = Tool("cache diff " + names[0].substr(0, 12) + " " + names[1]);
  EXPECT_THAT(diff, AllOf(Prints("dim rows: class 0\n"), Prints("dim rows: class 1\n")));
  EXPECT_EQ(std::ranges::count(diff.out, '\n'), 2);
  EXPECT_THAT(Tool("cache diff x y"), Exits(2, "0 entries"));
  EXPECT_THAT(Tool("cache verify"), Prints("2 entries sound"));

  Write("cache/" + names[0], "cut");
  Write("cache/" + names[1] + ".draft-abc", "half");
  Write("cache/notes.txt", "not ours");
  const ToolResult verified = Tool("cache verify");
  EXPECT_EQ(verified.status, 1);
  EXPECT_THAT(verified.out, HasSubstr(names[0] + " is damaged"));
  EXPECT_THAT(Tool("cache prune"), Prints("Removed 1 draft, 1 entry of no use and 0 past"));
  EXPECT_THAT(Tool("cache verify"), Prints("1 entry sound, 0 bad and 0 drafts"));
  EXPECT_THAT(Tool("cache prune --cache-size 0"), Prints("1 past the size"));
  EXPECT_THAT(Names(), ::testing::ElementsAre("notes.txt"));
}

}  // namespace
}  // namespace tilejit::test
