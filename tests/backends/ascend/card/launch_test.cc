#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <thread>
#include <utility>
#include <vector>

#include "tests/backends/ascend/card/fixture.h"

namespace tilejit::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

constexpr char kExperts[] = R"(
dynamic tokens
input x: f32[tokens, 40]
weight router: f32[4, 40]
weight up: f32[4, 24, 40]
weight down: f32[4, 40, 24]
weights, ids = route(linear(x, router) / 16, k=2, score=softmax, renormalize=true)
rows, groups = dispatch(x, ids, experts=4)
h = silu(linear(rows, up, groups=groups) / 16)
output y = combine(linear(h, down, groups=groups), groups, weights)
)";

std::vector<float> Twice(std::vector<float> values) {
  for (float& value : values) value *= 2;
  return values;
}

TEST_F(CardTest, OutputsAreUpdatedInPlaceOnTheDeviceAndInHostMemory) {
  options_.target = "a2a3";
  Function& step = Make(R"(
    input cache: f32[3, 2]
    input ids: i32[1]
    input x: f32[1, 2]
    output updated = scatter(cache, ids, x)
    output y = x * 2
    output later = matmul(y, transpose(x)))");
  std::vector<float> cache = {1, 2, 3, 4, 5, 6}, x = {7, 8}, later(1);
  const std::vector<int32_t> ids = {1};
  const Tensor its_cache = OnDevice(cache, {3, 2}), its_x = OnDevice(x, {1, 2}),
               its_later = OnDevice(later, {1, 1});
  ASSERT_THAT(step({its_cache, OnDevice(ids, {1}), its_x}, {its_cache, its_x, its_later}), IsOk());
  const Tensor our_cache(cache.data(), {3, 2}), our_x(x.data(), {1, 2});
  ASSERT_THAT(
      step({our_cache, {ids.data(), {1}}, our_x}, {our_cache, our_x, {later.data(), {1, 1}}}),
      IsOk());
  EXPECT_THAT((std::vector{cache, FromDevice(its_cache)}), Each(ElementsAre(1, 2, 7, 8, 5, 6)));
  EXPECT_THAT((std::vector{x, FromDevice(its_x)}), Each(ElementsAre(14, 16)));
  EXPECT_THAT((std::vector{later, FromDevice(its_later)}), Each(ElementsAre(226)));
}

TEST_F(CardTest, AWarmLayerOnTheHostsStreamNeitherWaitsNorAllocates) {
  const std::vector<float> x = Pattern(17 * 40), router = Pattern(4 * 40, 1),
                           up = Pattern(4 * 24 * 40, 2), down = Pattern(4 * 40 * 24, 3);
  std::vector<float> expected(17 * 40);
  options_.target = "eigen";
  ASSERT_THAT(Make(kExperts)({{x.data(), {17, 40}},
                              {router.data(), {4, 40}},
                              {up.data(), {4, 24, 40}},
                              {down.data(), {4, 40, 24}}},
                             {{expected.data(), {17, 40}}}),
              IsOk());
  int64_t expected_rows[4], rows[4];
  size_t experts;
  tilejit_function_expert_rows(function_->handle(), 0, expected_rows, 4, &experts);

  device_ = 2;
  const void* slices[4];
  for (int e = 0; e < 4; ++e) slices[e] = OnDevice(&up[e * 24 * 40], 24 * 40 * sizeof(float));
  const Tensor inputs[] = {OnDevice(x, {17, 40}), OnDevice(router, {4, 40}),
                           Tensor::sliced(slices, f32, {4, 24, 40}).on({TILEJIT_DEVICE_ASCEND, 2}),
                           OnDevice(down, {4, 40, 24})};
  const Tensor y = OnDevice(std::vector<float>(17 * 40), {17, 40});
  options_.target = "a2a3";
  Function& layer = Make(kExperts);
  Context context;
  context.stream = HostStream();
  ASSERT_THAT(layer.prepare(inputs, {y}, context, &context.workspace_bytes), IsOk());
  context.workspace = OnDevice(nullptr, context.workspace_bytes);

  const stand_in::Counts before = stand_in_counts();
  const int64_t heap_before = HeapAllocations();
  const bool enqueued = layer(inputs, {y}, context).ok() && layer(inputs, {y}, context).ok();
  EXPECT_EQ(HeapAllocations() - heap_before, 0);
  ASSERT_TRUE(enqueued);
  EXPECT_EQ(stand_in_counts().waits, before.waits);
  EXPECT_EQ(stand_in_counts().allocations, before.allocations);
  EXPECT_EQ(stand_in_counts().kernels_run, 0);

  ASSERT_THAT(engine_->wait(context), IsOk());
  EXPECT_THAT(FromDevice(y), Pointwise(FloatNear(1e-3), expected));
  EXPECT_STREQ(layer.counters().target, "a2a3");
  EXPECT_EQ(layer.counters().launches, stand_in_counts().kernels_run);
  tilejit_function_expert_rows(layer.handle(), 0, rows, 4, &experts);
  for (int e = 0; e < 4; ++e) EXPECT_EQ(rows[e], 2 * expected_rows[e]);

  // The same code, with the slices and the output in host memory.
  for (int e = 0; e < 4; ++e) slices[e] = &up[e * 24 * 40];
  std::vector<float> staged(17 * 40);
  ASSERT_THAT(layer({inputs[0], inputs[1], Tensor::sliced(slices, f32, {4, 24, 40}), inputs[3]},
                    {{staged.data(), {17, 40}}}, context),
              IsOk());
  EXPECT_EQ(staged, FromDevice(y));
}

