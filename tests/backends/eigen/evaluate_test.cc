// What the fallback promises about memory and about its two builds. Its results are compared with
// the reference in tests/conformance.

#include "backends/eigen/evaluate.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <new>
#include <string>
#include <vector>

#include "absl/strings/match.h"

#include "frontends/text/parse.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"
#include "tests/support/status_matchers.h"

namespace {

// Temporaries and scratch are the only aligned allocations in this program.
struct {
  int64_t live = 0;
  int64_t peak = 0;
  int64_t allocations_left = std::numeric_limits<int64_t>::max();
} heap;

}  // namespace

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  void* memory;
  if (heap.allocations_left-- <= 0 ||
      posix_memalign(&memory, static_cast<size_t>(alignment), bytes) != 0) {
    throw std::bad_alloc();
  }
  heap.live += malloc_usable_size(memory);
  heap.peak = std::max(heap.peak, heap.live);
  return memory;
}

void operator delete(void* memory, std::align_val_t) noexcept {
  heap.live -= malloc_usable_size(memory);
  std::free(memory);
}

namespace tilejit::eigen {
namespace {

using test::FailsWith;
using testing::Each;
using testing::ElementsAre;

constexpr int64_t kMiB = 1 << 20;

class EvaluateTest : public testing::Test {
 protected:
  EvaluateTest() { heap = {}; }
  ~EvaluateTest() override { EXPECT_EQ(heap.live, 0); }

  // The graph has one output, of f32.
  absl::Status Run(const char* text, std::vector<void*> inputs, std::vector<float>& output) {
    TJ_ASSIGN_OR_RETURN(const ir::Graph graph, text::ParseGraph(text, "graph"));
    TJ_ASSIGN_OR_RETURN(const auto primitives, ir::Specialize(graph, {.inputs = storage_}));
    std::vector<Buffer> buffers;
    for (void* data : inputs) buffers.push_back({data});
    SerialPool pool;
    return Evaluate(primitives, buffers, {Buffer{output.data()}}, {}, pool, options_);
  }

  std::vector<ir::Storage> storage_;
  EvaluateOptions options_;
};

TEST_F(EvaluateTest, WeightsAreNeverCopiedWhole) {
  std::vector<float> x(8 * 2048, 1);
  std::vector<uint16_t> halves(2048 * 2048, 0x3F80);
  std::vector<int8_t> bytes(2048 * 2048, 1);
  std::vector<float> y(8 * 2048);
  ASSERT_OK(Run(R"(
      input x: f32[8, 2048]
      weight h: bf16[2048, 2048]
      weight q: i8[2048, 2048]
      output y = linear(x, h) + matmul(x, h) + linear(x, q) + matmul(x, q))",
                {x.data(), halves.data(), bytes.data()}, y));
  EXPECT_THAT(y, Each(4 * 2048));
  EXPECT_LT(heap.peak, kMiB);
}

TEST_F(EvaluateTest, EmptyExpertsReadNoWeights) {
  float x[] = {1, 2};
  int32_t ids[] = {1, 1};
  float used = 10;
  float* experts[] = {nullptr, &used, nullptr};
  std::vector<float> y(2);
  storage_ = {{}, {}, {.sliced = true}};
  ASSERT_OK(Run(R"(
      input x: f32[2, 1]
      input ids: i32[2]
      weight w: f32[3, 1, 1]
      rows, groups = dispatch(x, ids, experts=3)
      output y = linear(rows, w, groups=groups))",
                {x, ids, experts}, y));
  EXPECT_THAT(y, ElementsAre(10, 20));
}

TEST_F(EvaluateTest, ViewsMoveNoData) {
  std::vector<float> x(1024 * 1024, 1);
  std::vector<float> y(32 * 16);
  ASSERT_OK(Run(R"(
      input x: f32[1024, 1024]
      output y = row_sum(reshape(slice(transpose(x), step=2, axis=0), [32, 16, 1024])))",
                {x.data()}, y));
  EXPECT_THAT(y, Each(1024));
  EXPECT_LT(heap.peak, kMiB / 4);
}

