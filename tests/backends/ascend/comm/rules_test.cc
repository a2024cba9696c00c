// Windows in hand-written programs: their text, the checker's rules, and the fabric's.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"

#include "backends/ascend/check/check.h"
#include "backends/ascend/program/text.h"
#include "backends/ascend/pto/print_pto.h"
#include "ir/support/status.h"
#include "tests/backends/ascend/comm/group.h"

namespace tilejit::ascend {
namespace {

using Edits = std::map<std::string, std::string>;

// Each of two ranks shows its value in its own window, and the other fetches it.
constexpr char kSwap[] = R"(program a2a3

kernel swap {
  symbol rank
  symbol epoch
  in x
  out y
  window w
  vector {
    flush
    if block == 0 {
      tile t: ub i32[1, 8] nd at 0
      load t, i32 x(0, 8)
      set_flag mte2, mte3, 0
      wait_flag mte2, mte3, 0
      put i32 w[rank](64, 8), t
      barrier all
      notify i32 w[1 - rank](0) = epoch
      await i32 w[rank](0) >= epoch from 1 - rank within 1000 else i32 w[rank](16)
      get t, i32 w[1 - rank](64, 8)
      set_flag mte2, mte3, 1
      wait_flag mte2, mte3, 1
      store i32 y(0, 8), t
    }
  }
}
)";

absl::Status RunSwap(const Edits& edits, Shards<int32_t>& y) {
  TJ_ASSIGN_OR_RETURN(const Program program, ParseProgram(absl::StrReplaceAll(kSwap, edits), "p"));
  Fabric fabric(Chip::kA2A3, /*ranks=*/2, /*clusters=*/1, /*window_bytes=*/512);
  Shards<int32_t> x = {std::vector<int32_t>(8, 10), std::vector<int32_t>(8, 11)};
  y.assign(2, std::vector<int32_t>(8));
  for (int rank : {0, 1}) fabric.Initialize(rank, std::vector<int32_t>(32));
  fabric.Meet();
  for (int rank : {0, 1}) {
    fabric.Launch(rank, program.kernels[0], {BufferOf(x[rank]), BufferOf(y[rank])}, {rank, 1});
  }
  return fabric.Run(/*seed=*/1);
}

TEST(WindowProgram, RoundTripsPassesTheCheckerAndRuns) {
  ASSERT_OK_AND_ASSIGN(const Program program, ParseProgram(kSwap, "p"));
  EXPECT_EQ(PrintProgram(program), kSwap);
  EXPECT_OK(CheckProgram(program, "p"));
  Shards<int32_t> y;
  ASSERT_OK(RunSwap({}, y));
  EXPECT_EQ(y, Shards<int32_t>({std::vector<int32_t>(8, 11), std::vector<int32_t>(8, 10)}));

  const std::string text = kSwap;
  for (size_t length = text.find("window"); length < text.size() - 1; ++length) {
    EXPECT_FALSE(ParseProgram(text.substr(0, length), "p").ok()) << length;
  }
}

TEST(WindowProgram, PrintsAWaitThatEnds) {
  ASSERT_OK_AND_ASSIGN(const Program program, ParseProgram(kSwap, "p"));
  ASSERT_OK_AND_ASSIGN(const std::string source, PrintPto(Chip::kA2A3, program.kernels[0]));
  EXPECT_THAT(source, testing::HasSubstr(R"(
    pipe_barrier(PIPE_ALL);
    Notify(At<int32_t>(Slice(w, 1 - rank), 0), epoch);
    if (!Await(At<int32_t>(Slice(w, rank), 0), epoch, 1000)) {
      Notify(At<int32_t>(Slice(w, rank), 16), 1 - rank + 1);
      return;
    }
)"));
}

TEST(WindowProgram, IsRefusedWithCauseAndRemedy) {
  const std::pair<Edits, std::string> cases[] = {
      {{{"put i32", "store i32"}}, "w is a window, which other ranks write; use put"},
      {{{"load t", "get t"}}, "x is no window; use load"},
      {{{"barrier all", "barrier all read a = i32 w[rank](0)"}}, "w is a window"},
      {{{"barrier all", "barrier mte3"}}, "the signal may overtake the put of line 16"},
      {{{"barrier all", "if rank { barrier all }"}}, "the signal may overtake the put"},
      {{{"store i32 y(0, 8), t", "notify i32 w[rank](32) = epoch"}}, "may overtake the get"},
      {{{"(0) = epoch", "(0) = 1"}}, "the epoch is 1 in every launch"},
      {{{">= epoch", ">= 0"}}, "the epoch is 0 in every launch"},
      {{{"(0) = epoch", "(rank) = epoch"}}, "make its offset a multiple of 16"},
      {{{"(16)", "(17)"}}, "make its offset a multiple of 16"},
      {{{"notify i32", "notify i64"}}, "a signal is an i32"},
      {{{"1000", "epoch * 2"}}, "clamp them to between 0 and"},
      {{{"barrier all", "barrier all set_flag v, s, 1"}, {"get t", "wait_flag v, s, 1 get t"}},
       "a time-out would end the kernel with the flag of line 17 still set"},
      {{{"barrier all", "barrier all write i32 y(64) = 1"}}, "in the scalar cache; flush first"},
      {{{"    flush\n", ""}}, "flush it first"},
      {{{"vector {", "cube { } vector {"}}, "has a vector body alone"},
      {{{"put i32 w[rank](64, 8)", "put i32 w[rank](64, 8) dn"}},
       "cannot put from ub nd to global dn"},
  };
  for (const auto& [edits, message] : cases) {
    EXPECT_THAT(CheckProgramText(absl::StrReplaceAll(kSwap, edits), "p"),
                test::FailsWith(absl::StatusCode::kUnimplemented, message));
  }
}

TEST(WindowProgram, FaultsOnTheFabric) {
  const std::pair<Edits, std::string> cases[] = {
      {{{"barrier all", "set_flag mte3, mte2, 0 wait_flag mte3, mte2, 0"}},
       "a signal goes before its data"},
      {{{"get t, i32 w[1 - rank](64", "get t, i32 w[1 - rank](72"}},
       "nothing has written them yet"},
      {{{"put i32 w[rank]", "put i32 w[0]"}}, "race at byte 256 of rank 0's window"},
      {{{"put i32 w[rank](64", "put i32 w[rank](121"}}, "out of bounds"},
      {{{"notify i32 w[1 - rank]", "notify i32 w[2]"}}, "out of bounds: the signal"},
      {{{"(0) = epoch", "(1) = epoch"}}, "does not start a cache line"},
      {{{"(0) = epoch", "(0) = epoch - 1"}}, "stale signal: its epoch is 0"},
      {{{">= epoch", ">= epoch + 1"}}, "has not signalled epoch 2"},
      {{{"from 1 - rank", "from rank"}}, "a time-out would blame rank"},
      {{{"await i32 w[rank]", "await i32 w[1 - rank]"}}, "only on its own rank's window"},
      {{{"put i32", "store i32"}}, "only put and get reach a window"},
      {{{"    flush\n",
         "flush tile u: ub i32[1, 8] nd at 64 load u, i32 x(0, 8) barrier all "
         "if block == 1 { store i32 y(0, 8), u }\n"}},
       "on the same bytes of global memory"},
  };
  for (const auto& [edits, message] : cases) {
    Shards<int32_t> y;
    EXPECT_THAT(RunSwap(edits, y), IsFault(message));
  }
}

}  // namespace
}  // namespace tilejit::ascend
