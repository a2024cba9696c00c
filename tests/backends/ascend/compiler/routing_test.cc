// Long lists of ids, which the cores check and sort in parts.

#include <algorithm>

#include "absl/strings/str_cat.h"

#include "tests/backends/ascend/compiler/harness.h"

namespace tilejit::ascend {
namespace {

using conformance::Literal;

class RoutingTest : public ChipTest {};
RUN_ON_BOTH_CHIPS(RoutingTest);

// Its outputs show each part of the sort: the tokens, the offsets, the groups and the places.
constexpr char kDispatch[] = R"(
  dynamic tokens
  input x: f32[tokens, 2]
  input slots_of_70: i64[tokens, 3]
  weight w: f32[70, 1, 2]
  weight b: f32[70, 1]
  rows, groups = dispatch(x, slots_of_70, experts=70)
  output rows
  output sizes = group_sizes(groups)
  output y = combine(linear(rows, w, bias=b, groups=groups), groups))";

TEST_P(RoutingTest, ASortInPartsMatchesTheReference) {
  using enum conformance::Layout;
  conformance::Sharpness sharpness;
  for (const auto& [tokens, cores, layout] :
       {std::tuple(129, 1, kDense), {768, 20, kPadded}, {1025, 0, kColumnMajor}}) {
    ASSERT_OK_AND_ASSIGN(auto subject, MakeSubject(kDispatch, cores));
    EXPECT_OK(subject.Check({{"tokens", tokens}}, {layout}, tokens, sharpness));
  }
}

TEST_P(RoutingTest, ASortInPartsIsStableForAnyCountAndSkew) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: i32[tokens, 1]
    input ids: i32[tokens]
    rows, groups = dispatch(x, ids, experts=15)
    output rows)",
                                                         /*typical=*/4096));
  for (int tokens : {0, 1, 17, 2000}) {
    for (int experts_in_use : {1, 15}) {
      std::vector<int32_t> x(tokens), ids(tokens), rows(tokens, -1);
      for (int i = 0; i < tokens; ++i)
        std::tie(x[i], ids[i]) = std::pair(i, i * i % experts_in_use);
      std::vector<int32_t> wanted = x;
      std::ranges::sort(wanted, {}, [&](int token) { return std::pair(ids[token], token); });
      ASSERT_OK(layer.Run({BufferOf(x), BufferOf(ids)}, {BufferOf(rows)}, {tokens}));
      EXPECT_EQ(rows, wanted);
    }
  }
}

TEST_P(RoutingTest, AFewIdsAreCheckedAndSortedWithNoScalarAccess) {
  constexpr int kExperts = 21, kSlots = 3;
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: i16[tokens, 2]
    input ids: i32[tokens, 3]
    rows, groups = dispatch(x, ids, experts=21)
    output rows
    output sizes = group_sizes(groups)
    output y = combine(rows, groups))",
                                                         /*typical=*/64));
  for (const Read& read : All<Read>(layer.program)) {
    EXPECT_TRUE(std::holds_alternative<TileElement>(read.place));
  }
  for (int tokens : {0, 1, 17, 200}) {
    std::vector<int32_t> x(tokens), ids(size_t{kSlots} * tokens), sorted, counts, sums(tokens);
    // Each row is one small i32, whose upper half stays 0.
    for (int i = 0; i < tokens; ++i) x[i] = i + 1;
    // Some are -1 or the count of experts, which both leave a slot empty.
    for (int i = 0; i < std::ssize(ids); ++i) ids[i] = i * (i + 5) % (kExperts + 2) - 1;
    for (int expert = 0; expert < kExperts; ++expert) {
      counts.push_back(std::ranges::count(ids, expert));
      for (int i = 0; i < std::ssize(ids); ++i) {
        if (ids[i] != expert) continue;
        sorted.push_back(x[i / kSlots]);
        sums[i / kSlots] += x[i / kSlots];
      }
    }
    sorted.resize(ids.size());
    std::vector<int32_t> rows(ids.size(), -1), sizes(kExperts, -1), y(tokens, -1);
    ASSERT_OK(layer.Run({BufferOf(x), BufferOf(ids)},
                        {BufferOf(rows), BufferOf(sizes), BufferOf(y)}, {tokens}));
    EXPECT_EQ(rows, sorted);
    EXPECT_EQ(sizes, counts);
    EXPECT_EQ(y, sums);
  }
}

TEST_P(RoutingTest, OnlyWorkThatDoesNotGrowWithEachIdIsLeftToOneCore) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: f16[tokens, 64]
    input chosen: i32[tokens, 8]
    weight w: f16[128, 128, 64]
    rows, groups = dispatch(x, chosen, experts=128)
    weights, ids = route(combine(linear(rows, w, groups=groups), groups), k=8)
    output weights, ids)",
                                                         /*typical=*/512, {.merged = false}));
  std::vector<std::string> few_tasks;
  for (const ir::Plan::Launch& launch : layer.compiled.plan.launches) {
    if (launch.TaskCount({512}) < 32) few_tasks.push_back(launch.name);
  }
  // The check takes a tile of 1,024 ids in each of its four tasks.
  EXPECT_EQ(layer.compiled.plan.launches[0].TaskCount({512}), 4);
  using testing::StartsWith;
  EXPECT_THAT(few_tasks, testing::ElementsAre(StartsWith("check_ids"), StartsWith("first_bad_id"),
                                              StartsWith("work_table")));
}

TEST_P(RoutingTest, TheFirstBadIdIsReportedWhicheverPartHasIt) {
  ASSERT_OK_AND_ASSIGN(auto subject, MakeSubject(R"(
    input x: f32[5, 1]
    input ids: i32[5000]
    output y = gather(x, ids))"));
  for (const auto& [first, id] : {std::pair(0, 5), {500, -1}, {2300, -7}, {4999, 5}}) {
    std::vector<double> ids(5000, 4);
    std::fill(ids.begin() + first, ids.end(), 9);
    ids[first] = id;
    EXPECT_THAT(
        subject.Run({Literal(ir::DType::kF32, {5, 1}, {1}), Literal(ir::DType::kI32, {5000}, ids)},
                    {conformance::Layout::kDense}),
        test::FailsWith(absl::StatusCode::kInvalidArgument,
                        absl::StrCat("the id ", id, " at [", first, "]")));
  }
}

}  // namespace
}  // namespace tilejit::ascend
