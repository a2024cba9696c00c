// Several ranks, as threads, against the reference's result for the same graph without sharding.

#include <algorithm>
#include <future>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"

#include "engine/ranks/communicator.h"
#include "engine/ranks/local_transport.h"
#include "ir/support/status.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/harness/subject.h"
#include "tests/conformance/reference/interpret.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

constexpr int64_t kExperts = 7;

// What starts with `$` is all that sharding changes.
constexpr char kFloatLayer[] = R"(
  dynamic tokens
  input x: f32[tokens, 21]
  input logits: f32[tokens, 7]
  weight gate: f32[$local, 19, 21]
  weight bias: f32[$local, 19]
  weight down: f32[$local, 21, 19]
  $input
  weights, ids = route(logits, k=3, renormalize=true)
  rows, groups = dispatch(x, ids, experts=7$map)
  h = silu(linear(rows, gate, bias=bias, groups=groups))
  output y = combine(linear(h, down, groups=groups), groups, weights)
)";

constexpr char kInt8Layer[] = R"(
  dynamic tokens
  input x: bf16[tokens, 40]
  input slots_of_7: i64[tokens, 2]
  weight up: i8[$local, 17, 40]
  $input
  codes, scale = quantize(x)
  rows, scales, groups = dispatch(codes, slots_of_7, experts=7, scale=scale$map)
  output y = combine(cast(linear(rows, up, groups=groups, x_scale=scales), bf16), groups)
)";

class RanksTest : public TargetTest {
 protected:
  absl::StatusOr<Subject> Make(const std::string& text) const {
    engine::Options options = target().options;
    options.batch_invariant = true;
    options.threads = 1;
    return Subject::Make(options, text);
  }

  void CheckLayer(absl::string_view text, const std::vector<std::vector<int64_t>>& calls) const;
};

std::vector<Target> OneOfEachKind() {
  std::vector<Target> targets = Targets();
  std::erase_if(targets, [](const Target& target) { return !target.options.cpu_isa.empty(); });
  return targets;
}
INSTANTIATE_TEST_SUITE_P(Conformance, RanksTest, testing::ValuesIn(OneOfEachKind()),
                         [](const auto& info) { return info.param.name; });

// The outputs of each rank.
absl::StatusOr<std::vector<Arrays>> RunOnRanks(Subject& subject,
                                               const std::vector<Arrays>& inputs) {
  std::vector<std::future<absl::StatusOr<Arrays>>> running;
  for (auto& transport : engine::MakeLocalTransports(inputs.size())) {
    running.push_back(std::async(std::launch::async, [&, own = std::move(transport)]() mutable {
      engine::Communicator communicator(std::move(own), {.timeout = std::chrono::minutes(5)});
      return subject.Run(inputs[communicator.rank()], {Layout::kDense}, nullptr, &communicator);
    }));
  }
  std::vector<Arrays> outputs;
  for (auto& rank : running) {
    TJ_ASSIGN_OR_RETURN(outputs.emplace_back(), rank.get());
  }
  return outputs;
}

// These indices of the first axis. For -1, values that would spoil any result that they reached.
reference::Array Pick(const reference::Array& array, const std::vector<int64_t>& indices) {
  reference::Shape shape = array.shape;
  shape[0] = indices.size();
  const reference::Number poison = Literal(array.dtype, {1}, {1e30}).data[0];
  return reference::Array::Generate(array.dtype, shape, [&](reference::Shape index) {
    index[0] = indices[index[0]];
    return index[0] < 0 ? poison : array.At(index);
  });
}

