// Forms of tile IR that lowering does not write today. Each is compiled right, or refused.

#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

#include "backends/ascend/ascend_backend.h"
#include "backends/ascend/compile/compile.h"
#include "backends/ascend/sim/simulator.h"
#include "ir/support/status.h"
#include "ir/tile/text.h"
#include "ir/tile/verify.h"
#include "tests/backends/ascend/compiler/harness.h"

namespace tilejit::ascend {
namespace {

class TileIrTest : public ChipTest {
 protected:
  absl::Status Run(const std::string& kernel, const std::vector<Buffer>& buffers) const {
    const std::string text =
        absl::StrCat("tile_ir ", chip_name(), "\nkernel k {\n", kernel, "\n}\n");
    TJ_ASSIGN_OR_RETURN(const ir::tile::Module module, ir::tile::ParseModule(text, "test.tile"));
    TJ_RETURN_IF_ERROR(ir::tile::Verify(module));
    TJ_RETURN_IF_ERROR(CheckTileIr(module, "test.tile"));
    TJ_ASSIGN_OR_RETURN(const Program program, compile::CompileModule(chip(), module));
    return Simulate(program, {0, 1, buffers}, {.clusters = 1});
  }

  // Multiplies 20 rows of ones by ones into %sum, and goes on with `rest`.
  absl::Status RunMatmul(const std::string& rest, const std::vector<int32_t>& c,
                         const std::vector<std::pair<std::string, std::string>>& edits = {}) const {
    const std::string matmul = R"(
      buffer a: i8 in
      buffer c: i32 out
      %zero = splat 0 : i32[64, 32] valid(20, 32) acc nz
      %a = load a[0] strides(32, 1) : i8[64, 32] valid(20, 32) mat nz
      %left = move %a : i8[64, 32] valid(20, 32) left nz
      %b = load a[0] strides(1, 32) : i8[32, 32] mat zn
      %right = move %b : i8[32, 32] right zn
      %sum = mma %zero, %left, %right : i32[64, 32] valid(20, 32) acc nz
    )";
    const std::vector<int8_t> ones(2 * 32 * 32, 1);
    return Run(absl::StrReplaceAll(matmul, edits) + rest, {BufferOf(ones), BufferOf(c)});
  }
};
RUN_ON_BOTH_CHIPS(TileIrTest);

TEST_P(TileIrTest, CarriesMayTradePlacesAndBeNarrowed) {
  std::vector<int32_t> x(16), y(8, -1);
  std::iota(x.begin(), x.end(), 0);
  ASSERT_OK(Run(R"(
    buffer x: i32 in
    buffer y: i32 out
    %a = load x[0] strides(0, 1) : i32[1, 8] vec nd
    %b = load x[8] strides(0, 1) : i32[1, 8] vec nd
    %c, %d = for %i, %n in 0 to 3 step 1 carry %p = %a, %q = %b {
      yield %q, %p
    }
    %e = map sub %c, %d : i32[1, 8] vec nd
    %f = narrow %e : i32[1, 8] valid(1, 5) vec nd
    store y[0] strides(0, 1), %f)",
                {BufferOf(x), BufferOf(y)}));
  EXPECT_THAT(y, testing::ElementsAre(8, 8, 8, 8, 8, -1, -1, -1));
}

TEST_P(TileIrTest, ANarrowedAccumulatorKeepsItsWritersPitch) {
  const auto store_rows = [](int rows) {
    return absl::StrCat("%few = narrow %sum : i32[64, 32] valid(", rows, ", 32) acc nz\n",
                        "store c[0] strides(32, 1), %few");
  };
  const std::vector<int32_t> c(17 * 32);
  ASSERT_OK(RunMatmul(store_rows(17), c));
  EXPECT_THAT(c, testing::Each(32));
  EXPECT_THAT(RunMatmul(store_rows(16), c), IsRefusedFor("keeps the pitch"));
}

TEST_P(TileIrTest, NarrowedColumnsAndCoincidingPitchesAreAccepted) {
  const std::vector<int32_t> narrow(20 * 24), tight(17 * 32);
  ASSERT_OK(RunMatmul(R"(
    %few = narrow %sum : i32[64, 32] valid(20, 24) acc nz
    store c[0] strides(24, 1), %few)",
                      narrow));
  EXPECT_THAT(narrow, testing::Each(32));
  ASSERT_OK(RunMatmul("store c[0] strides(32, 1), %sum", tight,
                      {{"[64, 32] valid(20, 32)", "[32, 32] valid(17, 32)"}}));
  EXPECT_THAT(tight, testing::Each(32));
}

