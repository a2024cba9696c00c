#include <fstream>
#include <sstream>

#include "absl/strings/str_join.h"
#include "gtest/gtest.h"

#include "ir/lower/lower.h"
#include "ir/lower/matmul_kernel.h"
#include "ir/tile/text.h"
#include "ir/tile/verify.h"
#include "tests/support/specialized.h"
#include "tests/support/status_matchers.h"

namespace tilejit::ir {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;
using tile::Layout;

// A vector machine, or one with a separate matrix unit.
class TestTarget final : public Target {
 public:
  explicit TestTarget(bool cube) : cube_(cube) {}

  std::string name() const override { return "test"; }
  Abilities abilities() const override {
    return {.fuse_epilogues = !cube_,
            .gather_left_operands = !cube_,
            .fuse_attention = !cube_,
            .transpose_tiles = !cube_,
            .reduce_columns = !cube_,
            .collapse_tiles = !cube_};
  }
  AttentionSchedule ScheduleAttention(const AttentionProblem&) const override { return {4, 16, 1}; }
  RowSchedule Schedule(const RowProblem&) const override { return {8, 128}; }
  void EmitMatmul(MatmulKernel& kernel) const override {
    const MatmulTiles staged{64, 32, 16, Layout::kZz, Layout::kNz, Layout::kNz, Layout::kZn};
    kernel.ForEachTask(cube_ ? staged : MatmulTiles{64, 32}, [&](const tile::Piece& cols) {
      kernel.EmitBlock(cols, 32, cube_ ? Layout::kZn : Layout::kPanels);
    });
  }

 private:
  bool cube_;
};

Lowered LowerText(const std::string& source, bool cube = false, std::vector<Storage> inputs = {}) {
  const absl::StatusOr<PrimitiveGraph> graph = test::Specialized(source, {}, std::move(inputs));
  absl::StatusOr<Lowered> lowered = graph.ok() ? Lower(*graph, TestTarget(cube)) : graph.status();
  EXPECT_OK(lowered);
  return std::move(lowered).value_or(Lowered{});
}

std::string Example(const std::string& name) {
  std::stringstream text;
  text << std::ifstream(TILEJIT_SOURCE_DIR "/examples/" + name + ".tj").rdbuf();
  return text.str();
}

std::vector<std::string> Launches(const Lowered& lowered) {
  std::vector<std::string> names;
  for (const Plan::Launch& launch : lowered.plan.launches) names.push_back(launch.name);
  return names;
}

template <typename Kind>
int Count(const tile::Region& region, auto matches) {
  int count = 0;
  for (const tile::Op& op : region) {
    count += op.As<Kind>() && matches(*op.As<Kind>());
    if (BodyOf(op)) count += Count<Kind>(*BodyOf(op), matches);
  }
  return count;
}

template <typename Kind>
int Count(const tile::Kernel& kernel) {
  return Count<Kind>(kernel.body, [](const Kind&) { return true; });
}

constexpr char kHeads[] = R"(
  input q: bf16[4, m, 32]
  input k: bf16[4, n, 32]
  input bias: f32[4, 9]
  input buckets: i32[m, n]
  weight w: bf16[8, 128]
)";

TEST(Fusion, AnyScoreRuleJoinsTheMatmulsAroundIt) {
  for (const std::string weights : {"softmax(s)", "softmax(tanh(s) * arange(n) + linear(q, k * k))",
                                    "softmax(s + gather(bias, buckets, axis=1))",
                                    "exp(s - row_max(s)) / row_sum(exp(s - row_max(s)))"}) {
    const Lowered lowered =
        LowerText(kHeads + ("s = linear(q, k)\noutput y = relu(matmul(" + weights + ", k))"));
    const int products = 1 + (weights.find("linear") != std::string::npos);
    EXPECT_EQ(Count<tile::op::Mma>(lowered.module.kernels.back()), products + 1) << weights;
    for (const Plan::Temporary& temporary : lowered.plan.temporaries) {
      EXPECT_LT(*temporary.bytes.constant(), 4 * 64 * 64 * 2) << weights;
    }
  }
}

