// Calls that the host records in an ACL graph, and replays.

#include <vector>

#include "tests/backends/ascend/card/fixture.h"

namespace tilejit::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CaptureTest : public CardTest {
 protected:
  // Gives the graph of what `calls` enqueues.
  void* Capture(const std::function<void()>& calls) {
    void* graph = nullptr;
    aclmdlRICaptureBegin(HostStream(), /*mode=*/0);
    calls();
    aclmdlRICaptureEnd(HostStream(), &graph);
    return graph;
  }

  void Replay(void* graph, const Tensor& ids, const std::vector<int32_t>& values) {
    const size_t bytes = values.size() * sizeof(int32_t);
    aclrtMemcpy(ids.view().data, bytes, values.data(), bytes, /*to the device*/ 1);
    aclmdlRIExecuteAsync(graph, HostStream());
    EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(HostStream(), 1000), 0);
  }
};

TEST_F(CaptureTest, AReplayTakesNewRoutingAndOutlivesItsFunction) {
  options_.target = "a2a3";
  Function& layer = Make(R"(
    dynamic tokens
    input x: f32[tokens, 1]
    input ids: i32[tokens]
    weight w: f32[3, 1, 1]
    rows, groups = dispatch(x, ids, experts=3)
    output y = combine(linear(rows, w, groups=groups), groups))");
  const Tensor x = OnDevice(std::vector<float>{1, 2, 3}, {3, 1}),
               ids = OnDevice(std::vector<int32_t>{0, 0, 0}, {3}),
               w = OnDevice(std::vector<float>{10, 100, 1000}, {3, 1, 1}),
               y = OnDevice(std::vector<float>(3), {3, 1});
  const Tensor more = OnDevice(Pattern(16), {16, 1}), out = OnDevice(Pattern(16), {16, 1}),
               more_ids = OnDevice(std::vector<int32_t>(16), {16});
  Context context;
  context.stream = HostStream();
  // So many calls fill both batches, after which one that is not captured would wait.
  for (int i = 0; i < 512; ++i) ASSERT_THAT(layer({x, ids, w}, {y}, context), IsOk());
  void* graph = Capture([&] {
    EXPECT_THAT(layer({x, ids, w}, {y}, context), IsOk());
    EXPECT_THAT(layer({more, more_ids, w}, {out}, context), IsOk());  // Outgrows the workspace.
  });
  ASSERT_THAT(engine_->wait(context), IsOk());
  function_.reset();

  Replay(graph, ids, {2, 0, 1});
  EXPECT_THAT(FromDevice(y), ElementsAre(1000, 20, 300));
  Replay(graph, ids, {1, 7, 1});
  EXPECT_THAT(engine_->wait(context), FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("the id 7")));
  EXPECT_THAT(engine_->wait(context), IsOk());
  Replay(graph, ids, {1, -1, 2});
  EXPECT_THAT(FromDevice(y), ElementsAre(100, 0, 3000));
  aclmdlRIDestroy(graph);
}

TEST_F(CaptureTest, WhatWouldSpoilACaptureIsRefused) {
  options_.target = "a2a3";
  Function& twice = Make(kTwice);
  const std::vector<float> on_host = Pattern(8);
  const Tensor x = OnDevice(on_host, {1, 8}), y = OnDevice(on_host, {1, 8});
  const Tensor id = OnDevice(std::vector{0}, {1, 1});
  const Function sharded(*engine_, Graph(R"(
    input x: f32[1, 8]
    input ids: i32[1, 1]
    input map: i32[1, 1]
    rows, groups = dispatch(x, ids, experts=1, map=map)
    output y = combine(rows, groups))"));
  Context context;
  context.stream = HostStream();
  ASSERT_THAT(twice({x}, {y}, context), IsOk());
  aclmdlRIDestroy(Capture([&] {
    EXPECT_THAT(twice({{on_host.data(), {1, 8}}}, {y}, context),
                FailsSaying(TILEJIT_REFUSED, HasSubstr("in host memory")));
    EXPECT_THAT(sharded({x, id, id}, {y}, context),
                FailsSaying(TILEJIT_REFUSED, HasSubstr("between ranks")));
    EXPECT_THAT(engine_->wait(context), FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("capture")));
  }));
  EXPECT_THAT(engine_->wait(context), IsOk());
}

}  // namespace
}  // namespace tilejit::test
