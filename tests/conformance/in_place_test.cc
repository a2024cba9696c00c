// Outputs that take the memory of an input.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

#include "backends/cpu/cpu_backend.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/harness/subject.h"
#include "tests/conformance/harness/thread_pool.h"
#include "tests/conformance/reference/interpret.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

using enum ir::DType;
using ::testing::Each;
using ::testing::ElementsAre;

auto IsBad(const char* text) { return test::FailsWith(absl::StatusCode::kInvalidArgument, text); }

class InPlaceTest : public TargetTest {};
INSTANTIATE_TEST_SUITE_P(Conformance, InPlaceTest, testing::ValuesIn([] {
                           std::vector<Target> targets = Targets();
                           std::erase_if(targets, [](const Target& target) {
                             return !target.options.cpu_isa.empty();
                           });
                           return targets;
                         }()),
                         [](const auto& info) { return info.param.name; });

constexpr char kInputs[] = R"(
  dynamic m
  input x: f32[m, n]
  input other: f32[m, n]
  weight w: f32[n, n]
  weight experts: f32[3, n, n]
  input places_of_m: i32[k]
  input ids_of_m: i64[k]
  input rows: f32[k, n]
)";

// With these, no launch needs x once it is overwritten.
constexpr const char* kWithNoCopy[] = {
    "output x_updated = gelu(x) * other",
    "output x_updated = softmax(x)",
    "output x_updated = x + linear(other, w)",
    "output x_updated = x + linear(silu(linear(rms_norm(x), w)), w)",
    "output x_updated = x + transpose(linear(w, x))",
    R"(weights, ids = route(slice(x, stop=3), k=2)
       sorted, groups = dispatch(x, ids, experts=3)
       output x_updated = x + combine(linear(sorted, experts, groups=groups), groups, weights))",
    R"(output x_updated = scatter(x, places_of_m, rows)
       output scores = linear(rows, slice(x_updated, start=1, axis=0)))",
    R"(output x_updated = scatter(x, places_of_m, rows)
       output evicted = gather(x, ids_of_m))",
    R"(first = scatter(x, places_of_m, rows)
       output between = row_sum(first)
       output x_updated = scatter(first, ids_of_m, -rows))",
    "output x_updated = scatter(x, places_of_m, slice(x, stop=k, axis=0))",
    R"(pages = scatter(reshape(x, [m, 2, -1]), places_of_m, reshape(rows, [k, 2, -1]))
       output x_updated = reshape(pages, [m, n]))",
};

// With these, some launch may.
constexpr const char* kWithHazards[] = {
    "output x_updated = x + linear(x, w)",
    "output x_updated = x + slice(x, stop=1, axis=0)",
    "output x_updated = x + reshape(transpose(x), [m, n])",
    "output x_updated = x + other\noutput normed = rms_norm(x_updated)",
    "output x_updated = x * 2\noutput later = linear(x, w)",
    "output x_updated = x + other\noutput other_updated = x - other",
    R"(first = scatter(x, places_of_m, rows)
       output x_updated = scatter(first, ids_of_m, -rows)
       output both = concat(first, x_updated))",
    R"(output x_updated = scatter(x, places_of_m, rows)
       output change = x_updated - x
       output fork = scatter(x, ids_of_m, rows))",
    R"(first = scatter(x, places_of_m, rows)
       output x_updated = scatter(first, ids_of_m, -rows)
       output change = x_updated - first
       output again = x_updated)",
    R"(output x_updated = scatter(x, places_of_m, rows)
       output flat = reshape(x_updated, [-1])
       output picked = gather(w, cast(row_max(x_updated) > 1, i32)))",
};

absl::Status CheckBothWays(const Target& target, const std::string& body) {
  TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make(target.options, kInputs + body));
  // On a CPU, each kernel has several tasks, and they run out of order.
  const Sizes sizes = {{"m", target.is_ascend() ? 37 : 130}, {"n", 130}, {"k", 19}};
  Random random(body.size());
  const Arrays inputs = RandomInputs(subject.graph(), sizes, random);
  TJ_ASSIGN_OR_RETURN(
      const Arrays wanted,
      reference::Interpret(subject.graph(), DimValues(subject.graph(), sizes), inputs));
  ThreadPool pool(2);
  for (Layout layout : {Layout::kDense, Layout::kPadded}) {
    TJ_ASSIGN_OR_RETURN(const Arrays apart, subject.Run(inputs, {layout}));
    TJ_RETURN_IF_ERROR(subject.CompareOutputs(apart, wanted));
    const int64_t compiles = subject.counters().compiles;
    TJ_ASSIGN_OR_RETURN(const Arrays in_place, subject.RunInPlace(inputs, {layout}, &pool));
    for (int i = 0; i < apart.size(); ++i) TJ_RETURN_IF_ERROR(CompareBits(in_place[i], apart[i]));
    if (subject.counters().compiles > compiles) return absl::DataLossError("it compiled again");
  }
  return absl::OkStatus();
}

