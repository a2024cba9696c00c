#include "ir/tile/verify.h"

#include "absl/strings/substitute.h"
#include "gtest/gtest.h"

#include "ir/support/status.h"
#include "ir/tile/pitch.h"
#include "ir/tile/text.h"
#include "tests/support/status_matchers.h"

namespace tilejit::ir::tile {
namespace {

// %rows is 1 to 64. %sum is a matmul of that many rows in a 64-row box.
constexpr char kPrelude[] = R"(tile_ir a2a3
symbols t
kernel k {
  buffer a: i8 in
  buffer f: f32 in
  buffer c: i32 out
  grid t step 64
  %row, %rows = block 0
  %t = symbol t
  %v = load f[0] strides(8, 1) : f32[64, 8] valid(%rows, 8) vec nd
  %left = load a[0] strides(32, 1) : i8[64, 32] valid(%rows, 32) left zz
  %right = load a[0] strides(1, 32) : i8[32, 32] right zn
  %zero = splat 0 : i32[64, 32] valid(%rows, 32) acc nz
  %sum = mma %zero, %left, %right : i32[64, 32] valid(%rows, 32) acc nz
  %few = min %rows, 16
)";

absl::StatusOr<Module> Parsed(const std::string& body) {
  return ParseModule(kPrelude + body + "\n}", "k.tile");
}

absl::Status Verified(const std::string& body) {
  TJ_ASSIGN_OR_RETURN(const Module module, Parsed(body));
  return Verify(module, "k.tile");
}

void ExpectRefusals(std::initializer_list<std::pair<const char*, const char*>> cases) {
  for (const auto& [body, message] : cases) {
    EXPECT_THAT(Verified(body), test::FailsWith(absl::StatusCode::kUnimplemented, message)) << body;
  }
}

TEST(Verify, AMessageGivesThePlaceTheCauseAndTheRemedy) {
  EXPECT_OK(Verified(""));
  EXPECT_EQ(Verified("%x = splat 0 : i32[32, 8] valid(%rows, 8) vec nd").message(),
            "k.tile:16: kernel k: splat: the valid rows may be 64, outside the box of 32; clamp "
            "them with min and max");
}

TEST(Verify, ALeastStepIsBelowItsStepAndHasNoGroups) {
  const auto parse = [](const std::string& axis) {
    return ParseModule("tile_ir cpu\nsymbols t\nkernel k {\ngrid t " + axis + "\n}", "k.tile");
  };
  const auto verify = [&](const std::string& axis) {
    const absl::StatusOr<Module> module = parse(axis);
    return module.ok() ? Verify(*module) : module.status();
  };
  EXPECT_OK(verify("step 64 least 16"));
  for (const char* axis : {"step 64 least 64", "step 64 least -1", "step 64 groups 2 least 16"}) {
    EXPECT_THAT(verify(axis).message(), testing::HasSubstr("least step")) << axis;
  }
}

TEST(Verify, OnlyWholeRowsOfIntegersAreSorted) {
  EXPECT_OK(Verified("%x = splat 3 : i32[8, 5] vec nd\n%y = argsort %x : i32[8, 5] vec nd"));
  ExpectRefusals(
      {{"%x = splat 3 : i16[8, 5] vec nd\n%y = argsort %x : i16[8, 5] vec nd", "whole rows of i32"},
       {"%x = splat 3 : i32[8, 5] valid(8, 4) vec nd\n%y = argsort %x : i32[8, 5] vec nd",
        "whole rows of i32"},
       {"%x = splat 3 : i32[8, 5] vec nd\n%y = argsort %x : i32[8, 4] vec nd", "keeps its"}});
}

TEST(Verify, OnlyAColumnOfIntegersCollapsesToAnIndex) {
  EXPECT_OK(Verified("%x = splat 3 : i32[8, 1] vec nd\n%i = collapse max %x"));
  ExpectRefusals(
      {{"%x = splat 3 : i32[8, 2] vec nd\n%i = collapse max %x", "one column of i32"},
       {"%x = splat 3 : i32[8, 1] vec nd\n%i = collapse add %x", "the max or the min"},
       {"%x = splat 3 : i32[8, 1] valid(0, 1) vec nd\n%i = collapse min %x", "may be empty"}});
}

TEST(Verify, QuantizedRowsOnlyMeetTheirOwnFormatAndBlock) {
  const auto verified = [](const char* rows, const char* format, int scale_depth, int block) {
    return Verify(*ParseModule(absl::Substitute(R"(tile_ir cpu
      kernel k {
        buffer b: u8 in
        buffer s: f32 in
        %x = load b[0] strides(256, 1) quantized_for $0 : f32[2, 192] left nd
        %w = load b[0] strides(1, 96) as $1 scales f32 s[0] strides(1, 12) per($2, 1) from(0, 0) : $1[192, 16] right dn
        %zero = splat 0 : f32[2, 16] acc nd
        %y = mma %zero, %x, %w quantize $3 : f32[2, 16] acc nd
      })",
                                                rows, format, scale_depth, block),
                               "k.tile"));
  };
  const auto refused = [](const char* cause) {
    return test::FailsWith(absl::StatusCode::kUnimplemented, cause);
  };
  EXPECT_OK(verified("i4 by 64", "i4", 64, 64));
  EXPECT_THAT(verified("i8 by 64", "i4", 64, 64), refused("quantized for"));
  EXPECT_THAT(verified("i4 by 32", "i4", 64, 64), refused("quantized for"));
  EXPECT_THAT(verified("i4 by 64", "i4", 32, 64), refused("scales change inside"));
  EXPECT_THAT(verified("i4 by 32", "i4", 16, 32), refused("scales change inside"));
  EXPECT_THAT(verified("i4 by 128", "i4", 128, 128), refused("whole blocks"));
}

TEST(Verify, PackedTilesAreWholeBlocksOfARightOperand) {
  EXPECT_OK(Verified("%x = load a[0] strides(16, 32) packed in(4, 16) : i8[32, 32] right zn"));
  ExpectRefusals({
      {"%x = load a[0] strides(16, 32) packed in(4, 16) : i8[30, 32] right zn", "whole blocks"},
      {"%x = load a[0] strides(16, 32) packed in(4, 16) : i8[32, 24] right zn", "whole blocks"},
      {"%x = load a[0] strides(1, 32) packed in(4, 16) : i8[32, 32] right zn", "adjacent"},
      {"%x = load a[0] strides(16, 32) packed in(4, 16) : i8[32, 32] vec nd", "right operand"},
  });
}

TEST(Verify, ExtentsAreProvedInsideTheirBoxes) {
  EXPECT_OK(Verified("%n = min %t, 8\n %x = splat 0 : i32[8, 8] valid(%n, %n) vec nd"));
  ExpectRefusals({
      {"%x = splat 0 : i32[8, 8] valid(8, %t) vec nd", "the valid columns may be"},
      {"%n = sub %rows, 2\n %x = splat 0 : i32[64, 8] valid(%n, 8) vec nd", "may be -1"},
      {"%p = mul %t, %t\n %n = min %p, 8\n %x = splat 0 : i32[8, 8] valid(%n, 8) vec nd",
       "may be -9"},
      {"%x = splat 0 : i32[0, 8] vec nd", "a box has 1 to"},
      {"%x = narrow %v : f32[64, 8] vec nd", "expose undefined lanes"},
      {"%x = narrow %v : f32[32, 8] valid(%few, 8) vec nd", "only the valid extents"},
      {"%x = reduce add %v : f32[64, 1] vec nd", "with the valid rows of its source"},
      {"%n = min %t, 8\n %x = narrow %v : f32[64, 8] valid(%rows, %n) vec nd\n"
       "%y = reduce add %x : f32[64, 1] valid(%rows, 1) vec nd",
       "the rows may be empty"},
      {"%x = map neg %v : f32[64, 8] vec nd", "broadcast or narrow it"},
      {"%x = broadcast %v : f32[64, 16] valid(%rows, 16) vec nd", "only axes of size 1"},
  });
}

TEST(Verify, TypesSpacesAndBuffersMustFit) {
  ExpectRefusals({
      {"%x = map add %v, %v : bf16[64, 8] valid(%rows, 8) vec nd", "not defined on these types"},
      {"%x = map add %v : f32[64, 8] valid(%rows, 8) vec nd", "add takes 2 operands"},
      {"%x = map neg %sum : i32[64, 32] valid(%rows, 32) vec nd", "move the tile first"},
      {"%x = reduce mul %v : f32[64, 1] valid(%rows, 1) vec nd", "add, max or min"},
      {"%x = reduce add %v : i32[64, 1] valid(%rows, 1) vec nd", "keeps its type"},
      {"%x = iota 0 : i32[2, 8] vec nd", "one row of i32"},
      {"%x = splat 1.5 : i32[8, 8] vec nd", "only an f32 tile"},
      {"%x = splat 1 : i32[16, 16] acc nz", "an accumulator of 0"},
      {"%x = splat 0 : i8[16, 16] acc nz", "f32 or i32"},
      {"%x = splat 0 : i32[8, 16] acc nz", "a multiple of 16"},
      {"%x = splat 0 : i32[16, 16] vec nz", "this layout in this space"},
      {"%x = load c[0] strides(8, 1) : i32[8, 8] vec nd", "loaded from 'in' buffers"},
      {"%x = load a[0] strides(8, 1) : i32[8, 8] vec nd", "a holds i8"},
      {"%x = load a[0] slice 0 strides(8, 1) : i8[8, 8] vec nd", "take a slice"},
      {"%x = load f[0] strides(8, 1) : f32[16, 16] acc nz", "not as a load"},
      {"%x = load f[0] strides(0, 1) ids %v * 8 : f32[64, 8] valid(%rows, 8) vec nd",
       "an i32 tile"},
      {"%x = move %v : f32[64, 8] mat nz", "a move keeps"},
      {"%x = read f[0]", "signed integers"},
      {"write a[0], 1", "declare it inout"},
      {"%x = div %t, %t", "a positive constant"},
      {"%x = exp %t", "not an op on indices"},
      {"%x = add %v, 1", "a tile stands where an index belongs"},
      {"store c[0] strides(8, 1), %t", "an index stands where a tile belongs"},
      {"%i, %n = block 1", "no such axis"},
      {"for %i, %n in 0 to 4 step 0 {}", "step must be at least 1"},
      {"if 1 { %x = add %t, 1 }\n %y = add %x, 1", "outside the loop or branch"},
  });
}

TEST(Verify, AMatmulsOperandsMustAgree) {
  ExpectRefusals({
      {"%z = splat 0 : i32[64, 32] acc nz\n %x = mma %z, %left, %right : i32[64, 32] acc nz",
       "the pitch of the left operand's valid rows"},
      {"%x = mma %sum, %right, %left : i32[64, 32] valid(%rows, 32) acc nz", "in that order"},
      {"%x = mma %sum, %left, %right : i32[64, 32] acc nz", "the accumulator's type"},
      {"%r = load f[0] strides(1, 32) : f32[32, 32] right zn\n"
       "%x = mma %sum, %left, %r : i32[64, 32] valid(%rows, 32) acc nz",
       "floats accumulate in f32"},
      {"%r = narrow %right : i8[32, 32] valid(32, 9) right zn\n"
       "%x = mma %sum, %left, %r : i32[64, 32] valid(%rows, 32) acc nz",
       "the same columns"},
      {"%r = narrow %right : i8[32, 32] valid(9, 32) right zn\n"
       "%x = mma %sum, %left, %r : i32[64, 32] valid(%rows, 32) acc nz",
       "the right operand's rows"},
      {"store c[0] strides(32, 1), %zero", "was replaced by a matmul"},
      {"for %k, %n in 0 to %t step 1 { %x = mma %sum, %left, %right : i32[64, 32] valid(%rows, 32) "
       "acc nz }",
       "carry it through"},
      {"%y = for %k, %n in 0 to %t step 64 carry %in = %sum {\n"
       "%x = splat 0 : i32[64, 32] valid(%n, 32) acc nz\n yield %x }",
       "computed before the loop"},
  });
}

TEST(Verify, EveryReaderMustFindTheWritersPitch) {
  const std::string narrowed = "%x = narrow %sum : i32[64, 32] valid(%few, 32) acc nz\n";
  ExpectRefusals({
      {(narrowed + "store c[0] strides(32, 1), %x").c_str(), "narrowed after the cube wrote it"},
      {(narrowed + "%l = narrow %left : i8[64, 32] valid(%few, 32) left zz\n"
                   "%y = mma %x, %l, %right : i32[64, 32] valid(%few, 32) acc nz")
           .c_str(),
       "narrowed after the cube wrote it"},
      {(narrowed + "%y = for %k, %n in 0 to 1 step 1 carry %in = %x { yield %in }").c_str(),
       "narrowed after the cube wrote it"},
      {"%x = move %sum : i32[64, 32] valid(%rows, 32) mat nz", "reads at the pitch of its box"},
      {"%x = move %sum : i32[64, 32] valid(%rows, 32) acc nz", "only the cube writes"},
  });
  EXPECT_OK(Verified(
      "%x = narrow %sum : i32[64, 32] valid(%rows, 20) acc nz\n store c[0] strides(32, 1), %x"));
  EXPECT_OK(Verified(
      "%x = narrow %sum : i32[64, 32] valid(%few, 16) acc nz\n store c[0] strides(32, 1), %x"));
}

TEST(Pitches, CompactModeFollowsFromTheWriter) {
  const auto is_compact = [](const std::string& body) {
    const Kernel kernel = Parsed(body)->kernels[0];
    const Ranges ranges(kernel);
    const auto last = static_cast<Value>(kernel.values.size() - 1);
    return *Pitches(kernel, ranges).IsCompact(last, Pitches::Reader::kStore);
  };
  // The cube's pitch is the valid rows rounded up to 16: from 49 on, that is the box's 64.
  for (const int rows : {1, 16, 17, 48, 49, 64}) {
    EXPECT_EQ(is_compact(absl::StrCat("%x = splat 0 : i32[64, 32] valid(", rows, ", 32) acc nz")),
              rows < 49);
  }
  EXPECT_TRUE(is_compact("%x = splat 0 : i32[64, 32] valid(%rows, 32) acc nz"));
  EXPECT_FALSE(is_compact("%x = splat 0 : i32[16, 32] valid(%few, 32) acc nz"));
  EXPECT_FALSE(is_compact("%x = splat 0 : i32[64, 32] valid(16, 32) acc nd"));
  EXPECT_FALSE(
      is_compact("%full = splat 0 : i32[64, 32] acc nz\n %x = narrow %full : i32[64, 32] valid(16, "
                 "32) acc nz"));
}

}  // namespace
}  // namespace tilejit::ir::tile
