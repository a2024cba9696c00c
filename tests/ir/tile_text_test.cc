#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"

#include "ir/tile/text.h"
#include "ir/tile/verify.h"
#include "tests/support/status_matchers.h"

namespace tilejit::ir::tile {
namespace {

constexpr char kEveryOp[] = R"(tile_ir a2a3
symbols t, x.stride0

kernel all {
  buffer x: f32 in sliced
  buffer ids: i32 in
  buffer y: f32 out
  buffer state: i64 inout
  grid 8*t - 1 step 16 least 4
  grid t step 4 groups 3
  %0 = symbol x.stride0
  %1, %2 = block 0
  %3 = read state[0]
  %4 = min %3, -7
  if %4 {
    write state[1], %4
  }
  %5 = load ids[%1] strides(1, 0) : i32[16, 1] valid(%2, 1) vec nd
  %6 = splat 0 : f32[16, 16] valid(%2, 16) acc nz
  %14 = for %7, %8 in 0 to %0 step 16 carry %9 = %6 {
    %10 = load x[%7] slice 2 strides(0, 1) ids %5 * %0 : f32[16, 16] valid(%2, %8) mat nz
    %11 = move %10 : f32[16, 16] valid(%2, %8) left zz
    %12 = load x[%7] slice 0 strides(1, %0) : f32[16, 16] valid(%8, 16) right zn
    %13 = mma %9, %11, %12 : f32[16, 16] valid(%2, 16) acc nz
    yield %13
  }
  %15 = narrow %14 : f32[16, 16] valid(%2, 9) acc nz
  store y[0] strides(16, 1), %15
  %16 = iota %1 : i32[1, 16] vec nd
  %17 = broadcast %16 : i32[16, 16] vec nd
  %18 = map cast %17 : f32[16, 16] vec nd
  %19 = splat -1e-20 : f32[16, 16] vec nd
  %20 = splat -inf : f32[16, 16] vec nd
  %21 = map max %19, %20 : f32[16, 16] vec nd
  %22 = reduce add %21 : f32[16, 1] vec nd
}
)";

TEST(TileText, EveryOpRoundTrips) {
  ASSERT_OK_AND_ASSIGN(const Module module, ParseModule(kEveryOp));
  EXPECT_OK(Verify(module));
  EXPECT_EQ(PrintModule(module), kEveryOp);
}

TEST(TileText, CommentsNamesAndWindowsLineEndsAreRead) {
  const std::string saved =
      "\xEF\xBB\xBF# A note.\n" + absl::StrReplaceAll(kEveryOp, {{"\n", "\r\n"}, {"%13", "%sum"}});
  ASSERT_OK_AND_ASSIGN(const Module module, ParseModule(saved));
  EXPECT_EQ(PrintModule(module), kEveryOp);
}

TEST(TileText, AnErrorGivesLineAndColumn) {
  const std::tuple<const char*, const char*, const char*> kCases[] = {
      {"%4 = min", "%4 = mim", "k.tile:14:8: expected an op, found 'mim'"},
      {"read state", "read stat", "k.tile:13:13: expected a buffer"},
      {"if %4", "if %40", "k.tile:15:6: expected a value that is already defined"},
      {"%17 =", "%16 =", "%16 is defined twice"},
      {"%1, %2 =", "%1 =", "too few results"},
      {"%3 =", "%3, %x =", "too many results"},
      {"left zz", "left z", "expected one of nd, dn"},
      {"yield %13", "", "expected 'yield'"},
  };
  for (const auto& [from, to, message] : kCases) {
    EXPECT_THAT(ParseModule(absl::StrReplaceAll(kEveryOp, {{from, to}}), "k.tile"),
                test::FailsWith(absl::StatusCode::kInvalidArgument, message));
  }
}

TEST(TileText, DeepNestingIsRefused) {
  std::string text = "tile_ir cpu kernel k {";
  for (int i = 0; i < 100'000; ++i) text += " if 1 {";
  EXPECT_THAT(ParseModule(text), test::FailsWith(absl::StatusCode::kInvalidArgument, "nest"));
}

TEST(TileText, NoEditOfOneCharacterIsMisjudged) {
  const std::string original = kEveryOp;
  for (size_t i = 0; i < original.size(); ++i) {
    for (const char* replacement : {"", "0", "9", "-"}) {
      const absl::StatusOr<Module> module =
          ParseModule(std::string(original).replace(i, 1, replacement));
      if (!module.ok()) {
        EXPECT_TRUE(absl::IsInvalidArgument(module.status()));
      } else if (Verify(*module).ok()) {
        EXPECT_OK(ParseModule(PrintModule(*module))) << i;
      }
    }
  }
}

}  // namespace
}  // namespace tilejit::ir::tile
