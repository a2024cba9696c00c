// How a call's tasks follow the number of workers, and that its results do not.

#include <string>
#include <vector>

#include "gtest/gtest.h"

#include "backends/cpu/cpu_backend.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/harness/packing.h"
#include "tests/conformance/harness/subject.h"
#include "tests/support/specialized.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::SizeIs;

// Runs the last task first, so that a launch that joined one that it depends on reads poison.
class CountingPool final : public TaskPool {
 public:
  explicit CountingPool(int workers) : workers_(workers) {}

  int workers() const override { return workers_; }
  void Run(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) override {
    runs.push_back(tasks);
    for (int64_t task = tasks - (drops_a_task && runs.size() == 1); task-- > 0;) {
      body(task, task % workers_);
    }
  }

  std::vector<int64_t> runs;  // The tasks of each.
  bool drops_a_task = false;  // The last of the first run.

 private:
  const int workers_;
};

absl::StatusOr<Arrays> RunOn(CountingPool& pool, const std::string& text, const Sizes& sizes = {}) {
  TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make({}, text));
  Random random(1);
  return subject.Run(RandomInputs(subject.graph(), sizes, random), {Layout::kDense}, &pool);
}

std::vector<int64_t> TasksOfRuns(int workers, const std::string& text, const Sizes& sizes = {}) {
  CountingPool pool(workers);
  EXPECT_OK(RunOn(pool, text, sizes));
  return pool.runs;
}

constexpr char kProjections[] = R"(
  input x: f32[1, 1024]
  weight a: f32[1024, 1024]
  weight b: f32[512, 1024]
  output p = linear(x, a)
  output q = linear(x, b)
)";

constexpr char kAttention[] = R"(
  dynamic queries, keys
  input q: f32[4, queries, 16]
  input k: f32[1, keys, 16]
  output y = attention(q, k, k)
)";

TEST(Workers, IndependentMatmulsShareOneRunOfFinerTasks) {
  EXPECT_THAT(TasksOfRuns(1, kProjections), SizeIs(2));
  EXPECT_THAT(TasksOfRuns(2, kProjections), ElementsAre(testing::Le(12)));
  EXPECT_THAT(TasksOfRuns(8, kProjections), ElementsAre(Ge(48)));
}

TEST(Workers, ANarrowMatmulIsCutAlongItsRows) {
  EXPECT_THAT(
      TasksOfRuns(16, "input x: f32[512, 64]\nweight w: f32[16, 64]\noutput y = linear(x, w)"),
      ElementsAre(8));
}

TEST(Workers, SmallKernelsStayLoneTasks) {
  EXPECT_THAT(TasksOfRuns(64, R"(
      input x: f32[1, 256]
      weight w: f32[256, 256]
      output y = linear(x, w)
      output z = exp(x))"),
              ElementsAre(1, 1));
}

TEST(Workers, APromptsQueriesAreCutFiner) {
  const auto tasks = [](int workers) {
    return TasksOfRuns(workers, kAttention, {{"queries", 256}, {"keys", 256}});
  };
  EXPECT_THAT(tasks(1), ElementsAre(4));
  EXPECT_THAT(tasks(16), ElementsAre(16));
}

TEST(Workers, EvenTheLastPartOfALongCacheHasKeys) {
  const Sizes sizes = {{"queries", 1}, {"keys", 17000}};
  CountingPool whole(1), lossy(1);
  lossy.drops_a_task = true;
  ASSERT_OK_AND_ASSIGN(const Arrays a, RunOn(whole, kAttention, sizes));
  ASSERT_OK_AND_ASSIGN(const Arrays b, RunOn(lossy, kAttention, sizes));
  EXPECT_FALSE(CompareBits(a[0], b[0]).ok());
}

// The heads' windows begin at different keys, and together decide where each part begins.
TEST(Workers, HeadsWithBoundsOfTheirOwnAreMergedTogether) {
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make({}, R"(
      input q: f32[2, 1, 16]
      input k: f32[1, 1200, 16]
      first = reshape(arange(2) * 1000 + 50, [2, 1, 1])
      output y = attention(q, k, k, mask=arange(1200) > first))"));
  Sharpness sharpness;
  EXPECT_OK(subject.Check({}, {Layout::kDense}, 1, sharpness));
}

TEST(Workers, EachHeadsPartsAreMergedByATaskOfItsOwn) {
  EXPECT_THAT(TasksOfRuns(16, kAttention, {{"queries", 1}, {"keys", 600}}), ElementsAre(32, 4));
}

TEST(Workers, NarrowProjectionsShareTheQuantizedRowAndOneRun) {
  EXPECT_THAT(TasksOfRuns(16, R"(
      input x: f32[1, 1024]
      weight a: q8_0[512, 1024]
      weight b: q8_0[32, 1024]
      output p = linear(x, a, quantize_x=true)
      output q = linear(x, b, quantize_x=true))"),
              ElementsAre(1, 512 / 32 + 1));
}

TEST(Workers, PhasesShareTasksAsAPoolDoes) {
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make({}, kProjections));
  const std::vector<float> x(1024, 1), a(1024 * 1024, 2), b(512 * 1024, 3);
  std::vector<float> p(1024), q(512);
  const auto tensor = [](const std::vector<float>& data, int64_t width) {
    return engine::Tensor{ir::DType::kF32, {std::ssize(data) / width, width}, data.data()};
  };
  const auto call = subject.function().MakePhasedCall();
  CountingPool pool(8);
  ASSERT_OK_AND_ASSIGN(const int phases,
                       call->Begin({tensor(x, 1024), tensor(a, 1024), tensor(b, 1024)},
                                   {tensor(p, 1024), tensor(q, 512)}, {.pool = &pool}));
  EXPECT_EQ(phases, 1);
  call->Run(0, 7);
  EXPECT_OK(call->End());
  EXPECT_THAT(p, Each(2048));
  EXPECT_THAT(q, Each(3072));
  EXPECT_EQ(subject.counters().launches, 2);
}

