#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "ir/support/status.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/harness/random_graph.h"
#include "tests/conformance/harness/subject.h"
#include "tests/conformance/harness/thread_pool.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

class GraphTest : public TargetTest {};
RUN_ON_EVERY_TARGET(GraphTest);

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text ? std::stoull(text) : otherwise;
}

absl::Status CheckRandomGraph(const Target& target, uint64_t seed, Sharpness& sharpness) {
  const RandomGraph graph = MakeRandomGraph(seed);
  absl::StatusOr<Subject> subject = Subject::Make(target.options, graph.text);
  const absl::Status status =
      subject.ok() ? subject->Check(graph.sizes, graph.layouts, seed, sharpness) : subject.status();
  return Prefixed(status, "TILEJIT_RANDOM_SEED=", seed, " TILEJIT_RANDOM_GRAPHS=1\n", graph.text);
}

TEST_P(GraphTest, RandomGraphsMatchTheReference) {
  const uint64_t first = FromEnvironment("TILEJIT_RANDOM_SEED", 0);
  const uint64_t count = FromEnvironment("TILEJIT_RANDOM_GRAPHS", 200 / target().thinning);
  Sharpness sharpness;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    // A crash would lose the message of a failed expectation.
    std::cout << "seed " << seed << std::endl;
    EXPECT_TRUE(Passes(CheckRandomGraph(target(), seed, sharpness)));
  }
  if (count >= 50 && sharpness.elements > 0) {
    EXPECT_GT(sharpness.share(), 0.8);
  }
}

std::vector<std::string> Examples() {
  std::vector<std::string> texts;
  for (const auto& file : std::filesystem::directory_iterator(TILEJIT_SOURCE_DIR "/examples")) {
    if (file.path().extension() != ".tj") continue;
    // Its tokens depend on each other, and its sizes too. transformers is its reference.
    if (file.path().stem() == "qwen3_block") continue;
    texts.push_back((std::ostringstream() << std::ifstream(file.path()).rdbuf()).str());
  }
  std::ranges::sort(texts);
  return texts;
}

// The first dimension counts tokens. The others get sizes that fill no vector.
Sizes SizesFor(const ir::Graph& graph, int64_t tokens, int64_t size) {
  Sizes sizes;
  for (const std::string& name : graph.dim_names()) {
    sizes.emplace(name, sizes.empty() ? tokens : size + 18 * (sizes.size() - 1));
  }
  return sizes;
}

absl::Status CheckExample(const Target& target, const std::string& text) {
  TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make(target.options, text));
  Sharpness sharpness;
  for (int64_t tokens : {0, 1, 7, 33}) {
    const Layout layout = tokens == 7 ? Layout::kSliced : Layout::kDense;
    TJ_RETURN_IF_ERROR(
        subject.Check(SizesFor(subject.graph(), tokens, 21), {layout}, tokens, sharpness));
  }
  if (sharpness.share() > 0.7) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("only ", sharpness.share(), " of the bounds are sharp"));
}

TEST_P(GraphTest, ExamplesMatchTheReference) {
  const std::vector<std::string> texts = Examples();
  ASSERT_GE(texts.size(), 7);
  const int step = target().thinning > 4 ? 5 : 1;
  for (int i = target().name.size() % step; i < texts.size(); i += step) {
    EXPECT_TRUE(Passes(CheckExample(target(), texts[i]))) << texts[i];
  }
}

absl::Status CompareAllBits(const Arrays& a, const Arrays& b) {
  for (int i = 0; i < a.size(); ++i) {
    TJ_RETURN_IF_ERROR(Prefixed(CompareBits(a[i], b[i]), "output ", i, ": "));
  }
  return absl::OkStatus();
}

absl::Status CheckThreadCounts(const Target& target, const std::string& text, ThreadPool& eight) {
  TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make(target.options, text));
  Random random(1);
  const Arrays inputs = RandomInputs(subject.graph(), SizesFor(subject.graph(), 300, 27), random);
  SerialPool one;
  TJ_ASSIGN_OR_RETURN(const Arrays serial, subject.Run(inputs, {Layout::kDense}, &one));
  TJ_ASSIGN_OR_RETURN(const Arrays threaded, subject.Run(inputs, {Layout::kDense}, &eight));
  return CompareAllBits(threaded, serial);
}

// Long rows and few of them, which tempts a schedule to split a sum between threads.
constexpr char kDeepSums[] = R"(
  input x: f32[tokens, width]
  input w: f32[400, 40*width]
  flat = reshape(slice(x, 0, 120, axis=0), [3, 40*width])
  output y = linear(flat, w)
  output total = row_sum(reshape(w, [-1]))
)";

