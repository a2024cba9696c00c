// The protocol between ranks, which are threads here. What it computes is in tests/conformance.

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cmath>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"

#include "tilejit/tilejit.hpp"

namespace {

namespace ranks_test {

namespace tj = tilejit;
using namespace std::chrono_literals;
using Floats = std::vector<float>;
using Ids = std::vector<int32_t>;

MATCHER(Succeeds, "") {
  *result_listener << arg.message();
  return arg.ok();
}

MATCHER_P2(FailsAs, code, text, "") {
  *result_listener << arg.code() << ": " << arg.message();
  return arg.code() == code && std::strstr(arg.message(), text) != nullptr;
}

constexpr char kSum[] = "dynamic n\ninput x: f32[n]\noutput y = allreduce(x)";
// Each expert multiplies by its weight.
constexpr char kScaling[] = R"(
  dynamic tokens
  input x: f32[tokens, width]
  input ids: i32[tokens, 3]
  input map: i32[ranks, local]
  weight w: f32[local, 1, width]
  rows, groups = dispatch(x, ids, experts=4, map=map)
  output y = combine(linear(rows, w, groups=groups), groups)
)";

tj::Function FunctionOn(const char* target, const char* text) {
  return {tj::Engine({.target = target, .fallback = false, .threads = 1, .disk_cache = false}),
          tj::Graph(text)};
}

// A call of kScaling in which expert e gives 10^e, so that each digit of y counts one expert.
struct Tokens {
  Tokens(int rank, Ids given_ids, Ids given_map = {0, 1, 2, 3}, int width = 1)
      : ids(std::move(given_ids)), map(std::move(given_map)) {
    const int count = ids.size() / 3, ranks = map.size() / 2;
    x.assign(count * width, 1.0f / width);
    y.assign(count, -1);
    for (int place : {0, 1}) w.insert(w.end(), width, std::pow(10, map[2 * rank + place]));
    inputs = {{x.data(), {count, width}},
              {ids.data(), {count, 3}},
              {map.data(), {ranks, 2}},
              {w.data(), {2, 1, width}}};
    outputs = {{y.data(), {count, 1}}};
  }

  tj::Status Call(const tj::Function& function, const tj::Context& context) const {
    return function(inputs, outputs, context);
  }

  Ids ids, map;
  Floats x, w, y;
  std::vector<tj::Tensor> inputs, outputs;
};

class Ranks : public testing::Test {
 protected:
  using Body = std::function<void(int rank, const tj::Context&)>;

  // A rank's communicator is destroyed as its body returns.
  static void OnRanks(int ranks, const Body& body, int64_t timeout_ms = 0) {
    tj::CommunicatorOptions options;
    options.timeout_ms = timeout_ms;
    std::vector<tilejit_communicator*> made(ranks);
    ASSERT_EQ(tilejit_communicator_create_local(ranks, &options, made.data()), TILEJIT_OK);
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < ranks; ++rank) {
      threads.emplace_back([&, rank] { body(rank, tj::Communicator(made[rank]).context()); });
    }
  }

  tj::Status Sum(Floats& values, const tj::Context& context) const {
    const Floats x = values;
    const int64_t n = x.size();
    return sum_({{x.data(), {n}}}, {{values.data(), {n}}}, context);
  }

  // `fail` makes a call that must fail on both ranks. The next call must work.
  void ExpectOnBoth(tilejit_status code, const char* text,
                    const std::function<tj::Status(int, const tj::Context&)>& fail) const {
    OnRanks(2, [&](int rank, const tj::Context& context) {
      EXPECT_THAT(fail(rank, context), FailsAs(code, text)) << "rank " << rank;
      Floats x = {1.0f + rank};
      EXPECT_THAT(Sum(x, context), Succeeds());
      EXPECT_EQ(x[0], 3);
    });
  }

  const tj::Function sum_ = FunctionOn("eigen", kSum);
  const tj::Function eigen_ = FunctionOn("eigen", kScaling);
  const tj::Function cpu_ = FunctionOn("cpu", kScaling);
};

