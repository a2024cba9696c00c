// What a server uses, through the shared library.

#include <dlpack/dlpack.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <string>
#include <thread>
#include <tilejit/tilejit.hpp>

#include "gmock/gmock.h"

#include "tests/support/temp_folder.h"

namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Serving : public ::testing::Test {
 protected:
  // Sends each of three tokens to one of two experts, which does nothing.
  tilejit::Status Call(const tilejit::Function& function) {
    return function({{x_, {3, 1}}, {ids_, {3, 1}}}, {{y_, {3, 1}}});
  }

  const tilejit::Graph graph_{
      "input x: f32[t, 1]\ninput ids: i32[t, 1]\nrows, groups = dispatch(x, ids, experts=2)\n"
      "output y = combine(rows, groups)"};
  float x_[3] = {1, 2, 3}, y_[3] = {};
  int32_t ids_[3] = {1, 0, 1};
  const tilejit::test::TempFolder image_, scratch_;
};

TEST_F(Serving, OneEngineRecordsAndAnotherStartsFromItsCacheAsALayer) {
  const tilejit::Engine builder({.cache_dir = image_.path().c_str(), .record = true});
  ASSERT_STREQ(Call(tilejit::Function(builder, graph_)).message(), "");
  const tilejit::Text list = builder.recorded();

  const tilejit::Engine engine({.fallback = false,
                                .cache_dir = scratch_.path().c_str(),
                                .on_miss = tilejit::OnMiss::frozen,
                                .cache_layers = image_.path().c_str(),
                                .trace_events = 10});
  tilejit::WarmReport report;
  ASSERT_STREQ(engine.warm(list.c_str(), &report).message(), "");
  EXPECT_THAT((std::array{report.specializations, report.compiles, report.cache_hits}),
              ElementsAre(1, 0, 1));
  EXPECT_TRUE(scratch_.Files().empty());

  const tilejit::Function layer(engine, graph_, "layer.0");
  ASSERT_STREQ(Call(layer).message(), "");
  int64_t rows[3];
  EXPECT_EQ(layer.expert_rows(rows, 3), 2);
  EXPECT_THAT(rows, ElementsAre(1, 2, 0));
  EXPECT_EQ(layer.expert_rows(rows, 3, /*dispatch=*/1), 0);
  EXPECT_EQ(engine.counters().loaded, 1);
  EXPECT_THAT(engine.metrics().c_str(), HasSubstr("tilejit_calls_total{graph=\"layer.0\"} 1\n"));
  EXPECT_THAT(engine.trace().c_str(), HasSubstr(R"("cat": "call", "name": "layer.0")"));
  EXPECT_THAT(layer({{x_, {2, 1}}, {ids_, {2, 1}}}, {{y_, {2, 1}}}).message(), HasSubstr("frozen"));
  EXPECT_EQ(layer.counters().misses, 1);

  EXPECT_THAT(engine.recorded().status().message(), HasSubstr("records no calls"));
  EXPECT_THAT(engine.warm("?", nullptr, "my.warm").message(), HasSubstr("my.warm:1:1: "));
  EXPECT_EQ(engine.set_on_miss(tilejit::OnMiss{9}).code(), TILEJIT_REFUSED);
  EXPECT_THAT(tilejit::Engine({.max_loaded = -1}).status().message(), HasSubstr("max_loaded"));
}

TEST_F(Serving, TuningReachesTheCompiler) {
  const tilejit::Engine engine({.cache_dir = image_.path().c_str(), .tune = true});
  ASSERT_STREQ(Call(tilejit::Function(engine, graph_)).message(), "");
  EXPECT_THAT(tilejit::test::ReadFile(image_.Files().at(0)), HasSubstr("\ntune: 1\n"));
}