TEST_F(CardTest, StagesHostTensorsAndLeavesTheGapsOfAnOutput) {
  const std::vector<float> x = Pattern(3 * 8);
  std::vector<float> y(3 * 10, -9);
  ASSERT_THAT(Make(kTwice)({{x.data(), {3, 8}}}, {Tensor(y.data(), {3, 8}).with_strides({10, 1})}),
              IsOk());
  for (int i = 0; i < 30; ++i) EXPECT_EQ(y[i], i % 10 < 8 ? 2 * x[i / 10 * 8 + i % 10] : -9) << i;

  // Some on the device and some not. With no stream, the call has ended when it returns.
  const Tensor on_device = OnDevice(y, {3, 10});
  tilejit_tensor view = on_device.view();
  const Tensor strided = Tensor(view.data, f32, {3, 8}).with_strides({10, 1}).on(view.device);
  const std::vector<float> other = Pattern(3 * 8, 5);
  ASSERT_THAT((*function_)({{other.data(), {3, 8}}}, {strided}), IsOk());
  EXPECT_EQ(FromDevice(on_device)[21], 2 * other[17]);
}

TEST_F(CardTest, ABadIdIsReportedByTheNextWaitAndHarmsNothing) {
  const std::vector<float> table = Pattern(4 * 8);
  const Tensor on_device = OnDevice(table, {4, 8}), y = OnDevice(std::vector<float>(16, 7), {2, 8});
  const Tensor good = OnDevice(std::vector{3, 0}, {2}),
               bad = OnDevice(std::vector{1, 1 << 30}, {2});
  Function& look_up = Make(kLookUp);
  EXPECT_THAT(look_up({on_device, bad}, {y}),
              FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("1073741824")));
  EXPECT_THAT(FromDevice(y), Each(7));

  Context context;
  context.stream = HostStream();
  for (const Tensor& ids : {good, bad, good})
    ASSERT_THAT(look_up({on_device, ids}, {y}, context), IsOk());
  function_.reset();
  EXPECT_THAT(engine_->wait(context), FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("1073741824")));
  EXPECT_THAT(engine_->wait(context), IsOk());
  EXPECT_EQ(FromDevice(y)[1], 2 * table[3 * 8 + 1]);
  EXPECT_THAT(FailureFolders(), ElementsAre());
}

