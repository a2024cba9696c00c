// A server's life: misses, the bound on loaded code, warm-up lists, forks and phases.

#include <sys/wait.h>
#include <unistd.h>

#include <barrier>
#include <latch>
#include <thread>

#include "absl/strings/str_replace.h"

#include "engine/compile/variant_cache.h"
#include "frontends/warm/parse_list.h"
#include "ir/support/status.h"
#include "tests/engine/allocation_watch.h"
#include "tests/engine/fake_backend.h"

namespace tilejit::engine {
namespace {

using absl::StatusCode;
using test::FailsWith;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr char kDynamicTwice[] = "dynamic tokens\ninput x: f32[tokens, width]\noutput y = x + x";
// Its code depends on the number of tokens, which must be even.
constexpr char kNeedsTheSize[] =
    "dynamic tokens\ninput x: f32[tokens, 3]\n"
    "output y = reshape(reshape(x + x, [-1, 2]), [tokens, 3])";

class ServingTest : public EngineTest {
 protected:
  Engine NewEngine() { return *Engine::Create(options_, fake_.Make()); }

  static void AwaitBackground(const Engine& engine) {
    while (engine.counters().background_compiles > 0) std::this_thread::yield();
  }

  // Makes the next compile wait for `resume_`.
  void StallCompile() {
    fake_.on_compile = [this](const ir::PrimitiveGraph&) {
      if (!stalled_.try_wait()) stalled_.count_down();
      resume_.wait();
      return absl::OkStatus();
    };
  }

  absl::Status WarmUp(const Engine& engine, absl::string_view text) {
    TJ_ASSIGN_OR_RETURN(const WarmList list, warm::ParseList(text, "list"));
    return engine.Warm(list, report_);
  }

  std::latch stalled_{1}, resume_{1};
  WarmReport report_;
};

TEST_F(ServingTest, FrozenUsesWhatIsInMemoryOrOnDiskAndCompilesNothing) {
  ASSERT_OK(CallTwice(*Make(kDynamicTwice), 3));
  options_.on_miss = OnMiss::kFrozen;
  const auto function = Make(kDynamicTwice);
  EXPECT_OK(CallTwice(*function, 5));
  EXPECT_THAT(CallTwice(*function, 100), FailsWith(StatusCode::kUnimplemented, "frozen"));
  EXPECT_THAT(CallTwice(*function, 999), FailsWith(StatusCode::kUnimplemented, "frozen"));
  EXPECT_EQ(fake_.compiles, 1);
  EXPECT_EQ(function->counters().misses, 2);
  EXPECT_EQ(function->counters().failures, 2);

  ASSERT_OK(function->Prepare({F32(nullptr, {100, 4})}, {}));
  ASSERT_OK(Make(kDynamicTwice)->Prepare({F32(nullptr, {999, 4})}, {}));
  EXPECT_OK(CallTwice(*function, 100));
  EXPECT_OK(CallTwice(*function, 999));
}

TEST_F(ServingTest, FrozenFallsBackVisiblyUntilItIsThawed) {
  options_.allow_fallback = true;
  const Engine engine = NewEngine();
  const auto function = MakeFunction(engine, kTwice);
  engine.SetOnMiss(OnMiss::kFrozen);
  for (int call = 0; call < 2; ++call) ASSERT_OK(CallTwice(*function, 3));
  EXPECT_THAT(function->counters().fallbacks_by_cause, ElementsAre(0, 0, 2));
  EXPECT_EQ(fake_.compiles, 0);
  engine.SetOnMiss(OnMiss::kWarn);
  for (int tokens : {3, 4, 4}) ASSERT_OK(CallTwice(*function, tokens));
  EXPECT_EQ(function->counters().fallbacks, 2);
  EXPECT_THAT(log_,
              ElementsAre(HasSubstr("frozen"), HasSubstr("test at tokens=4 width=4 was called")));
}

TEST_F(ServingTest, TheFallbackServesWhileTheBackgroundCompiles) {
  options_.allow_fallback = true;
  options_.on_miss = OnMiss::kBackground;
  StallCompile();
  const Engine engine = NewEngine();
  const auto function = MakeFunction(engine, kTwice);
  EXPECT_OK(CallTwice(*function, 3));
  stalled_.wait();
  EXPECT_OK(CallTwice(*function, 3));
  // Nobody waits for this one by the time that its turn comes.
  EXPECT_OK(CallTwice(*MakeFunction(engine, kTwice), 4));
  EXPECT_EQ(engine.counters().background_compiles, 2);
  resume_.count_down();
  AwaitBackground(engine);
  EXPECT_OK(CallTwice(*function, 3));
  EXPECT_EQ(function->counters().target, Target::kCpu);
  EXPECT_THAT(function->counters().fallbacks_by_cause, ElementsAre(0, 2, 0));
  EXPECT_EQ(fake_.compiles, 1);
}

TEST_F(ServingTest, AFailureInTheBackgroundIsNotHidden) {
  options_.on_miss = OnMiss::kBackground;
  fake_.on_compile = [](const ir::PrimitiveGraph&) { return Bug("oops"); };
  const Engine engine = NewEngine();
  const auto function = MakeFunction(engine, kTwice);
  EXPECT_THAT(CallTwice(*function, 3), FailsWith(StatusCode::kUnimplemented, "being compiled"));
  AwaitBackground(engine);
  EXPECT_THAT(CallTwice(*function, 3), FailsWith(StatusCode::kInternal, "oops"));
  EXPECT_THAT(log_, ElementsAre(HasSubstr("oops")));
  EXPECT_EQ(fake_.compiles, 1);
}

TEST_F(ServingTest, AChildForkedDuringACompileCanCompileToo) {
  options_.allow_fallback = true;
  options_.on_miss = OnMiss::kBackground;
  StallCompile();
  const Engine engine = NewEngine();
  const auto function = MakeFunction(engine, kTwice);
  for (int tokens : {3, 4}) ASSERT_OK(CallTwice(*function, tokens));
  stalled_.wait();
  const std::jthread later([this] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));  // For the fork to begin.
    resume_.count_down();
  });
  if (fork() == 0) {
    alarm(20);
    bool right = function->Prepare({F32(nullptr, {3, 4})}, {}).ok() && CallTwice(*function, 4).ok();
    AwaitBackground(engine);
    right = right && CallTwice(*function, 4).ok() && function->counters().target == Target::kCpu;
    _exit(!right);
  }
  int status = -1;
  wait(&status);
  EXPECT_EQ(status, 0);
}