TEST_F(Serving, PhasesOutliveTheirFunctionAndNeedOnlyANumberOfThreads) {
  tilejit::Phases phases(tilejit::Function(tilejit::Engine({.disk_cache = false}), graph_));
  tilejit::Pool pool;
  pool.threads = 4;
  tilejit::Context context;
  context.pool = &pool;
  ASSERT_STREQ(phases.begin({{x_, {3, 1}}, {ids_, {3, 1}}}, {{y_, {3, 1}}}, context).message(), "");
  EXPECT_EQ(phases.count(), 1);  // Each of its kernels is a lone task.
  for (int phase = 0; phase < phases.count(); ++phase) phases.run(phase, 3);
  EXPECT_STREQ(phases.end().message(), "");
  EXPECT_THAT(y_, ElementsAre(1, 2, 3));
}

TEST_F(Serving, AHostMayExitWhileTheBackgroundCompiles) {
  for (int microseconds = 0; microseconds < 20'000; microseconds += 1000) {
    std::fflush(nullptr);
    if (fork() == 0) {
      // Runs last, and gives the other thread time to meet whatever exit() has destroyed.
      std::atexit([] { std::this_thread::sleep_for(std::chrono::milliseconds(10)); });
      const tilejit::Function layer(
          tilejit::Engine(
              {.threads = 1, .disk_cache = false, .on_miss = tilejit::OnMiss::background}),
          graph_);
      const bool served = Call(layer).ok() && layer.counters().fallbacks_compiling == 1;
      usleep(microseconds);
      std::exit(!served);
    }
    int status = -1;
    wait(&status);
    ASSERT_EQ(status, 0) << microseconds;
  }
}

TEST(DLPack, AViewHonoursTheOffsetAndTheStrides) {
  float memory[] = {-1, 1, 4, 2, 5, 3, 6}, y[2];
  int64_t shape[] = {2, 3}, strides[] = {1, 2};
  DLTensor tensor{memory, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, sizeof(float)};
  tilejit_tensor x;
  ASSERT_EQ(tilejit_tensor_from_dlpack(&tensor, &x), TILEJIT_OK);
  const tilejit::Function sum(tilejit::Engine({.fallback = false, .disk_cache = false}),
                              tilejit::Graph("input x: f32[2, 3]\noutput y = row_sum(x)"));
  ASSERT_STREQ(sum({x}, {{y, {2, 1}}}).message(), "");
  EXPECT_THAT(y, ElementsAre(6, 15));
  tensor.strides = nullptr;
  ASSERT_EQ(tilejit_tensor_from_dlpack(&tensor, &x), TILEJIT_OK);
  ASSERT_STREQ(sum({x}, {{y, {2, 1}}}).message(), "");
  EXPECT_THAT(y, ElementsAre(7, 14));

  const auto dtype_of = [&](DLDataType type) {
    tensor.dtype = type;
    return tilejit_tensor_from_dlpack(&tensor, &x) == TILEJIT_OK ? x.dtype : 0;
  };
  EXPECT_EQ(dtype_of({kDLBfloat, 16, 1}), TILEJIT_BF16);
  EXPECT_EQ(dtype_of({kDLInt, 64, 1}), TILEJIT_I64);
  // The codes of DLPack 1.1. Its 8 and 11 are other kinds of e4m3.
  EXPECT_EQ(dtype_of({6, 8, 1}), TILEJIT_BOOL);
  EXPECT_EQ(dtype_of({10, 8, 1}), TILEJIT_E4M3);
  EXPECT_EQ(dtype_of({14, 8, 1}), TILEJIT_E8M0);
  EXPECT_EQ(dtype_of({17, 4, 1}), TILEJIT_E2M1);
  EXPECT_EQ(dtype_of({8, 8, 1}) + dtype_of({11, 8, 1}) + dtype_of({17, 8, 1}), 0);
  EXPECT_EQ(dtype_of({kDLFloat, 32, 4}) + dtype_of({kDLFloat, 64, 1}), 0);
  EXPECT_THAT(tilejit_last_error(), HasSubstr("convert the tensor"));
  tensor.device.device_type = kDLCUDA;
  EXPECT_EQ(tilejit_tensor_from_dlpack(&tensor, &x), TILEJIT_REFUSED);
  EXPECT_THAT(tilejit_last_error(), HasSubstr("copy it to the host"));
  EXPECT_EQ(tilejit_tensor_from_dlpack(nullptr, &x), TILEJIT_BAD_INPUT);
}

}  // namespace