TEST_F(CardTest, AHostThatWaitsByItselfIsNeverMadeToAndLosesNoBadId) {
  const Tensor table = OnDevice(Pattern(4 * 8), {4, 8}), y = OnDevice(Pattern(8), {1, 8});
  const Tensor good = OnDevice(std::vector{3}, {1}), bad = OnDevice(std::vector{-7}, {1});
  Function& look_up = Make(kLookUp);
  Context context;
  context.stream = HostStream();
  ASSERT_THAT(look_up({table, bad}, {y}, context), IsOk());
  const stand_in::Counts before = stand_in_counts();
  for (int step = 0; step < 6; ++step) {
    for (int i = 0; i < 100; ++i) ASSERT_THAT(look_up({table, good}, {y}, context), IsOk());
    ASSERT_EQ(aclrtSynchronizeStreamWithTimeout(context.stream, 1000), 0);
  }
  EXPECT_EQ(stand_in_counts().waits - before.waits, 6);
  EXPECT_EQ(stand_in_counts().allocations, before.allocations);
  EXPECT_THAT(engine_->wait(context), FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("-7")));
}

TEST_F(CardTest, MemoryAndCodeOutliveTheCallsThatAreEnqueued) {
  const std::vector<float> table = Pattern(4 * 8);
  const Tensor on_device = OnDevice(table, {4, 8});
  options_.max_loaded = 1;
  Function& look_up = Make(kLookUp);
  Context context;
  context.stream = HostStream();
  std::vector<Tensor> results;
  // The second needs other code, and a larger workspace.
  for (int64_t count : {1, 300}) {
    results.push_back(OnDevice(std::vector<float>(count * 8), {count, 8}));
    const Tensor ids = OnDevice(std::vector<int32_t>(count, 2), {count});
    ASSERT_THAT(look_up({on_device, ids}, {results.back()}, context), IsOk());
  }
  EXPECT_EQ(stand_in_counts().kernels_run, 0);
  DestroyEngine();
  for (const Tensor& y : results) EXPECT_EQ(FromDevice(y).back(), 2 * table[23]);
}

TEST_F(CardTest, KeepsToTheHostsContextAndServesItsOtherThreads) {
  const std::vector<float> values = Pattern(8);
  const Tensor x = OnDevice(values, {1, 8}), y = OnDevice(values, {1, 8});
  void *made, *current;
  Context context;
  ASSERT_EQ(aclrtCreateContext(&made, 0), 0);
  ASSERT_EQ(aclrtCreateStream(&context.stream), 0);
  Function& twice = Make(kTwice);
  ASSERT_THAT(twice({x}, {y}, context), IsOk());
  ASSERT_THAT(engine_->wait(context), IsOk());
  ASSERT_THAT(twice({y}, {x}), IsOk());
  aclrtGetCurrentContext(&current);
  EXPECT_EQ(current, made);
  aclrtDestroyStreamForce(context.stream);

  std::vector<std::jthread> threads;
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&, input = Pattern(8, i)] {
      std::vector<float> output(8);
      EXPECT_THAT(twice({{input.data(), {1, 8}}}, {{output.data(), {1, 8}}}), IsOk());
      EXPECT_EQ(output, Twice(input));
    });
  }
  threads.clear();
  EXPECT_EQ(FromDevice(x), Twice(Twice(values)));
}

TEST_F(CardTest, UsesTheCoresThatTheDeviceHasOrFewer) {
  std::vector<float> x = Pattern(8192 * 8), y(x.size());
  for (const auto& [cores, blocks] : {std::pair(1, 2), {0, 2 * stand_in::kClusters}, {30, 4}}) {
    options_.cores = cores;
    ASSERT_THAT(Make(kTwice)({{x.data(), {8192, 8}}}, {{y.data(), {8192, 8}}}), IsOk());
    EXPECT_EQ(stand_in_counts().most_blocks, blocks);
    EXPECT_EQ(y, Twice(x));
  }
}