TEST_F(Ranks, NoCallHearsAnEarlierOne) {
  OnRanks(2, [&](int rank, const tj::Context& context) {
    for (int step = 0; step < 100; ++step) {
      if (rank == 1) std::this_thread::sleep_for(200us);
      Floats x = {1.0f * step + rank};
      ASSERT_THAT(Sum(x, context), Succeeds());
      ASSERT_EQ(x[0], 2 * step + 1);
    }
  });
}

TEST_F(Ranks, OneThatStartsLateLosesNoMessage) {
  OnRanks(2, [&](int rank, const tj::Context& context) {
    if (rank == 0) std::this_thread::sleep_for(100ms);
    Floats x = {1.0f + rank};
    EXPECT_THAT(Sum(x, context), Succeeds());
    EXPECT_EQ(x[0], 3);
  });
}

TEST_F(Ranks, SumAnyLengthInRankOrder) {
  OnRanks(3, [&](int rank, const tj::Context& context) {
    for (const int n : {0, 1, 17, 100003}) {
      Floats x(n);
      for (int i = 0; i < n; ++i) x[i] = i + rank + 1;
      EXPECT_THAT(Sum(x, context), Succeeds());
      for (int i = 0; i < n; ++i) ASSERT_EQ(x[i], 3 * i + 6);
      // The 1 is lost unless it is added last.
      for (const auto& [terms, sum] : {std::pair(Floats{1e8, 1, -1e8}, 0), {{1e8, -1e8, 1}, 1}}) {
        x.assign(n, terms[rank]);
        EXPECT_THAT(Sum(x, context), Succeeds());
        EXPECT_EQ(std::ranges::count(x, sum), n);
      }
    }
  });
}

TEST_F(Ranks, OneWithNoTokensStillServesItsExperts) {
  OnRanks(2, [&](int rank, const tj::Context& context) {
    // Generated code and the fallback speak the same protocol.
    const tj::Function& function = rank == 0 ? eigen_ : cpu_;
    const Tokens some(rank, rank == 0 ? Ids{0, 2, 3, 3, 3, 3, -1, 4, -1, 1, -1, 2} : Ids{});
    EXPECT_THAT(some.Call(function, context), Succeeds());
    EXPECT_EQ(some.y, (rank == 0 ? Floats{1101, 3000, 0, 110} : Floats{}));
    EXPECT_THAT(Tokens(rank, {}).Call(function, context), Succeeds());
  });
  int64_t rows[2];
  ASSERT_EQ(cpu_.expert_rows(rows, 2), 2);
  EXPECT_THAT(rows, testing::ElementsAre(2, 4));
}

TEST_F(Ranks, AnIdleOneRecordsTheCodeThatItRan) {
  const tj::Engine recording({.threads = 1, .disk_cache = false, .record = true});
  const tj::Engine frozen(
      {.fallback = false, .threads = 1, .disk_cache = false, .on_miss = tj::OnMiss::frozen});
  for (const tj::Engine* engine : {&recording, &frozen}) {
    const tj::Function idle(*engine, tj::Graph(kScaling));
    OnRanks(2, [&](int rank, const tj::Context& context) {
      const Tokens tokens(rank, Ids(rank == 0 ? 3 * 20 : 0, 3));
      EXPECT_THAT(tokens.Call(rank == 0 ? eigen_ : idle, context), Succeeds());
    });
    ASSERT_THAT(frozen.warm(recording.recorded().c_str()), Succeeds());
  }
}

TEST_F(Ranks, AHostCanWithdraw) {
  ExpectOnBoth(TILEJIT_FAULT, "no disk", [&](int rank, const tj::Context& context) {
    Floats x = {1};
    if (rank == 0) return Sum(x, context);
    EXPECT_EQ(tilejit_communicator_withdraw(context.communicator, "no disk"), TILEJIT_OK);
    return tj::Status(TILEJIT_FAULT, "no disk");
  });
}