// Each launch's `independent_of`.
std::vector<int> Independence(const std::string& body) {
  const auto graph = test::Specialized(R"(
      input x: f32[8, 64]
      input z: f32[8, 64]
      input ids: i32[4]
      weight a: f32[64, 64]
      weight b: f32[32, 64]
  )" + body);
  const auto lowered = graph.ok() ? cpu::LowerFor(cpu::AllIsas()[0], *graph, {}) : graph.status();
  EXPECT_OK(lowered);
  std::vector<int> counts;
  if (!lowered.ok()) return counts;
  for (const auto& launch : lowered->plan.launches) counts.push_back(launch.independent_of);
  return counts;
}

TEST(Independence, LaunchesMayShareWhatTheyOnlyRead) {
  EXPECT_THAT(Independence("h = softmax(x)\noutput p = linear(h, a)\noutput q = linear(h, b)"),
              ElementsAre(0, 0, 1));
}

TEST(Independence, ALaunchWaitsForTheLastReaderOfItsSlot) {
  EXPECT_THAT(Independence("output p = linear(softmax(x), a)\noutput q = linear(softmax(z), b)"),
              ElementsAre(0, 0, 0, 0));
}

TEST(Independence, AnOutputInPlaceWaitsForTheReadersOfItsInput) {
  EXPECT_THAT(Independence("output p = linear(x, b)\noutput y = exp(z)"), ElementsAre(0, 1));
  EXPECT_THAT(Independence("output p = linear(x, b)\noutput y = exp(x)"), ElementsAre(0, 0));
}

TEST(Independence, NoLaunchRunsBesideACheckOfIds) {
  EXPECT_THAT(Independence("output y = exp(z)\noutput p = gather(x, ids)"), ElementsAre(0, 0, 1));
}

class FineTasksTest : public TargetTest {};
std::vector<Target> CpuTargets() {
  std::vector<Target> targets = Targets();
  std::erase_if(targets,
                [](const Target& one) { return one.options.target != engine::Target::kCpu; });
  return targets;
}
INSTANTIATE_TEST_SUITE_P(Workers, FineTasksTest, testing::ValuesIn(CpuTargets()),
                         [](const auto& info) { return info.param.name; });

std::string Linear(const std::string& x, const std::string& weight, const std::string& more = "") {
  return absl::StrCat("dynamic tokens\ninput x: ", x, "\nweight ", weight,
                      "\noutput y = relu(linear(x, ", weight.substr(0, weight.find(':')), more,
                      "))");
}

TEST_P(FineTasksTest, GiveTheBitsOfCoarseOnes) {
  const std::string attention = R"(
      dynamic tokens
      input q: f32[4, tokens, 16]
      input k: f32[1, tokens, 16]
      output y = attention(q, k, k, )";
  const std::pair<std::string, int64_t> cases[] = {
      {Linear("f32[tokens, 1000]", "w: f32[333, 1000]"), 1},
      {Linear("f32[tokens, 40]", "w: bf16[77, 40]"), 259},
      {Linear("f32[tokens, 1024]", "w: f32[50, 1024]"), 66},
      {Linear("f32[259, 40]", "w: f32[tokens, 40]"), 150},
      {Linear("bf16[tokens, 1024]", "packed: bf16[320, 1024]"), 1},
      {Linear("bf16[tokens, 32]", "packed: bf16[96, 32]"), 300},
      {Linear("f32[tokens, 1024]", "w: q8_0[301, 1024]", ", quantize_x=true"), 1},
      {Linear("f32[tokens, 1024]", "packed: q4_k[320, 1024]", ", quantize_x=true"), 1},
      {Linear("f32[tokens, 256]", "packed: q4_k[64, 256]", ", quantize_x=true"), 131},
      {R"(dynamic tokens
          input x: bf16[tokens, 256]
          input slots_of_3: i32[tokens, 2]
          weight w: bf16[3, 200, 256]
          rows, groups = dispatch(x, slots_of_3, experts=3)
          output y = linear(rows, w, groups=groups))",
       17},
      {attention + "causal=true)", 300},
      // The second matmul gives this case tasks to halve. The window's own must stay whole.
      {attention + "window=300)\noutput z = linear(k, k)", 400},
  };
  for (const int i : target().Share(std::size(cases), target().name.size())) {
    const auto& [text, tokens] = cases[i];
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, text));
    Random random(i);
    const Sizes sizes = {{"tokens", tokens}};
    const Arrays inputs = RandomInputs(subject.graph(), sizes, random);
    CountingPool one(1);
    Sharpness sharpness;
    ASSERT_OK_AND_ASSIGN(const Arrays coarse, RunPacked(subject, inputs, {.pool = &one}));
    for (const int workers : {3, 64}) {
      CountingPool many(workers);
      ASSERT_OK_AND_ASSIGN(const Arrays fine, RunPacked(subject, inputs, {.pool = &many}));
      for (size_t output = 0; output < fine.size(); ++output) {
        EXPECT_OK(CompareBits(fine[output], coarse[output])) << workers;
      }
      if (workers < 64) continue;
      // The emulator's launches use no pool.
      EXPECT_TRUE(target().on_qemu() || many.runs.back() > one.runs.back());
      EXPECT_OK(CheckWithPacking(subject, sizes, inputs, {.pool = &many}, sharpness));
    }
  }
}

}  // namespace
}  // namespace tilejit::conformance
