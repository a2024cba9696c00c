// What an operator sees: rows per expert, metrics, the trace, and names for generated code.

#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

#include "frontends/text/parse.h"
#include "tests/engine/fake_backend.h"

namespace tilejit::engine {
namespace {

using absl::StatusCode;
using test::FailsWith;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::Not;

class ObservingTest : public EngineTest {
 protected:
  static constexpr char kTwoDispatches[] = R"(
      dynamic t
      input x: f32[t, 16]
      input a: i32[t, 2]
      input b: i32[t, 1]
      rows, groups = dispatch(x, a, experts=4)
      more_rows, more_groups = dispatch(combine(rows, groups), b, experts=2)
      output y = combine(more_rows, more_groups))";

  // Sends 3, 0, 1 and 1 rows to the first experts, and 1 and 2 to the second.
  absl::Status Route(Function& function, int64_t tokens = 3, PhasedCall* phased = nullptr) {
    const Tensor inputs[] = {F32(x_, {tokens, 16}),
                             {ir::DType::kI32, {tokens, 2}, first_ids_},
                             {ir::DType::kI32, {tokens, 1}, second_ids_}};
    if (phased == nullptr) return function.Run(inputs, {F32(y_, {tokens, 16})});
    const int phases = phased->Begin(inputs, {F32(y_, {tokens, 16})}).value();
    for (int phase = 0; phase < phases; ++phase) phased->Run(phase, 0);
    return phased->End();
  }