TEST_F(Ranks, AFunctionThatCouldNotBeMadeStillTellsTheOthers) {
  const tj::Function unmade = FunctionOn("no such target", kScaling);
  ExpectOnBoth(TILEJIT_BAD_INPUT, "", [&](int rank, const tj::Context& context) {
    return Tokens(rank, {}).Call(rank == 0 ? eigen_ : unmade, context);
  });
  ExpectOnBoth(TILEJIT_BAD_INPUT, "", [&](int rank, const tj::Context& context) {
    const Tokens tokens(rank, {});
    if (rank == 0) return tokens.Call(eigen_, context);
    return tj::Phases(unmade).begin(tokens.inputs, tokens.outputs, context);
  });
}

TEST_F(Ranks, ShardedRowsCannotBeShardedAgain) {
  const tj::Function twice = FunctionOn("eigen", R"(
    input x: f32[1, 1]
    input ids: i32[1, 1]
    input map: i32[1, 1]
    rows, groups = dispatch(x, ids, experts=1, map=map)
    weights, again = route(rows, k=1)
    inner, inner_groups = dispatch(rows, again, experts=1, map=map)
    output y = combine(combine(inner, inner_groups), groups))");
  const int32_t zero = 0;
  float x = 1, y = 0;
  EXPECT_THAT(twice({{&x, {1, 1}}, {&zero, {1, 1}}, {&zero, {1, 1}}}, {{&y, {1, 1}}}),
              FailsAs(TILEJIT_BAD_INPUT, "combine them first"));
}

TEST_F(Ranks, ACallInPhasesTakesPart) {
  OnRanks(2, [&](int rank, const tj::Context& context) {
    const Tokens tokens(rank, {rank, 2, 3}, {3, 0, 1, 2});
    tj::Phases phases(cpu_);
    ASSERT_THAT(phases.begin(tokens.inputs, tokens.outputs, context), Succeeds());
    for (int phase = 0; phase < phases.count(); ++phase) phases.run(phase, 0);
    EXPECT_THAT(phases.end(), Succeeds());
    EXPECT_EQ(tokens.y[0], rank == 0 ? 1101 : 1110);
  });
  ExpectOnBoth(TILEJIT_BAD_INPUT, "has not run", [&](int rank, const tj::Context& context) {
    const Tokens tokens(rank, {0, 1, 2});
    if (rank == 0) return tokens.Call(cpu_, context);
    tj::Phases phases(cpu_);
    EXPECT_THAT(phases.begin(tokens.inputs, tokens.outputs, context), Succeeds());
    return phases.end();
  });
}

TEST_F(Ranks, DisagreementIsAnErrorOnAll) {
  ExpectOnBoth(TILEJIT_BAD_INPUT, "disagree on the graph", [&](int rank, const auto& context) {
    Floats x = {1};
    return rank == 0 ? Sum(x, context) : Tokens(rank, {}).Call(eigen_, context);
  });
  ExpectOnBoth(TILEJIT_BAD_INPUT, "rank 0 has allreduce[1], but rank 1 has allreduce[2]",
               [&](int rank, const auto& context) {
                 Floats x(rank + 1);
                 return Sum(x, context);
               });
  ExpectOnBoth(TILEJIT_BAD_INPUT, "but rank 1 has width=2 ", [&](int rank, const auto& context) {
    return Tokens(rank, {}, {0, 1, 2, 3}, rank + 1).Call(eigen_, context);
  });
  ExpectOnBoth(TILEJIT_BAD_INPUT, "disagree on the expert map", [&](int rank, const auto& context) {
    return Tokens(rank, {}, {rank, 1 - rank, 2, 3}).Call(eigen_, context);
  });
}