TEST(Fusion, WeightsThatAreAnOutputAreComputedOnce) {
  const Lowered lowered =
      LowerText(std::string(kHeads) + "output p = softmax(linear(q, k))\noutput y = matmul(p, k)");
  for (const tile::Kernel& kernel : lowered.module.kernels)
    EXPECT_LE(Count<tile::op::Mma>(kernel), 1);
}

TEST(Fusion, AttentionStoresItsHeadsSideBySideForTheNextMatmul) {
  EXPECT_THAT(Launches(LowerText(std::string(kHeads) + R"(
    heads = transpose(attention(q, k, k), [1, 0, 2])
    output y = linear(reshape(heads, [m, 128]), w))")),
              ElementsAre("attention_0", "linear_1"));
}

TEST(Fusion, AReshapedOutputIsStoredByTheKernelThatComputesIt) {
  EXPECT_THAT(Launches(LowerText("input x: f32[6, 100]\noutput y = reshape(gelu(x), [-1])")),
              ElementsAre("gelu_0"));
}

TEST(Fusion, OnlyIdsThatAreClampedToTheirTableGoUnchecked) {
  const auto launches = [](const std::string& ids) {
    return Launches(LowerText(R"(
      input q: f32[8, m, 64]
      input own: i32[m, 1]
      weight table: f32[8, 32]
      far = own - arange(m)
      output y = attention(q, q, q, mask=gather(table, )" +
                              ids + ", axis=1))"));
  };
  const auto is_checked = testing::Contains(testing::StartsWith("check_ids"));
  for (const char* ids : {"clamp(far, 0, 31)", "maximum(minimum(cast(far, i64), 9), 2)"}) {
    EXPECT_THAT(launches(ids), SizeIs(1)) << ids;
  }
  for (const char* ids : {"clamp(far, 0, 32)", "clamp(far, -1, 31)", "clamp(far, 0, -1)",
                          "clamp(far, 0, own)", "minimum(far, 31)", "maximum(far, 0)",
                          "maximum(minimum(far, 31), 32)", "clamp(far, 0, 31) + 1"}) {
    EXPECT_THAT(launches(ids), is_checked) << ids;
  }
}

TEST(Fusion, GateAndUpShareOneGatheringPass) {
  const Lowered layer = LowerText(Example("qwen3"));
  ASSERT_THAT(Launches(layer),
              ElementsAre("linear_0", "route_1", "route_2", "sort_by_expert_3", "work_table_4",
                          "linear_silu_mul_5", "linear_6", "combine_7"));
  const tile::Kernel& kernel = layer.module.kernels[5];
  EXPECT_EQ(Count<tile::op::Mma>(kernel), 2);
  EXPECT_EQ(Count<tile::op::Store>(kernel), 1);
  const auto is_left = [&](const tile::op::Load& load) {
    return kernel.type(load.result).space == tile::Space::kLeft;
  };
  const auto gathers_x = [&](const tile::op::Load& load) {
    return is_left(load) && load.ids && kernel.buffers[load.from.buffer].name == "x";
  };
  EXPECT_EQ(Count<tile::op::Load>(kernel.body, is_left), 1);
  EXPECT_EQ(Count<tile::op::Load>(kernel.body, gathers_x), 1);
}

TEST(Fusion, GateAndUpShareAPassBeforeRequantizing) {
  int shared = 0;
  for (const tile::Kernel& kernel : LowerText(Example("qwen3_w8a8")).module.kernels) {
    shared += Count<tile::op::Mma>(kernel) == 2;
  }
  EXPECT_EQ(shared, 1);
}

TEST(Fusion, WhatSharedMatmulsPassOnIsNarrowedFirst) {
  const Lowered lowered = LowerText(
      "input x: f32[4, 8]\nweight g: f32[16, 8]\nweight u: f32[16, 8]\n"
      "output y = softmax(cast(linear(x, g) * linear(x, u), bf16))");
  ASSERT_THAT(lowered.plan.temporaries, SizeIs(1));
  EXPECT_EQ(lowered.plan.temporaries[0].bytes, 4 * 16 * 2);
}

TEST(Fusion, TheseAreOneKernelWithNoWorkspace) {
  const std::string inputs = "input x: bf16[t, h]\ninput r: bf16[t, h]\nweight g: bf16[h]\n";
  for (const std::string& source : {
           Example("new_activation"),
           Example("matmul_epilogue"),
           inputs + "output y = softmax(x * 0.5 + r)",
           inputs + "output y = layer_norm(x, 1 + g, g)",
           inputs + "s = x + r\noutput s\noutput y = rms_norm(s, g)",
           inputs + "q, scale = quantize(silu(x) * r)\noutput q, scale",
           inputs + "output y = row_argmax(tanh(x))",
           inputs + "output y = cumsum(softmax(x))",
           inputs + "output y = concat(concat(exp(x), r, axis=0), x * r, axis=0)",
           inputs + "output y = cast(concat(softmax(x), row_max(x)), f16)",
       }) {
    const Plan plan = LowerText(source).plan;
    EXPECT_THAT(plan.launches, SizeIs(1)) << source;
    EXPECT_THAT(plan.temporaries, SizeIs(0)) << source;
  }
}

TEST(Fusion, RopesShareTheirSinesAndJoinTheNormBeforeThem) {
  for (const char* options : {"", ", interleaved=true", ", interleaved=true, rotary_dim=32"}) {
    const Lowered lowered = LowerText(absl::StrCat(
        "input q: bf16[t, 8, 64]\ninput k: bf16[t, 2, 64]\ninput p: i32[t]\nweight g: bf16[64]\n",
        "output a = rope(rms_norm(q, g), p", options, ")\n",  //
        "output b = rope(rms_norm(k, g), p", options, ")"));
    EXPECT_THAT(lowered.plan.launches, SizeIs(3)) << options;
    EXPECT_THAT(lowered.plan.temporaries, SizeIs(1)) << options;
  }
}

TEST(Lowering, OnlyAFewChoicesFromAShortRowTakeARoundEach) {
  const auto launches = [](int k, int width) {
    return Launches(LowerText(
        absl::StrCat("input x: f32[t, ", width, "]\nv, i = topk(x, k=", k, ")\noutput i")));
  };
  EXPECT_THAT(launches(8, 128), SizeIs(1));
  EXPECT_THAT(launches(500, 1000), testing::Contains(HasSubstr("radix_sort")));
  EXPECT_THAT(launches(50, 151936), testing::Contains(HasSubstr("best_of_chunks")));
}

TEST(Lowering, TheLargestOfALongRowTakesOneKernel) {
  EXPECT_THAT(Launches(LowerText("input x: f32[t, 151936]\noutput i = row_argmax(x)")), SizeIs(1));
}

TEST(Lowering, ColumnsAreReducedSideBySideWhereTheyLie) {
  const Storage transposed{.strided_axes = 0b11, .unit_axis = 0};
  const std::pair<const char*, Storage> cases[] = {{"row_sum(transpose(x))", {}},
                                                   {"transpose(softmax(transpose(x)))", {}},
                                                   {"row_mean(x * x)", transposed}};
  for (const auto& [expression, storage] : cases) {
    const Lowered lowered = LowerText(
        absl::StrCat("input x: bf16[300, 500]\noutput y = ", expression), false, {storage});
    ASSERT_THAT(lowered.module.kernels, SizeIs(1)) << expression;
    const tile::Region& body = lowered.module.kernels[0].body;
    const auto skips = [](const tile::op::Load& load) { return load.from.col_stride != 1; };
    const auto scatters = [](const tile::op::Store& store) { return store.to.col_stride != 1; };
    EXPECT_EQ(Count<tile::op::Load>(body, skips), 0) << expression;
    EXPECT_EQ(Count<tile::op::Store>(body, scatters), 0) << expression;
  }
}

TEST(Lowering, AGatherComputesOnlyTheRowsThatItChooses) {
  for (const char* table : {"cast(w, f32)", "rms_norm(w * 2, g)", "cast(q, f16) + g"}) {
    const Plan plan = LowerText(absl::StrCat("weight w: bf16[5000, 64]\nweight q: q8_0[5000, 64]\n",
                                             "weight g: f32[64]\ninput ids: i32[2, 4]\n",
                                             "output y = gather(", table, ", ids)"))
                          .plan;
    for (const Plan::Temporary& temporary : plan.temporaries)
      EXPECT_LE(*temporary.bytes.constant(), 8 * 64 * 4) << table;
  }
}

TEST(Lowering, AnIntegerWeightMeetsFloatsWhereItLies) {
  for (const char* matmul : {"i8[40, 70]\noutput y = linear", "i8[70, 64]\noutput y = matmul",
                             "i16[40, 70]\noutput y = linear"}) {
    const std::string text = absl::StrCat("input x: bf16[t, 70]\nweight w: ", matmul, "(x, w)");
    EXPECT_THAT(LowerText(text).plan.temporaries, SizeIs(0)) << text;
  }
}

TEST(Fusion, ACubeKernelOnlyStoresItsAccumulator) {
  const Lowered lowered = LowerText(Example("matmul_epilogue"), /*cube=*/true);
  ASSERT_THAT(lowered.module.kernels, SizeIs(2));
  EXPECT_EQ(Count<tile::op::Map>(lowered.module.kernels[0]), 0);
  EXPECT_EQ(Count<tile::op::Mma>(lowered.module.kernels[1]), 0);
}

TEST(Fusion, ALongChainIsCutIntoKernelsThatReuseTwoSlots) {
  std::string source = "input x: f32[t, h]\n";
  for (int i = 0; i < 2000; ++i) source += "x = tanh(x)\n";
  const Plan plan = LowerText(source + "output y = x").plan;
  EXPECT_GT(plan.launches.size(), 2);
  EXPECT_LT(plan.launches.size(), 20);
  EXPECT_EQ(plan.slots, 2);
}

TEST(Lowering, IdsAreCheckedBeforeAnyOutputIsWritten) {
  const Plan plan = LowerText(R"(
      input x: f32[t, h]
      input ids: i32[t]
      output first = exp(x)
      output next = ids + 1
      output y = gather(x, next))")
                        .plan;
  int checks = 0;
  for (const Plan::Launch& launch : plan.launches) {
    checks += launch.check.has_value();
    for (BufferRef buffer : launch.buffers) {
      EXPECT_FALSE(buffer.kind == BufferRef::kOutput && checks == 0) << launch.name;
    }
  }
  EXPECT_EQ(checks, 1);
}

TEST(Lowering, ExpertsInAPointerTableAreNotCopied) {
  const Storage sliced{.sliced = true};
  const Lowered layer = LowerText(Example("qwen3"), false, {{}, {}, sliced, sliced, sliced});
  EXPECT_EQ(Launches(layer), Launches(LowerText(Example("qwen3"))));
  EXPECT_THAT(PrintModule(layer.module), HasSubstr("buffer gate: bf16 in sliced"));
}

TEST(Lowering, DenseAxesMergeAndBroadcastOnesDoNot) {
  const auto grid = [](const std::string& other) {
    return LowerText("input x: f32[6, 16, 256]\ninput b: f32" + other + "\noutput y = x + b")
        .plan.launches.at(0)
        .grid;
  };
  EXPECT_THAT(grid("[6, 16, 256]"), ElementsAre(GridAxis{6 * 16 * 256, 128}));
  EXPECT_THAT(grid("[256]"), ElementsAre(GridAxis{6 * 16, 8}, GridAxis{256, 128}));
  EXPECT_THAT(grid("[6, 1, 256]"),
              ElementsAre(GridAxis{6, 1}, GridAxis{16, 8}, GridAxis{256, 128}));
}

TEST(Lowering, EveryExamplesTileIrRoundTrips) {
  for (const char* name : {"qwen3", "qwen3_w8a8", "mixtral", "deepseek_v3", "gpt_oss", "granite",
                           "matmul_epilogue", "row_reductions", "new_activation"}) {
    for (const bool cube : {false, true}) {
      SCOPED_TRACE(name);
      const std::string text = PrintModule(LowerText(Example(name), cube).module);
      ASSERT_OK_AND_ASSIGN(const tile::Module parsed, tile::ParseModule(text));
      EXPECT_OK(tile::Verify(parsed));
      EXPECT_EQ(PrintModule(parsed), text);
    }
  }
}

}  // namespace
}  // namespace tilejit::ir