  float x_[48] = {}, y_[48] = {};
  int32_t first_ids_[6] = {0, 3, 0, -1, 2, 0}, second_ids_[3] = {1, 0, 1};
};

TEST_F(ObservingTest, CountsTheRowsOfEachExpertOnEveryTarget) {
  for (Target target : {Target::kCpu, Target::kEigen, Target::kA2a3Sim}) {
    SCOPED_TRACE(Name(target));
    options_.target = target;
    const auto function = MakeFunction(Engine::Create(options_), kTwoDispatches);
    const auto phased = function->MakePhasedCall();
    ASSERT_OK(Route(*function));
    ASSERT_OK(Route(*function, 3, phased.get()));
    ASSERT_OK(Route(*function, 0));
    EXPECT_THAT(function->counters().expert_rows,
                ElementsAre(ElementsAre(6, 0, 2, 2), ElementsAre(2, 4)));
    first_ids_[5] = 9;
    y_[0] = 7;
    EXPECT_THAT(Route(*function, 3, phased.get()), FailsWith(StatusCode::kInvalidArgument, "id 9"));
    EXPECT_EQ(y_[0], 7);
    EXPECT_EQ(function->counters().expert_rows[0][0], 6);
    first_ids_[5] = 0;
  }
}

TEST_F(ObservingTest, EveryRepeatOfATinyCallAddsItsTime) {
  const auto function = MakeFunction(Engine::Create(options_), kTwice);
  for (int call = 1; call <= 100; ++call) {
    const double before = function->counters().run_ms;
    ASSERT_OK(CallTwice(*function, 1));
    ASSERT_GT(function->counters().run_ms, before) << call;
  }
}

TEST_F(ObservingTest, MetricsArePrometheusText) {
  options_.allow_fallback = true;
  options_.on_miss = OnMiss::kFrozen;
  ASSERT_OK_AND_ASSIGN(const Engine engine, Engine::Create(options_, fake_.Make()));
  const ir::Graph graph = *text::ParseGraph(kTwoDispatches, "");
  auto one = *engine.MakeFunction(graph, "moe"), two = *engine.MakeFunction(graph, "moe");
  const auto unnamed = *engine.MakeFunction(graph);
  auto twice = MakeFunction(engine, kTwice);
  for (Function* function : {one.get(), two.get()}) ASSERT_OK(Route(*function));
  ASSERT_OK(twice->Prepare({F32(nullptr, {3, 4})}, {}));

  const std::string metrics = engine.Metrics();
  for (const char* line : {
           R"(tilejit_calls_total{graph="moe"} 2)",
           R"(tilejit_misses_total{graph="moe"} 2)",
           R"(tilejit_fallbacks_total{graph="moe",reason="frozen"} 2)",
           R"(tilejit_fallbacks_total{graph="moe",reason="refused"} 0)",
           R"(tilejit_expert_rows_total{graph="moe",dispatch="1",expert="1"} 4)",
           R"(tilejit_compiles_total{graph="test"} 1)",
           "# TYPE tilejit_loaded_specializations gauge\ntilejit_loaded_specializations 1",
       }) {
    EXPECT_THAT(metrics, HasSubstr(absl::StrCat("\n", line, "\n")));
  }
  EXPECT_THAT(metrics, HasSubstr(R"({graph="graph_)"));
  std::string family;
  for (absl::string_view line : absl::StrSplit(metrics, '\n', absl::SkipEmpty())) {
    if (absl::ConsumePrefix(&line, "# TYPE ")) {
      family = std::string(line.substr(0, line.find(' ')));
    } else if (!absl::StartsWith(line, "# HELP tilejit_")) {
      EXPECT_THAT(std::string(line),
                  MatchesRegex(family + R"((\{([a-z]+="[^"\]*",?)+\})? [0-9][0-9.e+-]*)"));
    }
  }
  one.reset();
  EXPECT_EQ(engine.Metrics(), metrics) << "no total may fall while its name is in use";
  twice.reset();
  EXPECT_THAT(engine.Metrics(), Not(HasSubstr(R"("test")")));
  EXPECT_THAT(engine.MakeFunction(graph, "a\"} 1\n"),
              FailsWith(StatusCode::kInvalidArgument, "cannot name a function"));
}

TEST_F(ObservingTest, TheTraceHoldsTheLatestEventsWithKernelsInsideTheirCall) {
  EXPECT_THAT(Engine::Create(options_, fake_.Make())->TraceJson(),
              FailsWith(StatusCode::kInvalidArgument, "trace_events"));
  options_.trace_events = 6;
  ASSERT_OK_AND_ASSIGN(const Engine engine, Engine::Create(options_, fake_.Make()));
  const auto function = MakeFunction(engine, kTwice);
  nlohmann::json events;
  const auto names_after_call = [&] {
    EXPECT_OK(CallTwice(*function, 3));
    events = nlohmann::json::parse(*engine.TraceJson())["traceEvents"];
    std::vector<std::string> names;
    for (const auto& event : events) names.push_back(event["name"]);
    return names;
  };
  EXPECT_THAT(names_after_call(),
              ElementsAre("load test", "compile test", "load test", "there", "back", "test"));
  EXPECT_THAT(names_after_call(), ElementsAre("there", "back", "test", "there", "back", "test"));
  const auto end = [](const auto& event) { return double{event["ts"]} + double{event["dur"]}; };
  EXPECT_LE(events[5]["ts"], events[3]["ts"]);
  EXPECT_LE(end(events[4]), end(events[5]) + 1e-3);
  EXPECT_EQ(events[5]["tid"], gettid());
}

TEST_F(ObservingTest, ThePerfMapPointsIntoExecutableMemory) {
  // In a child, since it stays on for the whole process.
  const auto check = [&] {
    options_.perf_map = true;
    const auto function = MakeFunction(Engine::Create(options_), kTwice);
    if (!CallTwice(*function, 3).ok()) _exit(1);
    const std::string path = absl::StrCat("/tmp/perf-", getpid(), ".map");
    uint64_t address = 0, bytes = 0, begin, end;
    std::string name, line;
    std::ifstream(path) >> std::hex >> address >> bytes >> name;
    std::filesystem::remove(path);
    for (std::ifstream maps("/proc/self/maps"); std::getline(maps, line);) {
      char mode[5];
      if (std::sscanf(line.c_str(), "%lx-%lx %4s", &begin, &end, mode) == 3 && bytes > 0 &&
          begin <= address && address + bytes <= end) {
        std::fprintf(stderr, "%s is %s", name.c_str(), mode);
      }
    }
    _exit(0);
  };
  EXPECT_EXIT(check(), ::testing::ExitedWithCode(0), "tilejit:add_0 is r-xp");
}

}  // namespace
}  // namespace tilejit::engine
