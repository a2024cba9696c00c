#include <barrier>
#include <cstring>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "tests/backends/ascend/card/fixture.h"

namespace tilejit::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

constexpr int kRanks = 2;
constexpr char kSum[] = "dynamic n\ninput x: f32[n]\noutput y = allreduce(x)";

// A transport between threads that, like MPI's, does not say that they share a process.
class Wire {
 public:
  tilejit_communicator* Connect(int rank) {
    ends_[rank] = {this, rank};
    const tilejit_transport transport{sizeof(transport), rank, kRanks, Swap, nullptr, &ends_[rank]};
    tilejit_communicator* communicator = nullptr;
    tilejit_communicator_create(&transport, nullptr, &communicator);
    return communicator;
  }

 private:
  struct End {
    Wire* wire;
    int rank;
    const void* sent;
  };

  static const char* Swap(void* user, const tilejit_round* round) {
    End& end = *static_cast<End*>(user);
    end.sent = round->send;
    end.wire->both_.arrive_and_wait();
    const size_t bytes = round->receive_bytes[1 - end.rank];
    if (bytes > 0) std::memcpy(round->receive, end.wire->ends_[1 - end.rank].sent, bytes);
    end.wire->both_.arrive_and_wait();
    return nullptr;
  }

  End ends_[kRanks];
  std::barrier<> both_{kRanks};
};

class CardRanks : public CardTest {
 protected:
  // Each in a thread that has set its own device.
  void OnEachRank(const std::function<void(int rank, Context&)>& body) {
    aclInit(nullptr);
    {
      std::vector<std::jthread> threads;
      for (int rank = 0; rank < kRanks; ++rank) {
        threads.emplace_back([&, rank] {
          aclrtSetDevice(rank);
          Context context;
          context.communicator = local_[rank] ? local_[rank] : wire_.Connect(rank);
          void *before, *after;
          aclrtGetCurrentContext(&before);
          body(rank, context);
          tilejit_communicator_destroy(context.communicator);
          aclrtGetCurrentContext(&after);
          EXPECT_EQ(after, before);
          aclrtResetDevice(rank);
        });
      }
    }
    aclFinalizeReference(nullptr);
  }

  Function FunctionOf(const char* graph, const char* target = "a2a3") const {
    Options options = options_;
    options.target = target;
    options.log = nullptr;
    return {Engine(options), Graph(graph)};
  }

  static Status Sum(const Function& sum, int rank, const Context& context) {
    std::vector<float> x(1001, rank + 1), y(1001);
    Status status = sum({{x.data(), {1001}}}, {{y.data(), {1001}}}, context);
    if (status.ok()) {
      EXPECT_THAT(y, Each(3));
    }
    return status;
  }

  Wire wire_;
  tilejit_communicator* local_[kRanks] = {};
};

TEST_F(CardRanks, SumThroughWindowsColdAndThenWithNoCompiler) {
  const auto sum_twice = [&](int rank, const Context& context) {
    const Function sum = FunctionOf(kSum);
    for (int call = 0; call < 2; ++call) EXPECT_THAT(Sum(sum, rank, context), IsOk());
    EXPECT_GE(stand_in_counts().kernels_run, 2);
  };
  OnEachRank(sum_twice);
  EXPECT_EQ(stand_in_counts().barriers, kRanks);
  cann_.RemoveCompiler();
  tilejit_communicator_create_local(kRanks, nullptr, local_);
  OnEachRank(sum_twice);
  // Only windows that were exported need one, to close.
  EXPECT_EQ(stand_in_counts().barriers, kRanks);
}