TEST_P(GraphTest, BitsDoNotDependOnTheThreadCount) {
  if (target().on_qemu()) GTEST_SKIP() << "it runs its tasks on one thread";
  ThreadPool eight(8);
  std::vector<std::string> texts = Examples();
  texts.insert(texts.begin(), kDeepSums);
  for (int i = 0; i < texts.size(); i += target().thinning) {
    EXPECT_TRUE(Passes(CheckThreadCounts(target(), texts[i], eight))) << texts[i];
  }
  if (target().refuses.empty()) {
    EXPECT_GT(eight.parallel_runs(), 0);
  }
}

// Keeps the rows from `first` on of each array that has one row for each of `tokens` tokens.
Arrays LastTokens(Arrays arrays, int64_t tokens, int64_t first) {
  for (reference::Array& array : arrays) {
    if (array.shape[0] != tokens) continue;
    array.data.erase(array.data.begin(), array.data.begin() + array.data.size() / tokens * first);
    array.shape[0] -= first;
  }
  return arrays;
}

absl::Status CheckBatchMates(const Target& target, const std::string& text, int64_t tokens) {
  engine::Options options = target.options;
  options.batch_invariant = true;
  TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make(options, text));
  Random random(2);
  const Arrays inputs =
      RandomInputs(subject.graph(), SizesFor(subject.graph(), tokens, 37), random);
  TJ_ASSIGN_OR_RETURN(const Arrays batch, subject.Run(inputs, {Layout::kDense}));
  for (int64_t kept : {1, 9}) {
    const int64_t first = tokens - kept;
    TJ_ASSIGN_OR_RETURN(const Arrays few,
                        subject.Run(LastTokens(inputs, tokens, first), {Layout::kDense}));
    TJ_RETURN_IF_ERROR(CompareAllBits(few, LastTokens(batch, tokens, first)));
  }
  return absl::OkStatus();
}

// In f32, so that no rounding to a narrow type hides a change in the order of a sum.
constexpr char kDeepLayer[] = R"(
  dynamic tokens
  input x: f32[tokens, hidden]
  weight widen: f32[20*hidden, hidden]
  weight router: f32[20*hidden, 4]
  weight gate: f32[4, 1, 20*hidden]
  h = layer_norm(gelu(linear(x, widen)))
  weights, ids = route(matmul(h, router), k=2)
  rows, groups = dispatch(h, ids, experts=4)
  output y = combine(linear(rows, gate, groups=groups), groups, weights)
)";

// With one static token, the weight's tile has the shape of a row's, and may share its loop.
constexpr char kSharedLoop[] = R"(
  input x: f32[tokens, 1024]
  weight g: f32[1024]
  e = exp(g)
  output y = row_sum(x * e) * e
)";

TEST_P(GraphTest, BitsDoNotDependOnBatchMates) {
  for (int64_t tokens : {10, 11, 12})
    EXPECT_TRUE(Passes(CheckBatchMates(target(), kSharedLoop, tokens)));
  std::vector<std::string> texts = Examples();
  texts.insert(texts.begin(), kDeepLayer);
  for (int i = 0; i < texts.size(); i += target().thinning) {
    EXPECT_TRUE(Passes(CheckBatchMates(target(), texts[i], i == 0 ? 512 : 150))) << texts[i];
  }
}

absl::Status Check(const Target& target, const std::string& text, const Sizes& sizes,
                   absl::Span<const Layout> layouts) {
  TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make(target.options, text));
  Sharpness sharpness;
  return subject.Check(sizes, layouts, 0, sharpness);
}

// An approximation can be poor in a narrow range, which the sweeps have too few values to find.
TEST_P(GraphTest, FunctionsAreAccurateEverywhere) {
  for (std::string op : {"exp", "log", "tanh", "erf", "softplus", "sin", "cos"}) {
    const std::string text = "input wild: f32[n]\noutput y = " + op + "(wild)";
    EXPECT_TRUE(Passes(Check(target(), text, {{"n", 300000}}, {Layout::kDense}))) << op;
  }
}

// Sizes past those of any tile, panel or task, so that every loop runs more than once.
TEST_P(GraphTest, LargeMatmulsMatchTheReference) {
  const auto check = [&](const std::string& type, const Sizes& sizes) -> absl::Status {
    const std::string text = "input x: " + type + "[m, k]\nweight w: " + type +
                             "[n, k]\nweight b: " + type +
                             "[k, n]\noutput y = linear(x, w)\noutput z = matmul(x, b)\n";
    return Check(target(), text, sizes, {Layout::kDense, Layout::kPadded});
  };
  for (const char* type : {"f32", "bf16", "i8"}) {
    EXPECT_TRUE(Passes(check(type, {{"m", 530}, {"n", 200}, {"k", 9}}))) << type;
    EXPECT_TRUE(Passes(check(type, {{"m", 2}, {"n", 2100}, {"k", 70}}))) << type;
    EXPECT_TRUE(Passes(check(type, {{"m", 19}, {"n", 35}, {"k", 4100}}))) << type;
    EXPECT_TRUE(Passes(check(type, {{"m", 1}, {"n", 11}, {"k", 4100}}))) << type;
  }
}

}  // namespace
}  // namespace tilejit::conformance