TEST_F(ServingTest, TheLogIsNeverCalledUnderALock) {
  int messages = 0;
  options_.log = [&](LogLevel, absl::string_view) { messages += ForkDelay::IsHeld() ? 100 : 1; };
  options_.cache_max_bytes = options_.max_loaded = 1;
  const auto function = Make();
  for (int tokens : {1, 2}) ASSERT_OK(CallTwice(*function, tokens));
  EXPECT_EQ(messages, 4);  // Two misses, the cache's failure and the unloading.
}

TEST_F(ServingTest, TheLeastRecentlyUsedCodeIsFreedAndComesBackFromDisk) {
  options_.max_loaded = 3;
  const Engine engine = NewEngine();
  const auto hot = MakeFunction(engine, kTwice), storm = MakeFunction(engine, kNeedsTheSize);
  for (int tokens = 2; tokens <= 40; tokens += 2) {
    ASSERT_OK(CallTwice(*hot, 1));
    ASSERT_OK(CallTwice(*storm, tokens, 3));
    ASSERT_LE(fake_.loaded, 3);
  }
  EXPECT_EQ(hot->counters().compiles + hot->counters().cache_hits, 1);
  EXPECT_EQ(engine.counters().loaded, 3);
  EXPECT_EQ(engine.counters().unloads, 18);
  ASSERT_OK(CallTwice(*storm, 2, 3));
  EXPECT_EQ(storm->counters().cache_hits, 1);
  EXPECT_THAT(log_, Contains(HasSubstr("raise max_loaded")).Times(1));
}

