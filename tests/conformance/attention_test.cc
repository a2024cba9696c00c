// Attention over more keys than a block or a part holds, and what fusing it promises.

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/substitute.h"

#include "ir/support/status.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/harness/subject.h"
#include "tests/conformance/harness/thread_pool.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

using reference::Array;
using reference::Number;

class AttentionTest : public TargetTest {
 protected:
  bool fuses() const { return target().options.target == engine::Target::kCpu; }
};
RUN_ON_EVERY_TARGET(AttentionTest);

class FusedAttentionTest : public TargetTest {};
std::vector<Target> HostCpuTargets() {
  std::vector<Target> targets = Targets();
  std::erase_if(targets, [](const Target& one) {
    return one.options.target != engine::Target::kCpu || one.on_qemu();
  });
  return targets;
}
INSTANTIATE_TEST_SUITE_P(Conformance, FusedAttentionTest, testing::ValuesIn(HostCpuTargets()),
                         [](const auto& info) { return info.param.name; });

// Two heads share a cache whose rows have another head between them.
std::string AttentionGraph(const std::string& q, const std::string& cache, const std::string& y) {
  return absl::Substitute(R"(
    dynamic queries, keys
    input q: $0[2, queries, 32]
    weight all_k: $1[keys, 2, 32]
    weight all_v: $1[keys, 2, 32]
    k = transpose(slice(all_k, 1, axis=1), [1, 0, 2])
    v = transpose(slice(all_v, 1, axis=1), [1, 0, 2])
    key = arange(keys)
    own = reshape(arange(queries) + (keys - queries), [queries, 1])
    output y = $2
  )",
                          q, cache, y);
}

// Hides keys 200 to 799.
constexpr char kHole[] = "attention(q, k, v, mask=abs(key - 499.5) > 300)";
constexpr char kAdditiveHole[] =
    "attention(q, k, v, mask=where(abs(key - 499.5) < 300, -inf, 0.5))";
constexpr char kWindow[] = "attention(q, k, v, window=300)";
constexpr char kAlibi[] =
    "matmul(softmax(where(key > own, -inf, linear(q, k) + (key - own) / 64.0)), v)";

TEST_P(AttentionTest, LongCachesMatchTheReference) {
  const std::string texts[] = {
      AttentionGraph("f32", "f16", "attention(q, k, v, causal=true)"),
      AttentionGraph("bf16", "bf16", kWindow),
      AttentionGraph("f32", "q8_0", kHole),
      AttentionGraph("f32", "f32", kAlibi),
      AttentionGraph("f16", "q4_0", kAdditiveHole),
      AttentionGraph("f32", "f16",
                     "attention(q, k, v, mask=gather(sin(arange(32)), clamp(own - key, 0, 31)))"),
      // Each key scores higher than the last, so every block rescales all the sums before it.
      AttentionGraph("f32", "bf16",
                     "attention(q, k, transpose(transpose(v) * 1), mask=key / 16.0)"),
  };
  for (int i : target().Share(std::size(texts), target().name.size())) {
    ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, texts[i]));
    Sharpness sharpness;
    for (const auto& [queries, keys] : {std::pair(1, 1601), {3, 830}, {70, 333}}) {
      EXPECT_TRUE(Passes(
          subject.Check({{"queries", queries}, {"keys", keys}}, {Layout::kDense}, i, sharpness)))
          << texts[i];
    }
  }
}

TEST_P(FusedAttentionTest, HiddenBlocksAreNeverRead) {
  const std::tuple<std::string, int, int> cases[] = {
      {kHole, 256, 768},
      {kAdditiveHole, 256, 768},
      {kWindow, 0, 512},
      {"matmul(softmax(where(key < own - 500, linear(q, k), -inf)), v)", 500, 1000}};
  for (int i : target().Share(std::size(cases), target().name.size())) {
    const auto& [y, begin, end] = cases[i];
    ASSERT_OK_AND_ASSIGN(Subject subject,
                         Subject::Make(target().options, AttentionGraph("f32", "f32", y)));
    Random random(3);
    Arrays inputs = RandomInputs(subject.graph(), {{"queries", 20}, {"keys", 1000}}, random);
    ASSERT_OK_AND_ASSIGN(const Arrays clean, subject.Run(inputs, {Layout::kDense}));
    std::fill_n(&inputs[2].data[begin * 64], (end - begin) * 64, Number::Float(reference::kNaN));
    ASSERT_OK_AND_ASSIGN(const Arrays poisoned, subject.Run(inputs, {Layout::kDense}));
    EXPECT_OK(CompareBits(poisoned[0], clean[0])) << y;
  }
}

// The first `count` indices of an axis from `first` on.
Array Cut(const Array& x, int axis, int64_t first, int64_t count) {
  reference::Shape shape = x.shape;
  shape[axis] = count;
  return Array::Generate(x.dtype, shape, [&](reference::Shape index) {
    index[axis] += first;
    return x.At(index);
  });
}

TEST_P(AttentionTest, AQuerysBitsAreTheSameInAPromptAndInAStep) {
  engine::Options options = target().options;
  options.batch_invariant = true;
  const std::string text = AttentionGraph("f32", "f16", kWindow);
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(options, text));
  constexpr int kQueries = 150, kPast = 500;
  Random random(4);
  const Arrays all =
      RandomInputs(subject.graph(), {{"queries", kQueries}, {"keys", kPast + kQueries}}, random);
  ASSERT_OK_AND_ASSIGN(const Arrays prompt, subject.Run(all, {Layout::kDense}));
  // Elsewhere, the keys that come after a query count as its batch's shape.
  for (const int query :
       fuses() ? std::vector{0, 12, 77, kQueries - 1} : std::vector{kQueries - 1}) {
    const int keys = kPast + query + 1;
    const Arrays inputs = {Cut(all[0], 1, query, 1), Cut(all[1], 0, 0, keys),
                           Cut(all[2], 0, 0, keys)};
    ASSERT_OK_AND_ASSIGN(const Arrays step, subject.Run(inputs, {Layout::kDense}));
    EXPECT_OK(CompareBits(step[0], Cut(prompt[0], 1, query, 1))) << query;
  }
}

TEST_P(FusedAttentionTest, ThreadsShareALongCacheWithoutChangingABit) {
  ASSERT_OK_AND_ASSIGN(
      Subject subject,
      Subject::Make(target().options, AttentionGraph("f32", "f16", "attention(q, k, v)")));
  Random random(5);
  const Arrays inputs = RandomInputs(subject.graph(), {{"queries", 1}, {"keys", 3000}}, random);
  SerialPool one;
  ThreadPool eight(8);
  ASSERT_OK_AND_ASSIGN(const Arrays serial, subject.Run(inputs, {Layout::kDense}, &one));
  ASSERT_OK_AND_ASSIGN(const Arrays threaded, subject.Run(inputs, {Layout::kDense}, &eight));
  EXPECT_OK(CompareBits(threaded[0], serial[0]));
  EXPECT_GT(eight.parallel_runs(), 0);
}

TEST_P(AttentionTest, AGrowingCacheCompilesNothing) {
  ASSERT_OK_AND_ASSIGN(Subject subject,
                       Subject::Make(target().options, AttentionGraph("f32", "f16", kWindow)));
  Sharpness sharpness;
  for (const int keys : {1, 2, 17, 129, 1025}) {
    EXPECT_OK(subject.Check({{"queries", 1}, {"keys", keys}}, {Layout::kDense}, keys, sharpness));
  }
  EXPECT_EQ(subject.counters().compiles, target().options.target != engine::Target::kEigen);
}

}  // namespace
}  // namespace tilejit::conformance