TEST_F(CardRanks, TokensReachTheirExpertsOnTheOtherCard) {
  OnEachRank([&](int rank, const Context& context) {
    const Function layer = FunctionOf(R"(
      dynamic tokens
      input x: f32[tokens, 1]
      input ids: i32[tokens, 2]
      input map: i32[2, 2]
      weight w: f32[2, 1, 1]
      rows, groups = dispatch(x, ids, experts=4, map=map)
      output y = combine(linear(rows, w, groups=groups), groups))");
    // Expert e multiplies by 10^e.
    const float x[] = {1, 2.f + rank}, w[] = {rank ? 100.f : 1, rank ? 1000.f : 10};
    const int32_t ids[] = {0, 3, 2, 1}, map[] = {0, 1, 2, 3};
    float y[2];
    EXPECT_THAT(
        layer({{x, {2, 1}}, {ids, {2, 2}}, {map, {2, 2}}, {w, {2, 1, 1}}}, {{y, {2, 1}}}, context),
        IsOk());
    EXPECT_THAT(y, ElementsAre(1001, 110 * (2 + rank)));
  });
  EXPECT_GT(stand_in_counts().barriers, 0);
}

TEST_F(CardRanks, ARankWithNoKernelsTakesTheExchangeThroughTheHost) {
  OnEachRank([&](int rank, const Context& context) {
    for (const char* other : {"eigen", "a2a3-sim"}) {
      EXPECT_THAT(Sum(FunctionOf(kSum, rank == 0 ? "a2a3" : other), rank, context), IsOk());
    }
  });
  EXPECT_EQ(stand_in_counts().barriers, 0);
}

TEST_F(CardRanks, ALaunchThatOnlyOneRankMakesBreaksTheCommunicator) {
  options_.device_timeout_ms = 100;
  tilejit_communicator_create_local(kRanks, nullptr, local_);
  stand_in_fail_call("aclrtLaunchKernelWithHostArgs", 507000, 1);
  std::string next[kRanks];
  OnEachRank([&](int rank, const Context& context) {
    const Function sum = FunctionOf(kSum);
    if (Sum(sum, rank, context).code() == TILEJIT_INTERNAL) {
      next[rank] = Sum(sum, rank, context).message();
    }
  });
  EXPECT_THAT(next[0] + next[1], AllOf(HasSubstr("communicator"), HasSubstr("507000")));
}

TEST_F(CardRanks, AMapOnTheDeviceNeedsARowForEachRank) {
  const Tensor x = OnDevice(Pattern(1), {1, 1}), y = OnDevice(Pattern(1), {1, 1});
  const Tensor ids = OnDevice(std::vector{1}, {1, 1}), map = OnDevice(std::vector{0, 1}, {2, 1});
  const Function& layer = Make(R"(
    input x: f32[1, 1]
    input ids: i32[1, 1]
    input map: i32[2, 1]
    rows, groups = dispatch(x, ids, experts=2, map=map)
    output y = combine(rows, groups))");
  EXPECT_THAT(layer({x, ids, map}, {y}), FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("has 1 rank")));
}

constexpr char kMapped[] = R"(
  input x: f32[1, 1]
  input ids: i32[1, 1]
  input map: i32[ranks, local]
  rows, groups = dispatch(x, ids, experts=2, map=map)
  output y = combine(rows, groups))";

TEST_F(CardRanks, AMapOnTheDeviceIsCheckedAtEachCall) {
  const Tensor x = OnDevice(std::vector{5.f}, {1, 1}), y = OnDevice(Pattern(1), {1, 1});
  const Tensor ids = OnDevice(std::vector{1}, {1, 1});
  const Function& layer = Make(kMapped);
  Context enqueued;
  enqueued.stream = HostStream();
  for (const Context& context : {Context(), enqueued}) {
    const auto with_map = [&](const std::vector<int32_t>& map) {
      return layer({x, ids, OnDevice(map, {1, 3})}, {y}, context);
    };
    EXPECT_THAT(with_map({1, -1, 0}), IsOk());
    EXPECT_THAT(with_map({0, -1, -1}), FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("lacks expert 1")));
    EXPECT_THAT(with_map({0, 1, 1}), FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("and again")));
    EXPECT_THAT(with_map({0, 1, 2}), FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("holds 2")));
    EXPECT_THAT(engine_->wait(context), IsOk());
    EXPECT_THAT(FromDevice(y), ElementsAre(5));
  }
}