TEST_F(ServingTest, ARepeatedCallNoticesThatOtherCodeHasTakenThePlaceOfItsOwn) {
  options_.max_loaded = 1;
  const Engine engine = NewEngine();
  const auto function = MakeFunction(engine, kTwice), other = MakeFunction(engine, kTwice);
  ASSERT_OK(CallTwice(*function, 3));
  ASSERT_OK(CallTwice(*other, 2));
  ASSERT_OK(function->Prepare({F32(nullptr, {3, 4}, {8, 1})}, {}));
  ASSERT_OK(CallTwice(*function, 3));
  EXPECT_EQ(function->counters().cache_hits, 1);
}

TEST_F(ServingTest, CodeIsNotFreedUnderACall) {
  options_.max_loaded = 1;
  const Engine engine = NewEngine();
  auto running = MakeFunction(engine, kTwice), other = MakeFunction(engine, kTwice);
  bool nested = false;
  fake_.on_launch = [&](const LaunchRequest&) {
    if (std::exchange(nested, true)) return absl::OkStatus();
    for (int tokens : {2, 3}) TJ_RETURN_IF_ERROR(CallTwice(*other, tokens));
    EXPECT_EQ(fake_.loaded, 2);
    return absl::OkStatus();
  };
  ASSERT_OK(CallTwice(*running, 1));
  ASSERT_OK(CallTwice(*other, 2));
  EXPECT_EQ(fake_.loaded, 1);
  other.reset();
  EXPECT_EQ(fake_.loaded, 0);
}

TEST_F(ServingTest, AStormOfMissesPushesOutNoCode) {
  options_ = {.threads = 1, .disk_cache = false, .on_miss = OnMiss::kFrozen, .max_loaded = 1};
  const auto function = Make(kNeedsTheSize);
  ASSERT_OK(function->Prepare({F32(nullptr, {2, 3})}, {}));
  for (int i = 2; i < 2 * VariantCache::kMaxWithoutCode; ++i)
    ASSERT_OK(CallTwice(*function, 2 * i, 3));
  ASSERT_OK(CallTwice(*function, 2, 3));
  EXPECT_EQ(function->counters().target, Target::kCpu);
  // That it misses afresh shows that the first miss has been forgotten.
  const int64_t misses = function->counters().misses;
  ASSERT_OK(CallTwice(*function, 4, 3));
  EXPECT_EQ(function->counters().misses, misses + 1);
}

TEST_F(ServingTest, PreparingUpToASizeCoversEverySmallerOne) {
  options_.on_miss = OnMiss::kFrozen;
  const auto function = Make(kDynamicTwice);
  ASSERT_OK_AND_ASSIGN(const int64_t bytes, function->PrepareUpTo({F32(nullptr, {300, 4})}, {}));
  std::vector<std::byte> workspace(bytes);
  for (int tokens = 0; tokens <= 300; ++tokens) {
    ASSERT_OK(CallTwice(*function, tokens, 4, {.workspace = absl::MakeSpan(workspace)}));
  }
  EXPECT_EQ(fake_.compiles, 4);

  ASSERT_OK(function->PrepareUpTo({F32(nullptr, {300, 4}, {9, 1})}, {}));
  const int compiles = fake_.compiles;
  for (int tokens = 0; tokens <= 300; ++tokens) {
    ASSERT_OK(function->Prepare({F32(nullptr, {tokens, 4}, {9, 1})}, {}));
  }
  EXPECT_EQ(fake_.compiles, compiles);
}

TEST_F(ServingTest, ARecordedListMakesAFrozenEngineServeTheSameCallsInAnyOrder) {
  // The text of this graph gives its dimensions in another order.
  constexpr char kReordered[] = "input x: f32[rows, width]\ndynamic width\noutput y = x + x";
  const Tensor padded = F32(nullptr, {3, 4}, {8, 1}), dense = F32(nullptr, {3, 4});
  Tensor sliced = dense;
  sliced.sliced = true;
  options_.disk_cache = false;
  options_.record = true;
  const Engine first = NewEngine();
  for (const char* text : {kTwice, kReordered}) {
    const auto function = MakeFunction(first, text);
    for (int tokens = 1; tokens <= 200; ++tokens) ASSERT_OK(CallTwice(*function, tokens));
    ASSERT_OK(function->Prepare({sliced}, {padded}));
  }
  ASSERT_OK_AND_ASSIGN(const std::string list, first.Recorded());
  const int compiles = fake_.compiles.exchange(0);

  options_.on_miss = OnMiss::kFrozen;
  options_.max_loaded = 100;
  const Engine second = NewEngine();
  const auto present = MakeFunction(second, kTwice);
  ASSERT_OK(WarmUp(second, list));
  EXPECT_EQ(report_.compiles, compiles);
  EXPECT_EQ(report_.specializations, compiles);
  const auto future = MakeFunction(second, kReordered);
  for (Function* function : {present.get(), future.get()}) {
    for (int tokens = 200; tokens >= 1; --tokens) ASSERT_OK(CallTwice(*function, tokens));
    ASSERT_OK(function->Prepare({sliced}, {padded}));
  }
  EXPECT_EQ(fake_.compiles, compiles);
  EXPECT_EQ(*second.Recorded(), list);
}

