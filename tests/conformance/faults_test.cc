// Faults that other projects have shipped, each with the literal result that we promise.

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "ir/support/status.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/harness/subject.h"
#include "tests/conformance/harness/thread_pool.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

using enum ir::DType;
using reference::Array;
using reference::kInfinity;
using reference::kNaN;
using Values = std::vector<double>;

Values Sequence(int count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// Allows each value the error of a few f32 operations.
Array Nearly(Array array) {
  for (reference::Number& number : array.data) number = reference::Loosen(number, 8);
  return array;
}

class FaultTest : public TargetTest {
 protected:
  absl::Status Gives(const char* text, const Arrays& inputs, const Arrays& wanted,
                     TaskPool* pool = nullptr) const {
    TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make(target().options, text));
    for (Layout layout : {Layout::kDense, Layout::kPadded}) {
      TJ_ASSIGN_OR_RETURN(const Arrays got, subject.Run(inputs, {layout}, pool));
      TJ_RETURN_IF_ERROR(subject.CompareOutputs(got, wanted));
    }
    return absl::OkStatus();
  }

  // Subject::Run has checked that the outputs are untouched.
  absl::Status RejectsId(const std::string& text, const Arrays& inputs, int64_t id) const {
    TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make(target().options, text));
    const absl::Status status = subject.Run(inputs, {Layout::kDense}).status();
    if (status.ok()) return absl::DataLossError(absl::StrCat("the id ", id, " was accepted"));
    const bool named = status.message().find(absl::StrCat(id)) != absl::string_view::npos;
    return absl::IsInvalidArgument(status) && named ? absl::OkStatus() : status;
  }
};
RUN_ON_EVERY_TARGET(FaultTest);

TEST_P(FaultTest, SoftmaxSurvivesBlocksOfMinusInfinity) {
  constexpr char kText[] = "input x: f32[1, 4096]\noutput y = softmax(x)";
  Values x(4096, -kInfinity);
  Values y(4096, 0);
  x[4094] = x[4095] = 0;
  y[4094] = y[4095] = 0.5;
  EXPECT_TRUE(Passes(Gives(kText, {Literal(kF32, {1, 4096}, x)}, {Literal(kF32, {1, 4096}, y)})));
  EXPECT_TRUE(Passes(
      Gives(kText, {Literal(kF32, {1, 4096}, {-kInfinity})}, {Literal(kF32, {1, 4096}, {kNaN})})));
}

// The 127 makes the scale 1.
TEST_P(FaultTest, QuantizeRoundsOnce) {
  EXPECT_TRUE(Passes(Gives("input x: f32[1, 4]\nq, scale = quantize(x)\noutput q, scale",
                           {Literal(kF32, {1, 4}, {2.5001, 3.4999, 2.5, 127})},
                           {Literal(kI8, {1, 4}, {3, 3, 2, 127}), Literal(kF32, {1, 1}, {1})})));
}

TEST_P(FaultTest, NarrowingSaturates) {
  EXPECT_TRUE(Passes(Gives("input x: f32[35]\noutput y = cast(round(x), i8)",
                           {Literal(kF32, {35}, {127.6, 300, -300, kNaN, 3e9})},
                           {Literal(kI8, {35}, {127, 127, -128, 0, 127})})));
}

TEST_P(FaultTest, ZeroRowQuantizesToZeros) {
  const Array zeros = Literal(kF32, {1, 33}, {0});
  EXPECT_TRUE(Passes(Gives("input x: f32[1, 33]\nq, scale = quantize(x)\noutput y = q * scale",
                           {zeros}, {zeros})));
}

TEST_P(FaultTest, SquaresOfHalvesDoNotOverflow) {
  EXPECT_TRUE(Passes(Gives("input x: f16[1, 64]\noutput y = rms_norm(x)",
                           {Literal(kF16, {1, 64}, {8000})}, {Literal(kF16, {1, 64}, {1})})));
}

TEST_P(FaultTest, ArgmaxPrefersNaNAndThenTheLowestIndex) {
  constexpr char kText[] = "input x: f32[n]\noutput y = row_argmax(x)";
  EXPECT_TRUE(Passes(Gives(kText, {Literal(kF32, {3}, {1, kNaN, 9})}, {Literal(kI32, {1}, {1})})));
  Values x(33, 0);
  x[3] = x[16] = 5;
  EXPECT_TRUE(Passes(Gives(kText, {Literal(kF32, {33}, x)}, {Literal(kI32, {1}, {3})})));
}