// Each of `calls` is the token counts of the ranks, and has a map of its own.
void RanksTest::CheckLayer(absl::string_view text,
                           const std::vector<std::vector<int64_t>>& calls) const {
  const int64_t ranks = calls[0].size();
  const int64_t local = kExperts / ranks + 1;
  ASSERT_OK_AND_ASSIGN(Subject whole, Make(absl::StrReplaceAll(
                                          text, {{"$local", "7"}, {"$input", ""}, {"$map", ""}})));
  ASSERT_OK_AND_ASSIGN(
      Subject sharded,
      Make(absl::StrReplaceAll(text, {{"$local", "local"},
                                      {"$map", ", map=map_of_7"},
                                      {"$input", "input map_of_7: i32[ranks, local]"}})));
  Random random(ranks);
  for (const std::vector<int64_t>& tokens : calls) {
    const Sizes sizes = {{"tokens", std::reduce(tokens.begin(), tokens.end())}};
    const Arrays all = RandomInputs(whole.graph(), sizes, random);
    ASSERT_OK_AND_ASSIGN(const Arrays wanted,
                         reference::Interpret(whole.graph(), {sizes.at("tokens")}, all));
    ASSERT_OK_AND_ASSIGN(const Arrays on_one_rank, whole.Run(all, {Layout::kDense}));
    const reference::Array map =
        RandomInputs(sharded.graph(), {{"tokens", 0}, {"ranks", ranks}, {"local", local}}, random)
            .back();

    std::vector<Arrays> inputs(ranks);
    std::vector<std::vector<int64_t>> own_tokens(ranks);
    for (int64_t rank = 0, next = 0; rank < ranks; ++rank) {
      while (own_tokens[rank].size() < tokens[rank]) own_tokens[rank].push_back(next++);
      std::vector<int64_t> own_experts;
      for (reference::Number expert : map.row(rank)) own_experts.push_back(expert.integer);
      for (size_t i = 0; i < all.size(); ++i) {
        const bool per_expert = whole.graph().inputs()[i].is_weight;
        inputs[rank].push_back(Pick(all[i], per_expert ? own_experts : own_tokens[rank]));
      }
      inputs[rank].push_back(map);
    }
    ASSERT_OK_AND_ASSIGN(const std::vector<Arrays> outputs, RunOnRanks(sharded, inputs));
    for (int64_t rank = 0; rank < ranks; ++rank) {
      EXPECT_OK(Compare(outputs[rank][0], Pick(wanted[0], own_tokens[rank]))) << "rank " << rank;
      EXPECT_OK(CompareBits(outputs[rank][0], Pick(on_one_rank[0], own_tokens[rank])));
    }
  }
  EXPECT_LE(sharded.counters().compiles, 1) << "the busiest rank keeps to one size class";
}

TEST_P(RanksTest, ShardedLayerHasTheBitsOfOneRank) {
  CheckLayer(kFloatLayer, {{4, 0}, {3, 9}});
  CheckLayer(kFloatLayer, {{1, 0, 16, 5}});
}

TEST_P(RanksTest, TokensTravelAsInt8AndSlotsMayBeEmpty) {
  CheckLayer(kInt8Layer, {{7, 2, 0}, {0, 0, 11}});
}

TEST_P(RanksTest, TensorParallelMatmulMatchesTheReference) {
  constexpr char kMatmul[] = "input x: f32[5, k]\nweight w: f32[33, k]\noutput y = ";
  ASSERT_OK_AND_ASSIGN(Subject whole, Make(absl::StrCat(kMatmul, "linear(x, w)")));
  ASSERT_OK_AND_ASSIGN(Subject part, Make(absl::StrCat(kMatmul, "allreduce(linear(x, w))")));
  Random random(3);
  const Arrays all = RandomInputs(whole.graph(), {{"k", 3 * 20}}, random);
  std::vector<Arrays> inputs(3);
  for (int rank = 0; rank < 3; ++rank) {
    for (const reference::Array& array : all) {
      inputs[rank].push_back(reference::MapRows(array.dtype, array, 20, [&](reference::Row row) {
        return std::vector(row.begin() + 20 * rank, row.begin() + 20 * (rank + 1));
      }));
    }
  }
  ASSERT_OK_AND_ASSIGN(const Arrays wanted, reference::Interpret(whole.graph(), {3 * 20}, all));
  ASSERT_OK_AND_ASSIGN(const std::vector<Arrays> outputs, RunOnRanks(part, inputs));
  for (const Arrays& output : outputs) {
    EXPECT_OK(Compare(output[0], wanted[0]));
    EXPECT_OK(CompareBits(output[0], outputs[0][0]));
  }
}

}  // namespace
}  // namespace tilejit::conformance