TEST_F(ServingTest, AListCoversATransposedInputWithOrWithoutItsUnitAxis) {
  const Tensor transposed = F32(nullptr, {3, 4}, {1, 3}), dense = F32(nullptr, {3, 4});
  options_.disk_cache = false;
  options_.record = true;
  const Engine first = NewEngine();
  ASSERT_OK(MakeFunction(first, kTwice)->Prepare({transposed}, {dense}));
  ASSERT_OK_AND_ASSIGN(const std::string list, first.Recorded());
  ASSERT_THAT(list, testing::HasSubstr(" in.x:strided=0,1 in.x:unit=0"));
  for (const std::string& text : {list, absl::StrReplaceAll(list, {{" in.x:unit=0", ""}})}) {
    const Engine engine = NewEngine();
    ASSERT_OK(WarmUp(engine, text));
    fake_.compiles = 0;
    float x[12] = {}, y[12];
    ASSERT_OK(MakeFunction(engine, kTwice)->Run({F32(x, {3, 4}, {1, 3})}, {F32(y, {3, 4})}));
    EXPECT_EQ(fake_.compiles, 0) << text;
  }
}

TEST_F(ServingTest, AListOfTheFirstReleaseCoversATransposedOutput) {
  constexpr char kGraph[] = "input x: f32[2, 3]\noutput y = x + x\n";
  options_.on_miss = OnMiss::kFrozen;
  const Engine warmed = NewEngine();
  ASSERT_OK(WarmUp(warmed, absl::StrCat("tilejit warm-up list 1\ngraph\n", kGraph,
                                        "end\ncall out.y:strided=0,1\n")));
  // The second engine finds the code on disk.
  for (const auto& function : {MakeFunction(warmed, kGraph), Make(kGraph)}) {
    float x[] = {1, 2, 3, 4, 5, 6}, y[6] = {};
    ASSERT_OK(function->Run({F32(x, {2, 3})}, {F32(y, {2, 3}, {1, 2})}));
    EXPECT_EQ(function->counters().misses, 0);
  }
}

TEST_F(ServingTest, CodeForAnyStridesRunsATransposedInputOnlyIfItWasPrepared) {
  options_.disk_cache = false;
  float x[16] = {1, 2, 3, 4, 5, 6}, y[6];
  const Tensor stepped = F32(x, {2, 3}, {8, 2}), dense = F32(y, {2, 3});
  for (const bool prepares : {true, false}) {
    const auto function = Make();
    ASSERT_OK(prepares ? function->Prepare({stepped}, {dense}).status()
                       : function->Run({stepped}, {dense}));
    ASSERT_OK(function->Run({F32(x, {2, 3}, {1, 2})}, {dense}));
    EXPECT_EQ(function->counters().compiles, prepares ? 1 : 2);
  }
}

TEST_F(ServingTest, ATransposedCallLeavesCodeForAnyStridesOnceItsOwnIsPrepared) {
  options_.disk_cache = false;
  float x[16] = {1, 2, 3, 4, 5, 6}, y[6];
  const Tensor transposed = F32(x, {2, 3}, {1, 2}), dense = F32(y, {2, 3});
  const auto function = Make();
  ASSERT_OK(function->Prepare({F32(x, {2, 3}, {8, 2})}, {dense}).status());
  ASSERT_OK(function->Run({transposed}, {dense}));
  const LoadedCode* const for_any_strides = fake_.last_launched;
  ASSERT_OK(function->Prepare({transposed}, {dense}).status());
  ASSERT_OK(function->Run({transposed}, {dense}));
  EXPECT_NE(fake_.last_launched, for_any_strides);
}