// The C++ counts 4-bit values and pairs of scales, where the program counts bytes.
TEST_F(CardTest, TheCppOfAnMxMatmulReachesTheSameBytes) {
  stand_in_reset("Ascend950PR_9599");
  options_.target = "a5";
  constexpr int kDepth = 576, kGroups = kDepth / 32;
  // Whole numbers up to 4 are values of e2m1. The weight's two rows are all 1 and all -2.
  std::vector<float> x(3 * kDepth), y(3 * 2), wanted(y.size());
  std::vector<uint8_t> w(kDepth / 2, 0x22), scales;
  w.resize(kDepth, 0xcc);
  for (int i = 0; i < 2 * kGroups; ++i) scales.push_back(127 + i % 5);
  for (int i = 0; i < x.size(); ++i) {
    x[i] = static_cast<float>(i % 7 - 2);
    for (int row = 0; row < 2; ++row) {
      const int scale = 1 << (scales[row * kGroups + i % kDepth / 32] - 127);
      wanted[i / kDepth * 2 + row] += x[i] * static_cast<float>((1 - 3 * row) * scale);
    }
  }
  Function& matmul = Make(R"(
    input x: f32[3, 576]
    weight w: e2m1[2, 576]
    weight s: e8m0[2, 18]
    output y = linear(x, w, w_scale=s, block=[1, 32], mx=true))");
  ASSERT_THAT(matmul({{x.data(), {3, kDepth}},
                      {w.data(), e2m1, {2, kDepth}},
                      {scales.data(), e8m0, {2, kGroups}}},
                     {{y.data(), {3, 2}}}),
              IsOk());
  EXPECT_EQ(y, wanted);
}

TEST_F(CardTest, RejectsTensorsThatAKernelCouldNotUse) {
  const Tensor x = OnDevice(Pattern(32), {1, 8});
  auto* const memory = static_cast<float*>(x.view().data);
  const auto at = [&](int offset, int device) {
    return Tensor(memory + offset, {1, 8}).on({TILEJIT_DEVICE_ASCEND, device});
  };
  Function& twice = Make(kTwice);
  EXPECT_THAT(twice({x}, {at(9, 0)}), FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("multiple of 64")));
  EXPECT_THAT(twice({x}, {at(16, 1)}),
              FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("a call uses one")));
  EXPECT_THAT(twice({at(0, 9)}, {at(16, 9)}),
              FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("no Ascend device 9")));
  Context context;
  context.workspace = OnDevice(nullptr, context.workspace_bytes = 1);
  EXPECT_THAT(twice({x}, {at(16, 0)}, context),
              FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("workspace has 1")));
}

TEST_F(CardTest, WithNoCardOrNoCompilerOnlyHostTensorsFallBack) {
  std::vector<float> x = Pattern(8), y(8);
  const auto falls_back = [&](const char* reason) {
    log_.clear();
    options_.fallback = true;
    EXPECT_THAT(Make(kTwice)({{x.data(), {1, 8}}}, {{y.data(), {1, 8}}}), IsOk());
    EXPECT_EQ(y, Twice(x));
    EXPECT_EQ(function_->counters().fallbacks, 1);
    EXPECT_EQ(function_->counters().compiles, 0);
    EXPECT_THAT(log_, HasSubstr(reason));
    const tilejit_device card = {TILEJIT_DEVICE_ASCEND, 0};
    EXPECT_THAT(
        (*function_)({Tensor(x.data(), {1, 8}).on(card)}, {Tensor(y.data(), {1, 8}).on(card)}),
        FailsSaying(TILEJIT_REFUSED, AllOf(HasSubstr(reason), HasSubstr("needs host memory"))));
    DestroyEngine();
    EXPECT_EQ(stand_in_counts().alive, 0);
  };
  for (const auto& [soc, reason] : {std::pair("", "sees no device"),
                                    {"Ascend950PR_9579", "use target a5"},
                                    {"Ascend310P3", "neither a2a3 nor a5"}}) {
    stand_in_reset(soc);
    falls_back(reason);
  }
  stand_in_reset("Ascend910_9391");
  std::filesystem::remove(cann_.Path("include/pto/pto-inst.hpp"));
  falls_back("set PTO_ISA_ROOT");
  cann_.RemoveCompiler();
  falls_back("not in the cache, and the CANN compiler");
}

TEST_F(CardTest, AForkedChildIsRefusedAndLeavesTheParentsDeviceAlone) {
  std::vector<float> x = Pattern(8), y(8);
  const auto call = [&] { return (*function_)({{x.data(), {1, 8}}}, {{y.data(), {1, 8}}}); };
  Make(kTwice);
  ASSERT_THAT(call(), IsOk());
  const int64_t alive = stand_in_counts().alive;
  if (fork() == 0) {
    const bool refused = call().code() == TILEJIT_REFUSED;
    DestroyEngine();
    _exit(refused && stand_in_counts().alive == alive ? 0 : 1);
  }
  int status = -1;
  wait(&status);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tilejit::test