TEST_F(CardRanks, AMapIsJudgedAsEarlierWorkOnTheStreamLeavesIt) {
  const Tensor x = OnDevice(std::vector{5.f}, {1, 1}), y = OnDevice(Pattern(1), {1, 1});
  const Tensor ids = OnDevice(std::vector{1}, {1, 1}), map = OnDevice(std::vector{7, 7}, {1, 2});
  const Function& layer = Make(kMapped);
  const Function write(*engine_, Graph("input x: i32[1, 2]\noutput y = x + 0"));
  Context context;
  context.stream = HostStream();
  ASSERT_THAT(write({OnDevice(std::vector{1, 0}, {1, 2})}, {map}, context), IsOk());
  EXPECT_THAT(layer({x, ids, map}, {y}, context), IsOk());
  EXPECT_THAT(engine_->wait(context), IsOk());
  ASSERT_THAT(write({OnDevice(std::vector{0, 0}, {1, 2})}, {map}, context), IsOk());
  EXPECT_THAT(layer({x, ids, map}, {y}, context), IsOk());
  EXPECT_THAT(engine_->wait(context), FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("and again")));
}

TEST_F(CardRanks, MapsOnTheDevicesAreCompared) {
  OnEachRank([&](int rank, const Context& context) {
    const Function layer = FunctionOf(kMapped);
    void* memory = nullptr;
    aclrtMalloc(&memory, 64, 0);
    const Tensor map =
        Tensor(static_cast<int32_t*>(memory), {2, 1}).on({TILEJIT_DEVICE_ASCEND, rank});
    const auto with_map = [&](int32_t first) {
      const int32_t entries[] = {first, 1 - first}, id = 1;
      aclrtMemcpy(memory, 64, entries, sizeof(entries), /*host to device*/ 1);
      float x = 5, y = 0;
      return layer({{&x, {1, 1}}, {&id, {1, 1}}, map}, {{&y, {1, 1}}}, context);
    };
    EXPECT_THAT(with_map(rank),
                FailsSaying(TILEJIT_BAD_INPUT, HasSubstr("disagree on the expert map")));
    EXPECT_THAT(with_map(1), IsOk());
    aclrtFree(memory);
  });
}

TEST_F(CardRanks, AWindowThatOneRankCannotOpenFailsAllAndMayOpenLater) {
  stand_in_fail_call("aclrtMemset", 207001, 1);
  OnEachRank([&](int rank, const Context& context) {
    const Function sum = FunctionOf(kSum);
    EXPECT_THAT(
        Sum(sum, rank, context),
        FailsSaying(TILEJIT_OUT_OF_MEMORY, AllOf(HasSubstr("has no window"), HasSubstr("207001"))));
    EXPECT_THAT(Sum(sum, rank, context), IsOk());
  });
}

TEST_F(CardRanks, APeerThatIsLateToCloseLeavesTheCardInUse) {
  // Some releases have only this library.
  std::filesystem::rename(cann_.Path("lib64/libhccl.so"), cann_.Path("lib64/libhcomm.so"));
  std::barrier closing(kRanks, []() noexcept {
    stand_in_fail_call("aclrtSynchronizeStreamWithTimeout", 507046, kRanks);
  });
  std::barrier closed(kRanks);
  OnEachRank([&](int rank, Context& context) {
    const Function sum = FunctionOf(kSum);
    EXPECT_THAT(Sum(sum, rank, context), IsOk());
    closing.arrive_and_wait();
    tilejit_communicator_destroy(std::exchange(context.communicator, nullptr));
    closed.arrive_and_wait();
    const float x = 5;
    float y = 0;
    EXPECT_THAT(sum({{&x, {1}}}, {{&y, {1}}}), IsOk());
    EXPECT_EQ(y, 5);
  });
  // A window that a peer may still use is kept.
  EXPECT_EQ(stand_in_counts().violations, 0);
  ForgetAll();
}