TEST_F(ServingTest, AFrozenEngineRecordsItsMisses) {
  options_.on_miss = OnMiss::kFrozen;
  EXPECT_THAT(NewEngine().Recorded(), FailsWith(StatusCode::kInvalidArgument, "records no calls"));
  options_.record = true;
  const Engine engine = NewEngine();
  const auto function = MakeFunction(engine, kDynamicTwice);
  for (int tokens : {20, 30}) EXPECT_FALSE(CallTwice(*function, tokens).ok());
  EXPECT_EQ(*engine.Recorded(), R"(tilejit warm-up list 2

graph tokens width
dynamic tokens
input x: f32[tokens, width]
v0 = add(x, x)
output y = v0
end
call tokens=20 width=4
)");
  ASSERT_OK(WarmUp(engine, *engine.Recorded()));
  EXPECT_OK(CallTwice(*function, 30));
}

TEST_F(ServingTest, WarmedCodeOutlastsTheBoundAndOneBadCallSpoilsNoOther) {
  options_.disk_cache = false;
  options_.on_miss = OnMiss::kFrozen;
  options_.max_loaded = 1;
  const Engine engine = NewEngine();
  const std::string list =
      absl::StrCat("# Ours.\ntilejit warm-up list 1\ngraph\n", kNeedsTheSize,
                   "\nend\ncall tokens=5\n\xEF\xBB\xBFtilejit warm-up list 1\n", "graph\n",
                   kDynamicTwice, "\nend\n call\twidth=4 # All.");
  EXPECT_THAT(WarmUp(engine, absl::StrReplaceAll(list, {{"\n", "\r\n"}})),
              FailsWith(StatusCode::kInvalidArgument, "at tokens=5: list:6:"));
  EXPECT_EQ(report_.compiles, 5);
  const auto function = MakeFunction(engine, kDynamicTwice);
  for (int tokens : {1, 9, 99, 999, 9999, 1}) EXPECT_OK(CallTwice(*function, tokens));
}

TEST(WarmListTest, ReadsWhatPeopleTypeAndPaste) {
  const std::string head = absl::StrCat("tilejit warm-up list 1\n\ngraph width tokens\n", kTwice);
  const std::string typed = absl::StrReplaceAll(head, {{"graph width", "graph\u00A0width,"}});
  ASSERT_OK_AND_ASSIGN(const WarmList list,
                       warm::ParseList(typed + "\nend\ncall tokens <= 9,\u00A0width =4,", "list"));
  EXPECT_THAT(list.at(0).graph.dim_names(), ElementsAre("width", "tokens"));
  EXPECT_THAT(list[0].calls.at(0).dims,
              ElementsAre(WarmSize{WarmSize::kExactly, 4}, WarmSize{WarmSize::kUpTo, 9}));
}

TEST_F(ServingTest, ABadListNamesItsLine) {
  const std::string head = absl::StrCat("tilejit warm-up list 1\ngraph\n", kTwice, "\nend\n");
  const std::pair<std::string, std::string> cases[] = {
      {"", "list:1: this is empty"},
      {kTwice, "list:1:1: a warm-up list starts with"},
      {"tilejit warm-up list 1\ncall", "list:2:1: a call needs a graph"},
      {"tilejit warm-up list 1\ngraph\ninput x: f32[2]", "list:2:1: this graph has no 'end'"},
      {"tilejit warm-up list 1\ngraph\n\noutput y = z\nend", "list:4:12: "},
      {absl::StrReplaceAll(head, {{"graph", "graph moe"}}), "list:2:7: the graph has no dim"},
      {"tilejit warm-up list 1\ngraph\ninput x: f32[n - n]\nend", "list:2:1: dimension 'n' is in"},
      {head + "cal", "list:6:1: expected 'graph' or 'call'"},
      {head + "call tokens=1", "add width=N"},
      {head + "call tokens=-1", "as in hidden=2048"},
      {head + "call tokens=1 tokens=2", "list:6:15: 'tokens=2': this dimension has a size already"},
      {head + "call rows=1", "(it has tokens, width)"},
      {head + "call in.y:sliced", "no such tensor"},
      {head + "call in.x:strided=4", "from 0 to 3"},
      {head + "call in.x", "':sliced'"},
      {head + "call tokens=2 width=2 out.y:sliced", "only an input"},
  };
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(WarmUp(NewEngine(), text), FailsWith(StatusCode::kInvalidArgument, cause));
  }
  EXPECT_THAT(WarmUp(NewEngine(), "tilejit warm-up list 3"),
              FailsWith(StatusCode::kUnimplemented, "has version 3"));
}