TEST_P(FaultTest, IntegerDivisionNeverTraps) {
  EXPECT_TRUE(
      Passes(Gives("input a: i32[35]\ninput b: i32[35]\noutput y = a / b",
                   {Literal(kI32, {35}, {7, 7, -7, -0x1p31}), Literal(kI32, {35}, {2, 0, 2, -1})},
                   {Literal(kI32, {35}, {3, 0, -3, -0x1p31})})));
}

TEST_P(FaultTest, Int8PairsDoNotSaturate) {
  EXPECT_TRUE(Passes(Gives("input a: i8[4, 64]\ninput b: i8[64, 4]\noutput y = matmul(a, b)",
                           {Literal(kI8, {4, 64}, {127}), Literal(kI8, {64, 4}, {127})},
                           {Literal(kI32, {4, 4}, {1032256})})));
}

TEST_P(FaultTest, NaNLogitsGiveDistinctIdsAndSpareOtherTokens) {
  Values logits(16, kNaN);
  std::iota(logits.begin() + 8, logits.end(), 0);
  logits[9] = logits[15];
  EXPECT_TRUE(Passes(Gives(R"(
      input logits: f32[2, 8]
      weights, ids = route(logits, k=2, renormalize=true)
      output weights, ids)",
                           {Literal(kF32, {2, 8}, logits)},
                           {Nearly(Literal(kF32, {2, 2}, {kNaN, kNaN, 0.5, 0.5})),
                            Literal(kI32, {2, 2}, {0, 1, 1, 7})})));
}

TEST_P(FaultTest, FiniteLogitsNeverGiveNaNWeights) {
  EXPECT_TRUE(
      Passes(Gives(R"(
      input logits: f32[2, 4]
      a, a_ids = route(logits, k=2, score=softmax, renormalize=true)
      b, b_ids = route(logits, k=2, score=sigmoid, renormalize=true)
      c, c_ids = route(logits, k=2, score=sqrt_softplus, renormalize=true)
      output is_nan = (a != a) + (b != b) + (c != c))",
                   {Literal(kF32, {2, 4}, {-3e38, -3e38, -200, -200, 3e38, -3e38, 3e38, 0})},
                   {Literal(kBool, {2, 2}, {0})})));
}

// Experts that change nothing, so y is x times the sum of the token's weights.
constexpr char kIdentityExperts[] = R"(
    input x: f32[tokens, 2]
    input ids: i32[tokens, k]
    input weights: f32[tokens, k]
    weight w: f32[4, 2, 2]
    rows, groups = dispatch(x, ids, experts=4)
    output y = combine(linear(rows, w, groups=groups), groups, weights)
    output sizes = group_sizes(groups))";

TEST_P(FaultTest, SizesOfGroupsAreChecked) {
  constexpr char kText[] = R"(
      input x: f32[rows, 1]
      input sizes: i64[3]
      weight w: f32[3, 1, 1]
      output y = linear(x, w, groups=grouping(sizes)))";
  const auto inputs = [](const Values& sizes) {
    return Arrays{Literal(kF32, {4, 1}, {1, 2, 3, kNaN}), Literal(kI64, {3}, sizes),
                  Literal(kF32, {3, 1, 1}, {10, 100, 1000})};
  };
  const auto gives = [&](const Values& sizes, const Values& y) {
    return Passes(Gives(kText, inputs(sizes), {Literal(kF32, {4, 1}, y)}));
  };
  EXPECT_TRUE(gives({1, 0, 2}, {10, 2000, 3000, 0}));
  EXPECT_TRUE(gives({0, 4, 0}, {100, 200, 300, kNaN}));
  EXPECT_TRUE(gives({0, 0, 0}, {0}));
  EXPECT_TRUE(Passes(RejectsId(kText, inputs({2, -7, 1}), -7)));
  EXPECT_TRUE(Passes(RejectsId(kText, inputs({2, 0, 3}), 3)));
  EXPECT_TRUE(Passes(RejectsId(kText, inputs({1, 0x1p32, 1}), int64_t{1} << 32)));
}

TEST_P(FaultTest, TokenMayNameAnExpertTwice) {
  const Array x = Literal(kF32, {4, 2}, Sequence(8));
  EXPECT_TRUE(Passes(Gives(kIdentityExperts,
                           {x, Literal(kI32, {4, 2}, {1, 1}), Literal(kF32, {4, 2}, {0.25, 0.75}),
                            Literal(kF32, {4, 2, 2}, {1, 0, 0, 1})},
                           {x, Literal(kI32, {4}, {0, 8, 0, 0})})));
}