TEST_F(EvaluateTest, DeadTemporariesAreFreedOrReused) {
  std::vector<float> x(kMiB, 1);
  std::vector<float> y(kMiB);
  ASSERT_OK(Run(R"(
      input x: f32[1048576]
      a = cast(cast(x + 1, i32) * 3, f32)
      output y = cast(cast(a + a, i32) - 5, f32))",
                {x.data()}, y));
  EXPECT_THAT(y, Each(7));
  EXPECT_LT(heap.peak, 9 * kMiB);  // Two temporaries.
}

TEST_F(EvaluateTest, AnyAllocationMayFailAndOutputsStayUntouched) {
  std::vector<float> x(6, 1);
  std::vector<float> y(4, -1);
  int allowed = 0;
  for (;; ++allowed) {
    heap.allocations_left = allowed;
    const absl::Status status =
        Run("input x: f32[2, 3]\noutput y = linear(x, x) + row_sum(x)", {x.data()}, y);
    if (status.ok()) break;
    ASSERT_THAT(status, FailsWith(absl::StatusCode::kResourceExhausted, "out of memory"));
    ASSERT_THAT(y, Each(-1));
    ASSERT_EQ(heap.live, 0);
  }
  EXPECT_GE(allowed, 3);
  EXPECT_THAT(y, Each(6));
}

#ifdef __x86_64__
// The square of 1 + 2^-12 has a last bit of 2^-24, which only a fused multiply-add keeps.
TEST_F(EvaluateTest, EachBuildRunsWhenItShould) {
  const auto last_bit = [&](Isa max_isa) {
    std::vector<float> x(16);
    std::vector<float> w(16);
    x[0] = -1;
    w[0] = 1 + 0x1p-11;
    x[8] = w[8] = 1 + 0x1p-12;
    w.insert(w.end(), 16, 0);
    std::vector<float> y(2, -1);
    options_.max_isa = max_isa;
    EXPECT_OK(Run("input x: f32[16]\ninput w: f32[2, 16]\noutput y = linear(x, w)",
                  {x.data(), w.data()}, y));
    return y[0];
  };
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  EXPECT_EQ(last_bit(Isa::kAvx2), has_avx2 ? 0x1p-24 : 0);
#ifndef __FMA__
  EXPECT_EQ(last_bit(Isa::kBaseline), 0);
#endif
}
#endif

// Equal terms are the worst case: once the sum is large, each one is rounded the same way.
TEST_F(EvaluateTest, LongSumsDoNotDrift) {
  constexpr int64_t kTerms = 1 << 23;
  std::vector<float> ones(kTerms, 1), tenths(kTerms, 0.1f);
  const auto expect_sums = [&](const char* op, int rows, int columns, int64_t depth) {
    const std::string w = absl::StartsWith(op, "matmul") ? absl::StrCat(depth, ", ", columns)
                                                         : absl::StrCat(columns, ", ", depth);
    const std::string text = absl::StrCat("input x: f32[", rows, ", ", depth, "]\ninput w: f32[", w,
                                          "]\noutput y = ", op);
    std::vector<float> y(rows * columns);
    ASSERT_OK(Run(text.c_str(), {ones.data(), tenths.data()}, y));
    const double exact = double{0.1f} * depth;
    EXPECT_THAT(y, Each(testing::FloatNear(exact, exact * 1e-5))) << text;
  };
  expect_sums("row_sum(x * w)", 1, 1, kTerms - 1);
  for (const char* op : {"linear(x, w)", "matmul(x, w)"}) {
    expect_sums(op, 1, 1, kTerms - 1);
    expect_sums(op, 2, 3, kTerms / 3);
    expect_sums(op, 12, 2, kTerms / 12);
    expect_sums(op, 13, 200, 2 * 4096);
  }
}

}  // namespace
}  // namespace tilejit::eigen