TEST_F(CardRanks, AKernelThatTheCompilerRejectsIsTriedOnceAndLeavesItsSource) {
  cann_.AppendToHeader("#define Await(...) is_not_declared\n");
  OnEachRank([&](int rank, const Context& context) {
    const Function sum = FunctionOf(kSum);
    for (int call = 0; call < 3; ++call) {
      EXPECT_THAT(Sum(sum, rank, context), FailsSaying(TILEJIT_REFUSED, HasSubstr("ccec, on ")));
    }
  });
  EXPECT_EQ(cann_.TimesCompiled("_on_2"), kRanks);
  ASSERT_THAT(FailureFolders(), SizeIs(kRanks));
  EXPECT_THAT(ReadFile(FailureFolders()[0] + "/exchange-0-compiler.log"), HasSubstr("Await"));
}

TEST_F(CardRanks, AFrozenEngineCompilesNoExchangeAndFallsBackVisibly) {
  options_.fallback = true;
  OnEachRank([&](int rank, const Context& context) {
    std::string log;
    Options options = options_;
    options.log_user = &log;
    Engine engine(options);
    const Function sum(engine, Graph(kSum));
    std::vector<float> x(1001);
    ASSERT_THAT(sum.prepare({{x.data(), {1001}}}, {}), IsOk());
    ASSERT_THAT(engine.set_on_miss(OnMiss::frozen), IsOk());
    EXPECT_THAT(Sum(sum, rank, context), IsOk());
    EXPECT_EQ(sum.counters().fallbacks, 1);
    EXPECT_THAT(log, HasSubstr("through the host: the engine is frozen"));
  });
  EXPECT_EQ(cann_.TimesCompiled("_on_2"), 0);
  EXPECT_THAT(FailureFolders(), ElementsAre());
}

TEST_F(CardRanks, AFaultInAnExchangeLeavesItsKernel) {
  options_.device_timeout_ms = 100;
  tilejit_communicator_create_local(kRanks, nullptr, local_);
  stand_in_fail_kernel("allreduce", 507057);
  std::string said[kRanks];
  OnEachRank([&](int rank, const Context& context) {
    said[rank] = Sum(FunctionOf(kSum), rank, context).message();
  });
  EXPECT_THAT(said[0] + said[1], AllOf(HasSubstr("507057"), HasSubstr("gave up waiting"),
                                       Not(HasSubstr("is not one of"))));
  ASSERT_THAT(FailureFolders(), SizeIs(kRanks));
  for (const std::string& folder : FailureFolders()) {
    EXPECT_THAT(ReadFile(folder + "/exchange-0-kernels.program"), HasSubstr("allreduce"));
  }
}

TEST_F(CardRanks, AWindowThatIsKeptAfterAFaultDoesNotKeepTheQuarantine) {
  options_.device_timeout_ms = 100;
  stand_in_fail_kernel("allreduce", 507057);
  OnEachRank([&](int rank, const Context& context) {
    EXPECT_EQ(Sum(FunctionOf(kSum), rank, context).code(), TILEJIT_FAULT);
  });
  aclInit(nullptr);
  for (int device = 0; device < kRanks; ++device) {
    aclrtSetDevice(device);
    aclrtResetDeviceForce(device);
    aclrtSetDevice(device);
    float x = 5, y = 0;
    EXPECT_THAT(FunctionOf(kSum)({{&x, {1}}}, {{&y, {1}}}), IsOk());
    EXPECT_EQ(y, 5);
  }
  ForgetAll();
}

TEST_F(CardRanks, AKernelThatWaitsInVainNamesTheMissingRank) {
  options_.device_timeout_ms = 100;
  stand_in_fail_kernel("allreduce", stand_in::kSkip);
  std::string said[kRanks];
  OnEachRank([&](int rank, const Context& context) {
    std::vector<float> x(8), y(8);
    said[rank] = FunctionOf(kSum)({{x.data(), {8}}}, {{y.data(), {8}}}, context).message();
  });
  // Whichever ran its kernel first has skipped it.
  EXPECT_THAT(said[0] + said[1], HasSubstr(said[0].empty() ? "rank 1 gave up waiting for rank 0"
                                                           : "rank 0 gave up waiting for rank 1"));
}

}  // namespace
}  // namespace tilejit::test
