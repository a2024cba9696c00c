// Matmuls on packed weights of the plain types. The formats' tests pack the quantized ones.

#include "tests/conformance/harness/packing.h"

#include <string>
#include <vector>

#include "absl/strings/str_replace.h"

#include "ir/support/status.h"
#include "tests/conformance/fixture.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

absl::Status CheckPacked(const Target& target, const std::string& text, Sizes sizes,
                         const std::vector<int64_t>& token_counts, Layout layout) {
  TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make(target.options, text));
  for (int64_t tokens : token_counts) {
    sizes["tokens"] = tokens;
    Random random(tokens);
    const Arrays inputs = RandomInputs(subject.graph(), sizes, random);
    Sharpness sharpness;
    const absl::Status status =
        CheckWithPacking(subject, sizes, inputs, {.packed = layout}, sharpness);
    TJ_RETURN_IF_ERROR(Prefixed(status, text, tokens, " tokens: "));
  }
  return absl::OkStatus();
}

class PackingTest : public TargetTest {};
RUN_ON_EVERY_TARGET(PackingTest);

constexpr char kPackedLinear[] = R"(
  dynamic tokens
  input x: $0[tokens, k]
  weight packed: $1[n, k]
  output y = linear(x, packed)
)";

TEST_P(PackingTest, LinearOnPackedWeights) {
  const std::pair<std::string, std::string> types[] = {
      {"bf16", "bf16"}, {"i8", "i8"}, {"f32", "f32"}, {"f16", "f16"}, {"f32", "bf16"}};
  for (int i = 0; i < std::ssize(types); ++i) {
    // Thinned targets take turns at the types that have no instructions of their own.
    if (target().thinning > 2 && i >= 2 && i != 2 + target().name.size() % 3) continue;
    // Ascend reads a weight of another type from a copy, so it has no packing for one.
    if (target().is_ascend() && types[i].first != types[i].second) continue;
    const std::string text =
        absl::StrReplaceAll(kPackedLinear, {{"$0", types[i].first}, {"$1", types[i].second}});
    // Several tasks along the rows and the columns; then several steps along the depth.
    EXPECT_TRUE(Passes(
        CheckPacked(target(), text, {{"n", 384}, {"k", 32}}, {i == 0 ? 300 : 21}, Layout::kDense)));
    EXPECT_TRUE(Passes(
        CheckPacked(target(), text, {{"n", 128}, {"k", 4128}}, {1 + i % 2}, Layout::kDense)));
  }
}

// Gate and up are halves of one weight, and one matmul of the second kernel is not packed.
constexpr char kPackedExperts[] = R"(
  dynamic tokens
  input x: bf16[tokens, 128]
  input slots_of_3: i32[tokens, 2]
  weight packed_gate_up: bf16[3, 256, 128]
  weight packed_down: bf16[3, 128, 128]
  weight other: bf16[3, 128, 128]
  rows, groups = dispatch(x, slots_of_3, experts=3)
  gate = linear(rows, slice(packed_gate_up, 0, 128, axis=1), groups=groups)
  output h = relu(gate) * linear(rows, slice(packed_gate_up, 128, axis=1), groups=groups)
  output y = linear(rows, packed_down, groups=groups) + linear(rows, other, groups=groups)
)";

TEST_P(PackingTest, ExpertsOnPackedWeights) {
  EXPECT_TRUE(Passes(CheckPacked(target(), kPackedExperts, {}, {2, 13}, Layout::kSliced)));
  EXPECT_TRUE(Passes(CheckPacked(target(), kPackedExperts, {}, {40}, Layout::kDense)));
}

// FRACTAL_NZ stores a matrix [R, C] as [C / block, R, block]. The weight is [K, N] or [N, K] in it.
TEST_P(PackingTest, AscendReadsFractalNz) {
  if (target().options.target == engine::Target::kCpu) GTEST_SKIP();
  constexpr char kText[] = R"(
    input x: $0[21, 4128]
    input ids_of_11: i64[2]
    weight packed: $0[2, 160, 4128]
    output y = linear(x, packed, groups=grouping(ids_of_11)))";
  const std::pair<const char*, ir::Packing> cases[] = {
      {"i8", {32, 1}}, {"bf16", {16, 1}}, {"i8", {160, 32}}};
  for (int i : target().Share(std::size(cases), target().name.size())) {
    const std::string text = absl::StrReplaceAll(kText, {{"$0", cases[i].first}});
    ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, text));
    Random random(i);
    Sharpness sharpness;
    EXPECT_OK(CheckWithPacking(subject, {}, RandomInputs(subject.graph(), {}, random),
                               {.packing = cases[i].second}, sharpness));
  }
}

TEST_P(PackingTest, OnlyTheFallbackReadsAnotherMachinesPacking) {
  const std::string text = absl::StrReplaceAll(kPackedLinear, {{"$0", "f32"}, {"$1", "f32"}});
  ASSERT_OK_AND_ASSIGN(Subject subject, Subject::Make(target().options, text));
  Random random(1);
  const Arrays inputs =
      RandomInputs(subject.graph(), {{"tokens", 2}, {"n", 128}, {"k", 32}}, random);
  const absl::Status status = RunPacked(subject, inputs, {.packing = {8, 8}}).status();
  if (target().options.target == engine::Target::kEigen) {
    EXPECT_OK(status);
  } else {
    EXPECT_THAT(status, test::FailsWith(absl::StatusCode::kUnimplemented, "packed as 8x8"));
  }
}

}  // namespace
}  // namespace tilejit::conformance