TEST_P(FaultTest, EmptyExpertsAndSlotsLeaveNoPoison) {
  const Values ids = {0, -1, -1, 4, 4, 3, -1, -1, -1, -1, 4, 0, 0, 4, 4, 4};
  Values weights;
  for (double id : ids) weights.push_back(id == 0 || id == 3 ? 1 : kNaN);
  Values w(16, kNaN);
  for (int expert : {0, 3}) std::ranges::copy(Values{1, 0, 0, 1}, w.begin() + 4 * expert);
  const Array x = Literal(kF32, {4, 2}, Sequence(8));
  EXPECT_TRUE(Passes(Gives(
      kIdentityExperts,
      {x, Literal(kI32, {4, 4}, ids), Literal(kF32, {4, 4}, weights), Literal(kF32, {4, 2, 2}, w)},
      {x, Literal(kI32, {4}, {3, 0, 0, 1})})));
}

// Zero logits all score 0.5, so with the bias the scores are -1, -2, -5 and -6.
TEST_P(FaultTest, ExcludedGroupsLoseToNegativeScores) {
  EXPECT_TRUE(
      Passes(Gives(R"(
      input logits: f32[1, 4]
      input bias: f32[4]
      weights, ids = route(logits, k=2, score=sigmoid, bias=bias, expert_groups=2, top_groups=1)
      output ids)",
                   {Literal(kF32, {1, 4}, {0}), Literal(kF32, {4}, {-1.5, -2.5, -5.5, -6.5})},
                   {Literal(kI32, {1, 2}, {0, 1})})));
}

TEST_P(FaultTest, DispatchKeepsTokenOrderOnAnyThreadCount) {
  const Array x = Literal(kF32, {64, 1024}, Sequence(64 * 1024));
  for (int threads : {1, 8}) {
    ThreadPool pool(threads);
    EXPECT_TRUE(Passes(Gives(R"(
        input x: f32[64, 1024]
        input ids: i32[64]
        rows, groups = dispatch(x, ids, experts=8)
        output rows)",
                             {x, Literal(kI32, {64}, {5})}, {x}, &pool)));
  }
}

// Only (1e8 - 1e8) + 1 gives 1, and the experts' order would add the 1 first.
TEST_P(FaultTest, CombineAddsInSlotOrder) {
  EXPECT_TRUE(
      Passes(Gives(kIdentityExperts,
                   {Literal(kF32, {1, 2}, {1}), Literal(kI32, {1, 3}, {3, 2, 0}),
                    Literal(kF32, {1, 3}, {1e8, -1e8, 1}), Literal(kF32, {4, 2, 2}, {1, 0, 0, 1})},
                   {Literal(kF32, {1, 2}, {1}), Literal(kI32, {4}, {1, 0, 1, 1})})));
}

// Each graph's first output could be computed before the ids are looked at.
TEST_P(FaultTest, BadIdLeavesOutputsUntouched) {
  const auto inputs_with = [](double id) {
    Values ids(66, 1);
    ids[65] = id;
    return Arrays{Literal(kF32, {33, 5}, {1}), Literal(kI64, {33, 2}, ids)};
  };
  const std::string start = "input x: f32[33, 5]\ninput ids: i64[33, 2]\noutput early = x * 2\n";
  const std::string dispatch = start + "rows, groups = dispatch(x, ids, experts=4)\noutput rows";
  const std::string gather = start + "output y = gather(x, ids)";
  const std::string take_along = start + "output y = take_along(x, ids)";
  // The last would pass for 1 if it were narrowed first.
  constexpr int64_t kWide = (int64_t{1} << 32) + 1;
  for (int64_t id : {int64_t{-2}, int64_t{5}, kWide}) {
    EXPECT_TRUE(Passes(RejectsId(dispatch, inputs_with(id), id)));
    EXPECT_TRUE(Passes(RejectsId(take_along, inputs_with(id), id)));
  }
  for (int64_t id : {int64_t{-1}, int64_t{33}, kWide}) {
    EXPECT_TRUE(Passes(RejectsId(gather, inputs_with(id), id)));
  }
}