TEST_P(TileIrTest, AnAccumulatorKeepsTheRowsThatWereCountedBeforeItsLoop) {
  const std::string kernel = R"(
    buffer a: i8 in
    buffer c: i32 out
    %count = read a[0]
    %some = max %count, 1
    %rows = min %some, 64
    %zero = splat 0 : i32[64, 32] valid(%rows, 32) acc nz
    %total = for %k, %depth in 0 to 96 step 32 carry %sum = %zero {
      %inner = min %some, 64
      %a = load a[%k] strides(96, 1) : i8[64, 32] valid(ROWS, 32) mat nz
      %left = move %a : i8[64, 32] valid(ROWS, 32) left nz
      %b = load a[%k] strides(1, 96) : i8[32, 32] mat zn
      %right = move %b : i8[32, 32] right zn
      %next = mma %sum, %left, %right : i32[64, 32] valid(%rows, 32) acc nz
      yield %next
    }
    store c[0] strides(32, 1), %total)";
  const std::vector<int8_t> a(32 * 96, 16);
  const std::vector<int32_t> c(16 * 32);
  const auto run = [&](const std::string& rows, const std::string& end) {
    return Run(absl::StrReplaceAll(kernel, {{"ROWS", rows}, {"to 96", end}}),
               {BufferOf(a), BufferOf(c)});
  };
  ASSERT_OK(run("%rows", "to 96"));
  EXPECT_THAT(c, testing::Each(96 * 16 * 16));
  EXPECT_THAT(run("%inner", "to 96"), IsRefusedFor("give both the same box rows and valid rows"));
  EXPECT_THAT(run("%rows", "to %count"), IsRefusedFor("may make no trip"));
}

TEST_P(TileIrTest, ReadersThatWouldLoseColumnsAreRefused) {
  const std::vector<int32_t> c(20 * 32);
  EXPECT_THAT(RunMatmul("%m = move %sum : i32[64, 32] valid(20, 32) mat nz", c),
              IsRefusedFor("reads at the pitch of its box"));
  EXPECT_THAT(RunMatmul("%m = move %sum : i32[64, 32] valid(20, 32) acc nz", c),
              IsRefusedFor("only the cube writes accumulators"));
  EXPECT_THAT(RunMatmul("", c, {{"valid(20, 32) acc", "acc"}}),
              IsRefusedFor("pitch of the left operand's valid rows"));
}

TEST_P(TileIrTest, WhatExceedsTheChipIsRefusedWithARemedy) {
  EXPECT_THAT(Run(R"(
    buffer y: f32 out
    %a = splat 1 : f32[256, 512] vec nd
    store y[0] strides(512, 1), %a)",
                  {}),
              IsRefusedFor("bytes of ub; make the boxes smaller"));
  std::string nest;
  for (int i = 0; i < 9; ++i) {
    nest = absl::StrCat("for %i", i, ", %n", i, " in 0 to 2 step 1 {\n", nest, "}\n");
  }
  EXPECT_THAT(Run(nest, {}), IsRefusedFor("test.tile: kernel k: line 11: loops nest at most 8"));
}

TEST_P(TileIrTest, WhatTheCubeCannotDoIsRefused) {
  const std::vector<int32_t> c(2 * 20 * 32);
  const std::string store = "store c[0] strides(32, 1), %sum";
  ASSERT_OK(RunMatmul(store, c));
  EXPECT_THAT(RunMatmul("store c[0] strides(64, 2), %sum", c), IsRefusedFor("not adjacent"));
  EXPECT_THAT(RunMatmul(store, c, {{"strides(1, 32)", "strides(2, 64)"}}),
              IsRefusedFor("unit stride along neither axis"));
  EXPECT_THAT(RunMatmul(store, c, {{"strides(32, 1)", "strides(1, 32)"}}),
              IsRefusedFor("rows are not dense"));
  EXPECT_THAT(RunMatmul(store, c, {{"i8", "i16"}}), IsRefusedFor("has no matmul of i16"));
  EXPECT_THAT(RunMatmul("%z = splat 0 : i32[16, 16] acc nz\nstore c[0] strides(16, 1), %z", c),
              IsRefusedFor("cannot clear an accumulator"));
  EXPECT_THAT(RunMatmul("%v = move %sum : i32[64, 32] valid(20, 32) vec nd\n"
                        "%r = reduce add %v : i32[64, 1] valid(20, 1) vec nd",
                        c),
              IsRefusedFor("only elementwise ops"));
  EXPECT_THAT(RunMatmul("%v = splat 0 : i32[1, 8] vec nd\nstore c[0] strides(8, 1), %v", c),
              IsRefusedFor("a kernel of their own"));
}

}  // namespace
}  // namespace tilejit::ascend