TEST_F(Ranks, AWrongMapIsNamed) {
  const std::pair<Ids, const char*> maps[] = {
      {{0, 1, 2, 4}, "holds 4 at [1, 1]"},
      {{0, 1, 2, -1}, "lacks expert 3"},
      {{0, 1, 1, 3}, "expert 1 for rank 0 and again for rank 1"},
      {{0, 1, 2, 3, -1, -1}, "is [3, 2], but the call has 2 ranks"}};
  for (const auto& wrong : maps) {
    ExpectOnBoth(TILEJIT_BAD_INPUT, wrong.second, [&](int rank, const auto& context) {
      return Tokens(rank, {}, rank == 1 ? wrong.first : Ids{0, 1, 2, 3}).Call(eigen_, context);
    });
  }
  EXPECT_THAT(Tokens(0, {}).Call(eigen_, {}), FailsAs(TILEJIT_BAD_INPUT, "its communicator"));
  EXPECT_THAT(tj::Graph("input m: i32[1, 1]\nr, g = dispatch(m, m, experts=1, map=m + 1)").status(),
              FailsAs(TILEJIT_BAD_INPUT, "'map' must be an input of the graph"));
}

TEST_F(Ranks, BadInputOnOneReachesAll) {
  using Spoil = std::function<void(Tokens&, tj::Context&)>;
  std::byte small[8];
  const std::pair<const char*, Spoil> faults[] = {
      {"the id 9 at", [](Tokens& tokens, auto&) { tokens.ids[1] = 9; }},
      {"'y'", [](Tokens& tokens, auto&) { tokens.outputs = {{tokens.y.data(), {1, 1, 1}}}; }},
      {"4 inputs", [](Tokens& tokens, auto&) { tokens.inputs.pop_back(); }},
      // The C++ header finds this one, so the two messages differ.
      {"", [](Tokens& tokens, auto&) { tokens.inputs[0] = tokens.inputs[0].with_strides({1}); }},
      {"the workspace has 8 bytes", [&](Tokens&, tj::Context& context) {
         context.workspace = small;
         context.workspace_bytes = sizeof(small);
       }}};
  for (const auto& fault : faults) {
    ExpectOnBoth(TILEJIT_BAD_INPUT, fault.first, [&](int rank, tj::Context context) {
      Tokens tokens(rank, {0, 1, 2});
      if (rank == 1) fault.second(tokens, context);
      const tj::Status status = tokens.Call(cpu_, context);
      EXPECT_EQ(std::string(status.message()).starts_with("rank 1 failed: "), rank == 0);
      EXPECT_EQ(tokens.y[0], -1);
      return status;
    });
  }
}

TEST_F(Ranks, AStalledOneIsNamed) {
  std::barrier others_gave_up(3);
  const auto body = [&](int rank, const tj::Context& context) {
    Floats x = {1};
    if (rank != 1) {
      EXPECT_THAT(Sum(x, context), FailsAs(TILEJIT_FAULT, "no answer from rank 1 within 500 ms"));
      EXPECT_THAT(Sum(x, context), FailsAs(TILEJIT_FAULT, "the communicator is broken"));
    }
    others_gave_up.arrive_and_wait();
    // Their first messages are still there for it, but it gets no further.
    if (rank == 1) {
      EXPECT_THAT(Sum(x, context), FailsAs(TILEJIT_FAULT, "no answer from ranks 0, 2"));
    }
    EXPECT_EQ(x[0], 1);
  };
  OnRanks(3, body, /*timeout_ms=*/500);
}

TEST_F(Ranks, ADeadOneIsNamed) {
  OnRanks(2, [&](int rank, const tj::Context& context) {
    Floats x = {1};
    if (rank == 1) return;
    EXPECT_THAT(Sum(x, context), FailsAs(TILEJIT_FAULT, "no answer from rank 1"));
  });
}

// A host's transport. It plays rank 1 by sending rank 0's messages back.
struct Mirror {
  tj::Transport Transport() {
    tj::Transport transport;
    transport.ranks = 2;
    transport.user = this;
    transport.destroy = [](void* user) { ++static_cast<Mirror*>(user)->destroyed; };
    transport.all_to_all = [](void* user, const tilejit_round* round) {
      Mirror& self = *static_cast<Mirror*>(user);
      EXPECT_EQ(round->send_bytes[0], 0);
      self.sent.push_back(round->send_bytes[1]);
      std::memcpy(round->receive, round->send,
                  std::min(round->send_bytes[1], round->receive_bytes[1]));
      if (self.of_another_build && self.sent.size() == 1) *static_cast<char*>(round->receive) ^= 1;
      return self.failure;
    };
    return transport;
  }