TEST_P(FaultTest, TheFirstBadIdOfALongListIsNamed) {
  constexpr char kText[] = "input x: f32[9, 1]\ninput ids: i64[2500]\noutput y = gather(x, ids)";
  for (int64_t id : {int64_t{-1}, int64_t{9}, (int64_t{1} << 32) + 1}) {
    for (int position : {1024, 2499}) {
      Values ids(2500, 8);
      ids[2499] = 777;
      ids[position] = id;
      EXPECT_TRUE(
          Passes(RejectsId(kText, {Literal(kF32, {9, 1}, {1}), Literal(kI64, {2500}, ids)}, id)));
    }
  }
}

TEST_P(FaultTest, BadIdIsFoundThoughTheResultIsEmpty) {
  const Arrays inputs = {Literal(kF32, {3, 0}, {0}), Literal(kI32, {3, 1}, {0, 77, 1})};
  for (const char* dynamic : {"", "dynamic width\n"}) {
    for (const char* result :
         {"output y = gather(x, ids)", "output y = slice(take_along(row_sum(x), ids), 0, 0)",
          "rows, groups = dispatch(x, ids, experts=4)\noutput y = combine(rows, groups)"}) {
      const std::string text =
          absl::StrCat(dynamic, "input x: f32[3, width]\ninput ids: i32[3, 1]\n", result);
      EXPECT_TRUE(Passes(RejectsId(text, inputs, 77))) << text;
    }
  }
}

// The weights are sorted as rows of their own, by the same ids in another shape and type.
TEST_P(FaultTest, TwoDispatchesByTheSameIdsMix) {
  EXPECT_TRUE(Passes(Gives(R"(
      input x: f32[2, 1]
      input ids: i32[2, 2]
      input weights: f32[2, 2]
      rows, groups = dispatch(x, ids, experts=4)
      shares, same = dispatch(reshape(weights, [4, 1]), cast(reshape(ids, [4]), i64), experts=9)
      output y = combine(rows * shares, groups))",
                           {Literal(kF32, {2, 1}, {1, 100}), Literal(kI32, {2, 2}, {3, 1, 0, 2}),
                            Literal(kF32, {2, 2}, {1, 2, 3, 4})},
                           {Literal(kF32, {2, 1}, {3, 700})})));
}

TEST_P(FaultTest, RowOffsetsPassThirtyTwoBits) {
  if (target().on_qemu()) GTEST_SKIP() << "each launch would copy gigabytes";
  constexpr int64_t kStride = int64_t{1} << 30;
  const auto check = [&](int rows) -> absl::Status {
    const GuardedBytes sparse((rows - 1) * kStride + 16);
    for (int row = 0; row < rows; ++row)
      std::fill_n(&sparse.bytes()[row * kStride], 16, std::byte(row));
    const engine::Tensor x{
        .dtype = kI8, .shape = {rows, 16}, .data = sparse.bytes().data(), .strides = {kStride, 1}};
    TJ_ASSIGN_OR_RETURN(
        Subject subject,
        Subject::Make(target().options, "input x: i8[rows, 16]\noutput y = row_sum(x)"));
    TJ_ASSIGN_OR_RETURN(const Arrays got, subject.RunOnViews({x}, {Layout::kDense}));
    return subject.CompareOutputs(got, {Literal(kI32, {rows, 1}, {0, 16, 32, 48, 64})});
  };
  EXPECT_TRUE(Passes(check(3)));  // Past a signed offset.
  EXPECT_TRUE(Passes(check(5)));  // Past an unsigned one.
}

TEST_P(FaultTest, RowCountsAroundTheRepeatLimitStayIntact) {
  for (int rows : {32, 255, 256, 272}) {
    const Array x = Literal(kI32, {rows, 9}, Sequence(rows * 9));
    EXPECT_TRUE(Passes(Gives("dynamic rows\ninput x: i32[rows, 9]\noutput y = abs(x)", {x}, {x})));
  }
}

TEST_P(FaultTest, TransposeOffsetsPassSixteenBits) {
  const auto value = [](int64_t row, int64_t column) {
    return reference::Number::Integer((row * 256 + column) % 251 - 125);
  };
  const Array x =
      Array::Generate(kI8, {288, 256}, [&](const auto& at) { return value(at[0], at[1]); });
  const Array y =
      Array::Generate(kI8, {256, 288}, [&](const auto& at) { return value(at[1], at[0]); });
  EXPECT_TRUE(Passes(Gives("input x: i8[288, 256]\noutput y = transpose(x)", {x}, {y})));
}

}  // namespace
}  // namespace tilejit::conformance
