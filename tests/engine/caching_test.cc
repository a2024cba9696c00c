// What is compiled, and when: specializations, the memory cache and the disk cache.

#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "engine/build_id.h"
#include "ir/support/status.h"
#include "tests/engine/fake_backend.h"

namespace tilejit::engine {
namespace {

using absl::StatusCode;
using test::FailsWith;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class CachingTest : public EngineTest {
 protected:
  // Whether a new engine finds the code on disk.
  bool Hits(absl::string_view text = kTwice, int64_t tokens = 3) {
    const auto function = Make(text);
    EXPECT_OK(CallTwice(*function, tokens));
    const Counters counters = function->counters();
    EXPECT_EQ(counters.compiles + counters.cache_hits, 1);
    return counters.cache_hits == 1;
  }
};

TEST_F(CachingTest, LooksInMemoryThenOnDiskThenCompiles) {
  const auto engine = Engine::Create(options_, fake_.Make());
  const auto first = MakeFunction(engine, kTwice), twin = MakeFunction(engine, kTwice);
  EXPECT_EQ(fake_.compiles, 0);
  for (Function* function : {first.get(), first.get(), twin.get()}) {
    ASSERT_OK(CallTwice(*function, 3));
  }
  EXPECT_EQ(first->counters().compiles, 1);
  EXPECT_EQ(first->counters().cache_hits + twin->counters().cache_hits, 0);
  EXPECT_TRUE(Hits());
  EXPECT_EQ(fake_.compiles, 1);
  EXPECT_THAT(log_, IsEmpty());
}

TEST_F(CachingTest, TheKeyCoversAllThatShapesTheCode) {
  EXPECT_FALSE(Hits());
  EXPECT_THAT(test::ReadFile(cache_.Files()[0]), HasSubstr(kBuildId));
  EXPECT_FALSE(Hits(kTwice, 4));
  EXPECT_FALSE(Hits("input x: f32[tokens, width]\noutput y = x * 2.0"));
  EXPECT_FALSE(Hits("input x: f32[tokens, width]\noutput y = x * 2.000000001"));
  EXPECT_FALSE(Hits(absl::StrCat("dynamic tokens\n", kTwice)));
  EXPECT_FALSE(Hits(absl::StrCat("dynamic tokens\n", kTwice), 17));
  fake_.fingerprint = "another processor or toolchain";
  EXPECT_FALSE(Hits());
  options_.batch_invariant = true;
  EXPECT_FALSE(Hits());
  options_.target = Target::kA5Sim;
  EXPECT_FALSE(Hits());

  const Tensor dense = F32(nullptr, {3, 4}), padded = F32(nullptr, {3, 4}, {8, 1});
  Tensor sliced = dense;
  sliced.sliced = true;
  const auto function = Make();
  ASSERT_OK(function->Prepare({padded}, {dense}));
  ASSERT_OK(function->Prepare({dense}, {padded}));
  ASSERT_OK(function->Prepare({sliced}, {dense}));
  EXPECT_EQ(function->counters().compiles, 3);
}

TEST_F(CachingTest, TheKeyLeavesOutWhatDoesNot) {
  EXPECT_FALSE(Hits());
  options_.threads = 2;
  EXPECT_TRUE(Hits("# A comment.\ninput x : f32[tokens,width]\nsum = x+x\noutput y = sum"));
  EXPECT_FALSE(Hits(absl::StrCat("dynamic tokens\n", kTwice), 2));
  EXPECT_TRUE(Hits(absl::StrCat("dynamic tokens\n", kTwice), 16));
}

TEST_F(CachingTest, ADamagedEntryIsBuiltAgain) {
  EXPECT_FALSE(Hits());
  const std::string path = cache_.Files()[0], whole = test::ReadFile(path);
  std::string flipped = whole;
  flipped[flipped.size() - 20] ^= 1;
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() / 2), flipped}) {
    test::WriteFile(path, damaged);
    EXPECT_FALSE(Hits());
    EXPECT_TRUE(Hits());
  }
}

TEST_F(CachingTest, CodeThatWillNotLoadIsNeitherUsedNorKept) {
  fake_.on_load = [] { return Bug("no"); };
  EXPECT_THAT(CallTwice(*Make(), 3), FailsWith(StatusCode::kInternal, "no"));
  EXPECT_THAT(cache_.Files(), IsEmpty());
  fake_.on_load = nullptr;
  EXPECT_FALSE(Hits());
  fake_.on_load = [loads = 0]() mutable { return loads++ == 0 ? Bug("no") : absl::OkStatus(); };
  EXPECT_FALSE(Hits());
}

TEST_F(CachingTest, AFolderThatCannotBeWrittenCostsOneWarning) {
  test::WriteFile(cache_ / "file", "");
  options_.cache_dir = cache_ / "file/cache";
  const auto function = Make();
  for (int tokens : {1, 2, 3}) EXPECT_OK(CallTwice(*function, tokens));
  EXPECT_THAT(log_, ElementsAre(HasSubstr("cannot create " + options_.cache_dir)));
}

TEST_F(CachingTest, WithoutTheDiskCacheNoFileIsReadOrWritten) {
  EXPECT_FALSE(Hits());
  options_.disk_cache = false;
  EXPECT_FALSE(Hits());
  EXPECT_FALSE(Hits(kTwice, 4));
  EXPECT_THAT(cache_.Files(), SizeIs(1));
  EXPECT_THAT(log_, IsEmpty());
}