TEST_P(InPlaceTest, GivesTheSameBitsFromTheSameCode) {
  for (const char* body : kWithNoCopy) EXPECT_TRUE(Passes(CheckBothWays(target(), body))) << body;
  for (const char* body : kWithHazards) EXPECT_TRUE(Passes(CheckBothWays(target(), body))) << body;
}

TEST(AliasProofTest, SparesTheCopyWhereNoLaunchNeedsIt) {
  for (const char* body : kWithNoCopy) {
    ASSERT_OK_AND_ASSIGN(const Subject subject, Subject::Make({}, absl::StrCat(kInputs, body)));
    ASSERT_OK_AND_ASSIGN(
        const ir::PrimitiveGraph graph,
        ir::Specialize(subject.graph(),
                       {{{.dynamic = true, .value = 2}, {.value = 6}, {.value = 4}}}));
    ASSERT_OK_AND_ASSIGN(const cpu::Isa isa, cpu::HostIsa(""));
    ASSERT_OK_AND_ASSIGN(const ir::Lowered lowered, cpu::LowerFor(isa, graph, {}));
    const auto of_x = [](ir::Alias alias) { return alias.input == 0; };
    EXPECT_EQ(std::ranges::count_if(lowered.plan.safe_aliases, of_x), 1) << body;
  }
}

// Every other row of the cache faults if it is read or written.
TEST_P(InPlaceTest, AppendingTouchesOnlyItsRowsAndCompilesNothingAsTheCacheGrows) {
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, R"(
    dynamic keys
    input cache: f32[keys, width]
    input ids: i64[3]
    input rows: f32[3, width]
    once = scatter(cache, ids, -rows)
    output y = scatter(once, ids, rows)
    output first = slice(y, stop=1, axis=0) + 1)"));
  const int64_t page = getpagesize(), width = page / sizeof(float), capacity = 1 << 15;
  const GuardedBytes memory(capacity * page);
  auto* const cache = reinterpret_cast<float*>(memory.bytes().data());
  std::vector<float> rows(3 * width, 5), first(width);
  std::fill_n(rows.begin(), width, 7);
  for (int64_t keys : {int64_t{1025}, capacity}) {
    ASSERT_EQ(mprotect(cache, capacity * page, PROT_NONE), 0);
    const int64_t ids[] = {0, -1, keys - 1};
    for (int64_t id : {ids[0], ids[2]}) {
      ASSERT_EQ(mprotect(cache + id * width, page, PROT_READ | PROT_WRITE), 0);
    }
    const engine::Tensor view{kF32, {keys, width}, cache};
    ASSERT_OK(subject.function().Run({view, {kI64, {3}, ids}, {kF32, {3, width}, rows.data()}},
                                     {view, {kF32, {1, width}, first.data()}}));
    EXPECT_THAT(absl::MakeSpan(cache + ids[2] * width, width), Each(5));
    EXPECT_THAT(first, Each(8));
    EXPECT_LE(subject.counters().compiles, 1);
  }
}

TEST_P(InPlaceTest, OfEqualIdsTheLastWinsOnAnyThread) {
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, R"(
    input x: i32[3, 64]
    input ids: i32[600]
    input rows: i32[600, 64]
    output x_updated = scatter(x, ids, rows))"));
  const auto by_row = [](const reference::Shape& shape, std::vector<int> values) {
    return reference::Array::Generate(kI32, shape, [&](const reference::Shape& index) {
      return reference::Number::Integer(values.empty() ? index[0] : values[index[0]]);
    });
  };
  ThreadPool pool(8);
  ASSERT_OK_AND_ASSIGN(const Arrays got,
                       subject.RunInPlace({Literal(kI32, {3, 64}, {-9}),
                                           Literal(kI32, {600}, {2, 0, -1}), by_row({600, 64}, {})},
                                          {Layout::kDense}, &pool));
  EXPECT_OK(subject.CompareOutputs(got, {by_row({3, 64}, {598, -9, 597})}));
}