  std::vector<size_t> sent;
  bool of_another_build = false;
  const char* failure = nullptr;
  int destroyed = 0;
};

TEST_F(Ranks, ATokenGoesToARankOnce) {
  Mirror mirror;
  const tj::Communicator communicator(mirror.Transport());
  const Tokens tokens(0, {2, 3, 2, 0, 1, 0, 1, 3, 0}, {0, 1, 2, 3}, /*width=*/64);
  EXPECT_THAT(tokens.Call(eigen_, communicator.context()), Succeeds());
  // Between the headers: all 9 ids, the 2 tokens that rank 1 needs, and a result for each of their
  // 4 slots there.
  EXPECT_THAT(mirror.sent, testing::ElementsAre(128, 128, 9 * 4, 128, 2 * 64 * 4, 128, 4 * 4));
}

TEST_F(Ranks, AnotherBuildIsRefusedBeforeAnyDataMoves) {
  Mirror mirror{.of_another_build = true};
  Floats x(5);
  EXPECT_THAT(Sum(x, tj::Communicator(mirror.Transport()).context()),
              FailsAs(TILEJIT_BAD_INPUT, "disagree on the build"));
  EXPECT_THAT(mirror.sent, testing::ElementsAre(128, 1024));
}

TEST_F(Ranks, AHostsTransportIsCheckedAndDestroyedOnce) {
  Mirror mirror{.failure = "the link is down"};
  Floats x(1);
  EXPECT_THAT(Sum(x, tj::Communicator(mirror.Transport()).context()),
              FailsAs(TILEJIT_FAULT, "the link is down"));
  tj::Transport wrong = mirror.Transport();
  wrong.rank = 2;
  EXPECT_THAT(tj::Communicator(wrong).status(), FailsAs(TILEJIT_BAD_INPUT, "from 0 to 1"));
  tj::CommunicatorOptions endless;
  endless.timeout_ms = -1;
  EXPECT_THAT(tj::Communicator(mirror.Transport(), endless).status(),
              FailsAs(TILEJIT_BAD_INPUT, "time-out"));
  EXPECT_EQ(mirror.destroyed, 3);
}

TEST_F(Ranks, ACommunicatorThatWasNotMadeFailsEveryCall) {
  const tj::Function sum = FunctionOn("eigen", kSum);
  float x = 1, y = -1;
  const auto expect_refusals = [&](const tj::Communicator& communicator, const char* cause) {
    tj::Context by_hand;
    by_hand.communicator = communicator.handle();
    const auto fails = FailsAs(TILEJIT_BAD_INPUT, cause);
    EXPECT_THAT(sum({{&x, {1}}}, {{&y, {1}}}, communicator.context()), fails);
    EXPECT_THAT(sum({{&x, {1}}}, {{&y, {1}}}, by_hand), fails);
    EXPECT_THAT(tj::Phases(sum).begin({{&x, {1}}}, {{&y, {1}}}, by_hand), fails);
    EXPECT_FALSE(communicator.withdraw("no reason").ok());
    EXPECT_EQ(y, -1);
  };
  expect_refusals(tj::Communicator(tj::Transport()), "could not be made: a communicator has 1 to");

  tj::CommunicatorOptions options;
  options.allreduce_schedule = "spiral";
  tilejit_communicator* handle;
  EXPECT_THAT(tj::Status(tilejit_communicator_create_local(1, &options, &handle)),
              FailsAs(TILEJIT_BAD_INPUT, "no allreduce schedule 'spiral'"));
  expect_refusals(tj::Communicator(handle), "could not be made");

  ASSERT_EQ(tilejit_communicator_create_local(1, nullptr, &handle), TILEJIT_OK);
  std::vector<tj::Communicator> first;
  first.emplace_back(handle);
  const tj::Communicator second = std::move(first[0]);
  expect_refusals(first[0], "moved from");
}

}  // namespace ranks_test
}  // namespace