// Counts as many threads, but is never asked to run.
class NumberOfThreads final : public TaskPool {
 public:
  int workers() const override { return 3; }
  void Run(int64_t, absl::FunctionRef<void(int64_t, int)>) override { ADD_FAILURE(); }
};

TEST_F(ServingTest, AHostsThreadsCanDriveThePhases) {
  for (Target target : {Target::kCpu, Target::kA5Sim, Target::kEigen}) {
    options_.target = target;
    const auto function =
        target == Target::kEigen ? MakeFunction(Engine::Create(options_), kTwice) : Make();
    const auto call = function->MakePhasedCall();
    const std::vector<float> x(4000, 3);
    std::vector<float> y(4000);
    NumberOfThreads three;
    ASSERT_OK_AND_ASSIGN(const int phases, call->Begin({F32(x.data(), {1000, 4})},
                                                       {F32(y.data(), {1000, 4})}, {&three}));
    EXPECT_EQ(phases, target == Target::kCpu ? 2 : 1);
    std::barrier barrier(3);
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 3; ++thread) {
      threads.emplace_back([&, thread] {
        for (int phase = 0; phase < 5; ++phase) {
          call->Run(phase, thread);
          barrier.arrive_and_wait();
        }
      });
    }
    threads.clear();
    EXPECT_OK(call->End());
    EXPECT_THAT(y, Each(6));
    EXPECT_EQ(function->counters().calls, 1);
    EXPECT_EQ(function->counters().launches, target == Target::kEigen ? 0 : 2);
  }
}

TEST_F(ServingTest, PhasesThatAreMisusedRunNothingAndSaySo) {
  const auto function = Make();
  const auto call = function->MakePhasedCall();
  float x[] = {1, 1}, y[] = {7, 7};
  const auto drive = [&](std::initializer_list<std::pair<int, int>> steps) {
    TJ_RETURN_IF_ERROR(call->Begin({F32(x, {2, 1})}, {F32(y, {2, 1})}).status());
    for (const auto& [phase, thread] : steps) call->Run(phase, thread);
    return call->End();
  };
  const auto bad = [](const char* text) { return FailsWith(StatusCode::kInvalidArgument, text); };
  EXPECT_THAT(call->End(), bad("no call has begun"));
  EXPECT_THAT(drive({{1, 0}, {0, 0}, {1, 0}}), bad("phase 1 began before phase 0"));
  EXPECT_THAT(drive({{0, 1}}), bad("for thread 1"));
  EXPECT_THAT(drive({{0, 0}, {0, 0}}), bad("phase 1 of 2 has not run"));
  EXPECT_THAT(y, Each(7));
  const test::AllocationWatch watch;
  const absl::Status status = drive({{0, 0}, {1, 0}});
  EXPECT_EQ(watch.count(), 0);
  EXPECT_OK(status);
  EXPECT_THAT(y, Each(2));
}

TEST_F(ServingTest, LoneTasksInARowAreOnePhase) {
  const auto function = Make();
  const auto call = function->MakePhasedCall();
  float x = 1, y = 7;
  ASSERT_OK_AND_ASSIGN(const int phases, call->Begin({F32(&x, {1, 1})}, {F32(&y, {1, 1})}));
  EXPECT_EQ(phases, 1);
  call->Run(0, 0);
  EXPECT_OK(call->End());
  EXPECT_EQ(y, 2);
  EXPECT_EQ(function->counters().launches, 2);
}

}  // namespace
}  // namespace tilejit::engine