// The harness fails a call that has written anything and then fails.
TEST_P(InPlaceTest, ABadIdAnywhereLeavesTheCacheUntouched) {
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, R"(
    input x: i32[4]
    input ids: i64[2]
    input rows: i32[2]
    output x_updated = scatter(x, ids, rows)
    output y = gather(rows, x_updated))"));
  const auto run = [&](const std::vector<double>& ids, const std::vector<double>& rows) {
    return subject
        .RunInPlace({Literal(kI32, {4}, {0}), Literal(kI64, {2}, ids), Literal(kI32, {2}, rows)},
                    {Layout::kDense})
        .status();
  };
  EXPECT_OK(run({3, -1}, {1, 1}));
  EXPECT_THAT(run({0, 4}, {1, 1}), IsBad("scatter: the id 4 at [1]"));
  EXPECT_THAT(run({-2, 0}, {1, 1}), IsBad("or be -1 to skip a row"));
  EXPECT_THAT(run({0, 0x1p32}, {1, 1}), IsBad("the id 4294967296"));
  EXPECT_THAT(run({0, 1}, {1, 2}), IsBad("gather: the id 2 at [1]"));
}

TEST_P(InPlaceTest, AnyOtherOverlapIsRefused) {
  std::vector<float> memory(64, 1);
  const engine::Tensor x{kF32, {4, 4}, &memory[0]}, w{kF32, {4, 4}, &memory[20]},
      apart{kF32, {4, 4}, &memory[40]};
  const auto run = [&](const char* body, const engine::Tensor& y) -> absl::Status {
    TJ_ASSIGN_OR_RETURN(
        Subject subject,
        Subject::Make(target().options,
                      absl::StrCat("input x: f32[4, 4]\ninput w: f32[4, 4]\noutput y = ", body)));
    const absl::Status cold = subject.function().Run({x, w}, {y});
    EXPECT_EQ(subject.counters().compiles, 0);
    TJ_RETURN_IF_ERROR(subject.function().Run({x, w}, {apart}));
    EXPECT_EQ(subject.function().Run({x, w}, {y}), cold);
    return cold;
  };
  for (const char* body : {"linear(x, w)", "transpose(x)", "w + row_sum(x)"}) {
    EXPECT_THAT(run(body, x), IsBad("'y' overlaps input 'x', but is not a scatter into it"));
  }
  EXPECT_THAT(run("x + linear(x, w)", w), IsBad("overlaps input 'w', but is not"));
  EXPECT_THAT(run("x + w", {kF32, {4, 4}, &memory[1]}), IsBad("differs from it in its start"));
  EXPECT_THAT(run("x + w", {kF32, {4, 4}, x.data, {1, 4}}), IsBad("differs from it"));
  EXPECT_THAT(absl::MakeSpan(memory).first(40), Each(1));
}

TEST_P(InPlaceTest, WorksInPhasesWithThePreparedWorkspace) {
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, R"(
    input x: f32[4]
    output y = x + 1
    output total = row_sum(y) + row_sum(reshape(x, [2, 2])))"));
  std::vector<float> x(4), total(2);
  ASSERT_OK_AND_ASSIGN(const int64_t bytes, subject.function().Prepare({{kF32, {4}}}, {}));
  const GuardedBytes workspace(bytes);
  const auto call = subject.function().MakePhasedCall();
  const engine::Tensor view{kF32, {4}, x.data()};
  const engine::Tensor inputs[] = {view}, outputs[] = {view, {kF32, {2, 1}, total.data()}};
  ASSERT_OK_AND_ASSIGN(const int phases,
                       call->Begin(inputs, outputs, {.workspace = workspace.bytes()}));
  std::ranges::copy(std::vector<float>{1, 2, 3, 4}, x.begin());
  for (int phase = 0; phase < phases; ++phase) call->Run(phase, 0);
  ASSERT_OK(call->End());
  EXPECT_THAT(x, ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(total, ElementsAre(17, 21));
}

}  // namespace
}  // namespace tilejit::conformance
