#include <filesystem>
#include <string>
#include <vector>

#include "tests/frontends/cli/tool_test.h"

namespace tilejit::test {
namespace {

// Five experts, of which number e multiplies by 10^e. Rank r has r tokens, for experts 0, 3 and 4.
class RanksToolTest : public ToolTest {
 protected:
  RanksToolTest() {
    Write("layer.tj", R"(
      dynamic tokens
      input x: f32[tokens, 1]
      input ids: i32[tokens, 3]
      input map: i32[ranks, local]
      weight w: f32[local, 1, 1] from "experts.{e}.w"
      rows, groups = dispatch(x, ids, experts=5, map=map)
      output y = combine(linear(rows, w, groups=groups), groups))");
    for (int rank = 0; rank < 3; ++rank) {
      std::string x, ids;
      for (int token = 0; token < rank; ++token) {
        x += Floats({token + 1.0f});
        ids += Bytes<int32_t>({0, 3, 4});
      }
      Write(absl::StrCat("tokens", rank),
            Safetensors({{"x", "F32", absl::StrCat("[", rank, ", 1]"), x},
                         {"ids", "I32", absl::StrCat("[", rank, ", 3]"), ids}}));
    }
    Write("w.npy", Npy("<f4", "(5, 1, 1)", Floats(kPowers)));
  }

  ToolResult OnThreeRanks(const std::string& arguments, const std::string& btl = "vader") const {
    return Tool("run layer.tj --in 'tokens{rank}' --threads 1 --fallback never " + arguments,
                "BTL=" + btl + R"( "$EXAMPLES/../tests/frontends/mpi/mpirun" -n 3)");
  }

  void ExpectTheSums() const {
    EXPECT_THAT(Values("y0", "y"), testing::IsEmpty());
    EXPECT_THAT(Values("y1", "y"), testing::ElementsAre(11001));
    EXPECT_THAT(Values("y2", "y"), testing::ElementsAre(11001, 22002));
  }

  const std::vector<float> kPowers = {1, 10, 100, 1000, 10000};
};

// As on three machines: each rank has its own cache, and only its own shards of the checkpoint.
TEST_F(RanksToolTest, RanksOverTcpShareNoFile) {
  const std::vector<int32_t> map = {4, 1, -1, 3, 2, 0};
  Write("map.npy", Npy("<i4", "(3, 2)", Bytes(map)));
  std::string index;
  for (int place = 0; place < map.size(); ++place) {
    if (map[place] < 0) continue;
    const std::string name = absl::StrCat("experts.", map[place], ".w");
    absl::StrAppend(&index, index.empty() ? "" : ", ", "\"", name, "\": \"", name, "\"");
    Write(absl::StrCat("model", place / 2, "/", name),
          Safetensors({{name, "F32", "[1, 1]", Floats({kPowers[map[place]]})}}));
  }
  for (int rank = 0; rank < 3; ++rank) {
    Write(absl::StrCat("model", rank, "/model.safetensors.index.json"),
          R"({"weight_map": {)" + index + "}}");
  }
  ASSERT_THAT(OnThreeRanks("--in 'model{rank}' --in map.npy --cache-dir 'cache{rank}' "
                           "--out 'y{rank}' --report 'report{rank}'",
                           "tcp"),
              Prints("as rank 2 of 3"));
  ExpectTheSums();
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_THAT(ReadFile(Path(absl::StrCat("report", rank))),
                testing::HasSubstr("\"compiles\": 1"));
    EXPECT_FALSE(std::filesystem::is_empty(Path(absl::StrCat("cache", rank))));
  }
}

TEST_F(RanksToolTest, DealsOutStackedExpertsIfThereIsNoMap) {
  ASSERT_THAT(OnThreeRanks("--in w.npy --target eigen --compare --out 'y{rank}'"),
              Prints("2 of the 5 experts"));
  ExpectTheSums();
  EXPECT_THAT(Tool("run layer.tj --in tokens2 --in w.npy --target eigen"), Prints("11001, 22002"));
}

TEST_F(RanksToolTest, OneRanksMissingFileStopsAll) {
  std::filesystem::remove(Path("tokens1"));
  EXPECT_THAT(OnThreeRanks("--in w.npy --target eigen --out 'y{rank}'"),
              Exits(2, "rank 1 failed: tokens1: cannot read it"));
  EXPECT_FALSE(std::filesystem::exists(Path("y0")));
}

TEST_F(RanksToolTest, RanksMayNotWriteOneFile) {
  EXPECT_THAT(OnThreeRanks("--in w.npy --out y"), Exits(2, "put {rank} in"));
  std::filesystem::create_symlink("y0", Path("y2"));
  for (const char* outputs : {"--out 'y{rank}'", "--out 'z{rank}1' --report 'z2{rank}'"}) {
    EXPECT_THAT(OnThreeRanks(absl::StrCat("--in w.npy ", outputs)), Exits(2, "the same file"));
  }
}

TEST_F(RanksToolTest, TheExamplesRunAsOneRank) {
  const std::string sizes = " --random 1 --dim tokens=3 --dim hidden=32 --target eigen";
  EXPECT_THAT(Tool(R"(run "$EXAMPLES/ranks/qwen3.tj" --dim inner=8)" + sizes), Prints("[1, 128]"));
  EXPECT_THAT(Tool(R"(run "$EXAMPLES/ranks/tensor_parallel.tj" --dim part=8)" + sizes),
              Prints("bf16[3, 32]"));
}

TEST_F(RanksToolTest, CompilesAShardedGraphAtGivenSizes) {
  const std::string compile = "compile layer.tj --emit tile --dim ranks=3 --dim local=2";
  EXPECT_THAT(Tool(compile + " --dim tokens=7"), Prints("ranks.capacity"));
  EXPECT_THAT(Tool(compile + " --dim tokens=300000000"), Exits(2, "too many tokens"));
}

TEST_F(RanksToolTest, SizesThatDoNotFitTheRanksAreNamed) {
  const std::string sized = " layer.tj --random 1 --dim tokens=7 ";
  EXPECT_THAT(Tool("run" + sized + "--dim ranks=3"), Exits(2, "mpirun -n 3"));
  EXPECT_THAT(Tool("run" + sized + "--dim local=2"), Exits(2, "at least 5"));
  for (const char* ranks : {"1", "3"}) {
    EXPECT_THAT(Tool("explain" + sized + "--dim ranks=" + ranks).err,
                testing::HasSubstr("follows one device"));
  }
}

}  // namespace
}  // namespace tilejit::test