TEST_F(CachingTest, ManyThreadsCauseOneCompile) {
  constexpr int kThreads = 8;
  options_.disk_cache = false;
  options_.threads = 2;
  std::latch calling(kThreads);
  fake_.on_compile = [&](const ir::PrimitiveGraph&) {
    calling.wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // For the others to get here.
    return absl::OkStatus();
  };
  const auto engine = Engine::Create(options_, fake_.Make());
  const std::unique_ptr<Function> functions[] = {MakeFunction(engine, kTwice),
                                                 MakeFunction(engine, kTwice)};
  std::vector<std::jthread> threads;
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      calling.count_down();
      for (int call = 0; call < 50; ++call) EXPECT_OK(CallTwice(*functions[i % 2], 64));
    });
  }
  threads.clear();
  EXPECT_EQ(fake_.compiles, 1);
  EXPECT_EQ(functions[0]->counters().calls, 200);
}

TEST_F(CachingTest, EightProcessesThatRaceLeaveOneEntry) {
  options_.cache_dir = cache_ / "not/yet/made";
  int gate[2];
  ASSERT_EQ(pipe(gate), 0);
  for (int i = 0; i < 8; ++i) {
    if (fork() != 0) continue;
    close(gate[1]);
    const auto function = Make();
    char none;
    _exit(read(gate[0], &none, 1) != 0 || !CallTwice(*function, 3).ok() || !log_.empty());
  }
  close(gate[0]);
  close(gate[1]);
  for (int i = 0; i < 8; ++i) {
    int status = -1;
    wait(&status);
    EXPECT_EQ(status, 0);
  }
  EXPECT_THAT(cache_.Files(), SizeIs(1));
  EXPECT_TRUE(Hits());
}

TEST_F(CachingTest, ADynamicDimensionCompilesOnceForEachSizeClass) {
  const auto function = Make(absl::StrCat("dynamic tokens\n", kTwice));
  for (int tokens = 0; tokens <= 1100; ++tokens) ASSERT_OK(CallTwice(*function, tokens, 1));
  EXPECT_EQ(fake_.compiles, 5);
}

TEST_F(CachingTest, ADimensionThatKeepsChangingBecomesDynamic) {
  std::vector<std::string> shapes;
  fake_.on_compile = [&](const ir::PrimitiveGraph& graph) {
    shapes.push_back(ir::ToString(graph.inputs[0].shape, graph.SymbolNames()));
    return absl::OkStatus();
  };
  const auto function = Make();
  for (int pass = 0; pass < 2; ++pass) {
    for (int tokens = 1; tokens <= 512; ++tokens) ASSERT_OK(CallTwice(*function, tokens));
  }
  EXPECT_THAT(shapes, ElementsAre("[1, 4]", "[2, 4]", "[3, 4]", "[tokens, 4]", "[tokens, 4]",
                                  "[tokens, 4]"));
}

TEST_F(CachingTest, ATargetThatNeedsStaticSizesKeepsGettingThem) {
  fake_.on_compile = [](const ir::PrimitiveGraph& graph) {
    return graph.symbols.empty() ? absl::OkStatus() : Refused("static only");
  };
  const auto function = Make();
  for (int tokens = 1; tokens <= 6; ++tokens) EXPECT_OK(CallTwice(*function, tokens));
  EXPECT_EQ(function->counters().compiles, 6);
}

TEST_F(CachingTest, ADynamicGraphThatNeedsTheValueIsCompiledStatic) {
  const auto function = Make(
      "dynamic tokens\ninput x: f32[tokens, 3]\n"
      "output y = reshape(reshape(x + x, [-1, 2]), [tokens, 3])");
  EXPECT_OK(CallTwice(*function, 4, 3));
  EXPECT_OK(CallTwice(*function, 6, 3));
  EXPECT_EQ(fake_.compiles, 2);
  EXPECT_THAT(log_, ElementsAre(HasSubstr("needs the value of a dimension")));
  EXPECT_THAT(CallTwice(*function, 5, 3), FailsWith(StatusCode::kInvalidArgument, "[5, 3]"));
}

TEST_F(CachingTest, AGuardThatFailsGivesTheErrorForTheActualSizes) {
  const auto function =
      Make("dynamic tokens\ninput x: f32[tokens, 4]\noutput y = slice(x, stop=5, axis=0)");
  EXPECT_OK(function->InferOutputs({F32(nullptr, {5, 4})}));
  EXPECT_THAT(function->InferOutputs({F32(nullptr, {3, 4})}),
              FailsWith(StatusCode::kInvalidArgument, "[3, 4]"));
}

TEST_F(CachingTest, EmitsForTheGivenDimensions) {
  const auto function = Make(absl::StrCat("dynamic tokens\n", kTwice));
  Dims dims(function->graph());
  EXPECT_THAT(function->Emit(dims, "tile"), FailsWith(StatusCode::kInvalidArgument, "'width'"));
  ASSERT_OK(dims.Set("width", 7));
  ASSERT_OK_AND_ASSIGN(const auto tile, function->Emit(dims, "tile"));
  EXPECT_EQ(tile.at(0).text, "[tokens, 7]");
  ASSERT_OK_AND_ASSIGN(const auto graph, function->Emit(dims, "graph"));
  EXPECT_THAT(graph.at(0).text, HasSubstr("f32[tokens, 7]"));
  EXPECT_EQ(fake_.compiles, 0);
}

}  // namespace
}  // namespace tilejit::engine
