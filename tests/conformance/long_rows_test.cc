// Rows that are longer than any tile, which the sweeps of ops_test.cc do not reach.

#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/substitute.h"

#include "ir/support/status.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/harness/subject.h"
#include "tests/conformance/reference/interpret.h"

namespace tilejit::conformance {
namespace {

class LongRowTest : public TargetTest {
 protected:
  // The graph's one input is [5, n]: random, rising, falling, all equal, and a few values with NaN.
  absl::Status Check(const std::string& text, const std::vector<int64_t>& widths) const {
    TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make(target().options, text));
    const ir::DType dtype = subject.graph().inputs()[0].dtype;
    const double size = IsFloat(dtype) ? 1000 : Highest(dtype);
    const double odd_one = IsFloat(dtype) ? NAN : Lowest(dtype);
    for (int64_t n : widths) {
      Random random(n);
      std::vector<double> values(5 * n, 3);
      for (int64_t i = 0; i < n; ++i) {
        values[i] = random.Between(-size, size);
        values[n + i] = size * (2.0 * i / n - 1);
        values[2 * n + i] = -values[n + i];
        values[4 * n + i] = random.OneIn(300) ? odd_one : random.Pick({-1.0, -0.0, 0.0, size});
      }
      const Arrays inputs = {Literal(dtype, {5, n}, values)};
      TJ_ASSIGN_OR_RETURN(const Arrays wanted, reference::Interpret(subject.graph(), {n}, inputs));
      TJ_ASSIGN_OR_RETURN(const Arrays got,
                          subject.Run(inputs, {static_cast<Layout>(n % kLayouts)}));
      TJ_RETURN_IF_ERROR(Prefixed(subject.CompareOutputs(got, wanted), text, "\nn = ", n, ": "));
    }
    return absl::OkStatus();
  }

  std::vector<std::string> Types() const {
    const std::vector<std::string> all = {"f32", "bf16", "i32", "f16", "i16", "i8"};
    std::vector<std::string> share;
    for (int i : target().Share(all.size(), 0)) share.push_back(all[i]);
    return share;
  }
};
RUN_ON_EVERY_TARGET(LongRowTest);

// A dynamic row of 1,100 has fewer chunks than k. Most widths end in a part of one.
TEST_P(LongRowTest, TopKMatchesTheReference) {
  for (const std::string& type : Types()) {
    const auto text = [&](const char* dynamic, int k) {
      return absl::Substitute("$0\ninput x: $1[5, n]\nv, i = topk(x, k=$2)\noutput v, i", dynamic,
                              type, k);
    };
    EXPECT_TRUE(Passes(Check(text("dynamic n", 40), {1100, 4096, 9001})));
    EXPECT_TRUE(Passes(Check(text("", 150), {1001, 5003})));
  }
}

TEST_P(LongRowTest, TheFirstOfTheLargestIsFound) {
  for (const std::string& type : Types()) {
    const std::string text = "input x: " + type + "[5, n]\noutput i = row_argmax(x)";
    EXPECT_TRUE(Passes(Check("dynamic n\n" + text, {1025, 4096, 9001})));
    EXPECT_TRUE(Passes(Check(text, {2050})));
  }
}

// Each width has a layout of its own, and with some the rows are columns in memory.
TEST_P(LongRowTest, ReductionsAndTransposesCarryOnFromBlockToBlock) {
  EXPECT_TRUE(Passes(Check(R"(dynamic n
    input x: i16[5, n]
    output sums = row_sum(x)
    output lows = row_min(transpose(x))
    output turned = transpose(x + 1))",
                           {1099, 1100, 2054})));
}

TEST_P(LongRowTest, AFewRowsMeetLongRowsOfAWeight) {
  EXPECT_TRUE(Passes(Check(R"(
    input x: bf16[5, n]
    output y = matmul(transpose(slice(x, start=7, stop=9)), x))",
                           {1375})));
}

TEST_P(LongRowTest, SortsMatchTheReference) {
  for (const std::string& type : Types()) {
    const std::string text = absl::Substitute(R"(dynamic n
      input x: $0[5, n]
      up, up_ids = sort(x)
      down, down_ids = sort(x, descending=true)
      output up, up_ids, down, down_ids)",
                                              type);
    EXPECT_TRUE(Passes(Check(text, {2049})));
  }
}

// A function compiles in its first three widths. Each has a sorting network of its own on a CPU.
TEST_P(LongRowTest, RowsOfAStaticWidthAreSorted) {
  const std::string text = R"(
    input x: f32[5, n]
    up, up_ids = sort(x)
    best, best_ids = topk(x, k=2)
    output up_ids, best_ids)";
  EXPECT_TRUE(Passes(Check(text, {2, 7, 41})));
  EXPECT_TRUE(Passes(Check(text, {136, 523, 1024})));
}

TEST_P(LongRowTest, RunningSumsCarryOnFromTileToTile) {
  const int64_t width = target().is_ascend() ? 2100 : 16500;
  EXPECT_TRUE(Passes(Check("dynamic n\ninput x: i16[5, n]\noutput y = cumsum(x)", {width})));
  EXPECT_TRUE(Passes(Check("input x: f32[5, n]\noutput y = cumsum(abs(x))", {width})));
}

}  // namespace
}  // namespace tilejit::conformance
