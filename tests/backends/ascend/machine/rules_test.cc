// Each rule of the checker with a program that breaks it, and what the simulator makes of that.

#include "tests/backends/ascend/machine/harness.h"

namespace tilejit::ascend {
namespace {

using testing::Value;

struct Case {
  std::string statements;
  std::string refusal;  // Empty if the checker accepts it.
  std::string fault;    // Empty if it runs.
  std::string only_on;
};

// n is 0, and x has 4096 elements of 3.
void ExpectCases(const std::string& body, const std::vector<Case>& cases) {
  for (const std::string& chip : kChips) {
    for (const Case& c : cases) {
      if (!c.only_on.empty() && c.only_on != chip) continue;
      SCOPED_TRACE(chip + ": " + c.statements);
      const std::string program =
          MakeProgram(chip, "symbol n in x out y " +
                                Fill(body, {{"$DO", c.statements}, {"$LEFT", LeftLayout(chip)}}));
      std::vector<int32_t> x(4096, 3), y(4096);
      const absl::Status checked = Checked(program),
                         run = Simulated(program, {Over(x), Over(y)}, {0});
      EXPECT_TRUE(c.refusal.empty() ? checked.ok() : Value(checked, IsRefused(c.refusal)))
          << checked;
      EXPECT_TRUE(c.fault.empty() ? run.ok() : Value(run, Faults(c.fault))) << run;
      if (!checked.ok()) {
        EXPECT_THAT(checked, IsRefused("; ")) << "it gives no remedy";
      }
    }
  }
}

const std::string kVector = R"(vector { if block == 0 {
  tile a: ub i32[8, 16] nd at 0
  tile d: ub i32[8, 16] nd at 512
  fill a, 1;
  $DO } })";

TEST(Rules, SmallFloats) {
  const std::string halves = "tile h: ub bf16[1, 64] nd at 1024 tile q: ub e2m1x2[1, 32] nd ";
  const std::string narrow = "convert q, h, rint, wrap; store e2m1x2 y(0, 32), q;";
  ExpectCases(
      kVector,
      {
          {halves + "at 2048 fill h, 6;" + narrow, "", "", "a5"},
          {halves + "at 2048 fill h, 6;" + narrow, "no conversion", "no such conversion", "a2a3"},
          {halves + "at 2048 fill h, 7;" + narrow, "", "undefined bytes", "a5"},
          {halves + "valid [1, 16] at 2048 fill h, 6;" + narrow, "fills whole rows of q", "", "a5"},
      });
  ExpectCases("cube { $DO }",
              {
                  {"tile s: l1 e8m0[16, 4] zz valid [16, 3] at 0 load s, e8m0 x(0, 4);", "in pairs",
                   "", "a5"},
                  {"tile w: l1 e2m1x2[32, 32] nz at 0 load w, u8 x(0, 32);", "cannot turn u8 into",
                   "", "a5"},
                  {"tile w: l1 e2m1x2[32, 32] nz at 0 tile r: right e2m1x2[32, 32] zn at 0 "
                   "load w, e2m1x2 x(0, 32); extract r, w, 0, 0;",
                   "neighbours along k", "", "a5"},
              });
}

TEST(Rules, A2a3StridesAtMost255Blocks) {
  const auto convert = [](const std::string& valid) {
    return "tile f: ub f32[2, 2048] nd valid " + valid +
           " at 1024 tile h: ub f16[2, 2048] nd valid " + valid +
           " at 17408 fill f, 1; convert h, f, rint, wrap;";
  };
  const std::string rows =
      "tile f: ub f32[2, 2048] nd at 1024 tile r: ub f32[1, 2048] nd at 17408 ";
  const std::string apply = rows + "fill f, 1; fill r, 1; col_expand_add f, f, r;";
  ExpectCases(kVector, {
                           {convert("[2, min(n + 2047, 2048)]"), "too far apart", "", "a2a3"},
                           {convert("[2, min(n + 2047, 2048)]"), "", "", "a5"},
                           {convert("[1, 2047]"), "", ""},
                           {convert("[2, 2048]"), "", ""},
                           {apply, "too far apart", "", "a2a3"},
                           {apply, "", "", "a5"},
                       });
}

TEST(Rules, Tiles) {
  ExpectCases(
      kVector,
      {
          {"tile t: l1 i8[32, 32] nz at 0", "a vector core has no l1", "this core has no l1"},
          {"tile t: ub f32[8, 4] nd at 1024", "no multiple of [1, 8]", "no such tile"},
          {"tile t: ub f32[8, 8] nd compact at 1024", "compact mode exists only in the cube's L0",
           ""},
          {"tile t: ub f32[8, 8] nd at 1028 fill t, 0", "not known to be a multiple of 32",
           "hang: address 1028"},
          {"tile t: ub i32[1, 8] nd in a at 4 add_scalar t, t, 1", "can hang the core",
           "hang: address 4"},
          {"tile t: ub f32[8, 8] nd at 188416 fill t, 0", "past the 188416 usable",
           "library's scratch", "a2a3"},
          {"tile t: ub f32[4, 16384] nd at 0 fill t, 0", "use smaller tiles", "out of bounds"},
          {"tile t: ub f32[8, 8] nd valid [n + 9, 8] at 1024 fill t, 0",
           "rows of t may be 9 or more, in a box of 8", ""},
          {"tile t: ub f32[8, 8] nd valid [min(n, 8), 8] at 1024 fill t, 0", "skip it with an if",
           "hang: the valid shape of t is 0 x 8"},
          {"tile t: ub f32[8, 8] nd valid [min(n, 8), 8] at 1024 if n != 0 { fill t, 0 }", "", ""},
          {"tile t: ub f32[4096, 8] nd at 1024 load t, f32 x(0, 8)", "a transfer takes 4095",
           "out of bounds"},
          {"tile t: ub i32[4095, 16] nd valid [8, 16] in d at 0 fill t, 0",
           "the view's box ends past ub", ""},
          {"read v = a(128)", "may reach bytes 512 to 516 of a, which has 512",
           "undefined bytes reach a scalar"},
          {"read v = d(0)", "nothing has written d", "undefined bytes reach a scalar"},
          {"tile t: ub f32[8, 8] nd in a at 0 read v = t(0)", "scalars are integers",
           "scalars are integers"},
          {"tile t: ub i32[8, 16] nd at 256 fill t, 2; store i32 y(0, 16), a",
           "over bytes 256 to 512 of ub while a was live", ""},
          {"tile t: ub i32[8, 16] nd at 256 fill t, 2; fill a, 3; store i32 y(0, 16), a", "", ""},
          {"for i = 0 to 2 { add d, a, a; tile t: ub i32[1, 8] nd at 0 fill t, 2; }",
           "while a was live", ""},
      });
}

TEST(Rules, Scalars) {
  ExpectCases(kVector, {
                           {"let q = 8 / n", "a divisor may be 0 or more", "8 / 0 has no result"},
                           {"for i = 0 to 8 step n { }", "the loop may never end",
                            "hang: the loop's step is 0"},
                           {"for i = 0 to 4611686018427387904 { }", "",
                            "hang: the core has run past its time limit"},
                           // Few statements, but large ones.
                           {"tile t: ub f32[128, 256] nd at 1024 for i = 0 to 30000 { fill t, 0; }",
                            "", "hang: the core has run past its time limit"},
                           {"for i = 1 to 9 step 9223372036854775807 { }", "the index may overflow",
                            "hang: i overflows"},
                           {"for i = 0 to n * n step 32 { }", "", ""},
                           {"let q = (n + 4611686018427387904) * 2", "", "* 2 has no result"},
                           {"var r = 1 for i = 0 to 9 { tile t: ub i32[8, 16] nd valid [r, 16] in "
                            "d at 0 fill t, 0; set r = r + 1 }",
                            "rows of t may be anything", ""},
                           {"var r = 1 if n == 0 { set r = 0 } tile t: ub i32[8, 16] nd valid [r, "
                            "16] in d at 0 fill t, 0",
                            "rows of t may be anything", "hang"},
                       });
}

// PTO-ISA's page on TROWEXPANDMUL asks for 256 bytes for each 8 valid rows, or part of 8. PTOAS
// asks for 8,192 whenever it cannot count the rows, which the box makes needless.
TEST(Rules, ARowExpansionNeedsOnlyTheScratchOfItsBox) {
  const auto expand = [](const std::string& scratch_rows) {
    return "tile t: ub f32[16, 8] nd valid [min(n + 9, 16), 8] at 1024 "
           "tile row: ub f32[1, 16] nd at 2048 "
           "tile v: ub f32[16, 1] dn valid [min(n + 9, 16), 1] in row at 0 "
           "tile s: ub f32[" +
           scratch_rows + ", 8] nd at 4096 fill t, 1; fill row, 2; row_expand_mul t, t, v, s;";
  };
  ExpectCases(kVector, {{expand("16"), "", ""}, {expand("15"), "32 bytes for each row", ""}});
}

TEST(Rules, VectorOperands) {
  const std::string mask = "tile m: ub u8[8, 32] nd at 1024 ";
  const std::string scratch = "tile s: ub i32[16, 16] nd at 2048 ";
  ExpectCases(
      kVector,
      {
          {"tile h: ub bf16[8, 16] nd at 1024 fill h, 1; add h, h, h",
           "a2a3 has no add of bf16 (it takes i16 i32 f16 f32)", "a2a3 has no add of bf16", "a2a3"},
          {"tile f: ub f32[8, 16] nd in d at 0 add f, f, a", "a is i32 where f32 is needed",
           "no such instruction"},
          {"tile t: ub i32[8, 16] nd valid [5, 16] in d at 0 add t, a, a",
           "the valid rows of t (5) and of a (8) may differ", ""},
          {"tile t: ub i32[16, 1] dn in a at 0 tile h: ub i16[16, 1] dn in d at 0 convert h, t, "
           "none, wrap",
           "must be a row-major tile", "no such instruction"},
          {"tile q: ub i8[8, 32] nd valid [8, 16] in d at 0 convert q, a, none, wrap",
           "no conversion of i32 to i8", "no such conversion"},
          {"tile h: ub f16[8, 32] nd in a at 0 tile q: ub i8[8, 32] nd in d at 0 convert q, h, "
           "rint, wrap",
           "with rint and wrap", ""},
          {"tile t: ub i32[8, 16] nd at 64 add t, a, a", "t and a may overlap",
           "overwrites bytes of ub that it is still using"},
          {"tile l: ub i32[8, 16] nd valid [8, 8] in a at 0 tile r: ub i32[8, 16] nd valid [8, 8] "
           "in a at 32 add l, l, r",
           "", ""},
          {scratch + "tile t: ub i32[16, 16] nd valid [16, 8] at 0 transpose t, a, s",
           "t and a may overlap", "still using"},
          {scratch + "tile t: ub i32[16, 8] nd at 1024 transpose t, a, s",
           "must be a multiple of 16", ""},
          {"shift_left d, a, 32; store i32 y(0, 16), d", "the shift may be 32", "undefined bytes"},
          {"tile t: ub i32[8, 32] nd valid [8, 16] at 1024 move t, a", "needs equal boxes", "",
           "a2a3"},
          {"tile t: ub i32[8, 32] nd valid [8, 16] at 1024 move t, a", "", "", "a5"},
          {"iota d, 0", "a box of one row", ""},
          {scratch + "row_sum d, a, s", "d must have one valid column", ""},
          {scratch + "row_expand_add d, a, a, s", "must be one column-major column", ""},
          {mask + "tile s: ub u32[1, 8] nd at 2048 compare m, a, a, eq; select d, m, a, a, s",
           "give it the box [1, 16]", ""},
          {"tile w: ub i32[8, 512] nd at 4096 " + mask + "compare m, w, w, eq", "too few bits",
           "still using"},
          {scratch + "add_scalar d, a, 127; tile t: ub i32[8, 16] nd at 1024 gather t, a, d, s",
           "the indices may be anything", "index 128 is outside a"},
          {scratch + "max_scalar d, a, 0; min_scalar d, d, 127; fill d, 200; tile t: ub i32[8, 16] "
                     "nd at 1024 gather t, a, d, s",
           "the indices may be anything", "index 200"},
          {"load d, i16 x(0, 16)", "cannot turn i16 into i32", "no such transfer"},
          {"load d, i32 x(0, 8) dn", "cannot load from global dn to ub nd", "no such transfer"},
          {"matmul d, a, a", "a2a3 has no matmul of i32", "has no matmul", "a2a3"},
          {"tile f: ub i32[8, 16] nd valid [8, 1] in a at 0 tile t: ub i32[1, 16] nd valid [1, 8] "
           "at 1024 "
           "tile s: ub i32[1, 16] nd at 2048 transpose t, f, s",
           "the scratch tile s is too small", ""},
          // A ragged copy or load spoils the rest of its last block.
          {"tile f: ub i32[8, 16] nd valid [8, 3] in d at 0 tile t: ub i32[8, 16] nd valid [8, 3] "
           "in a at 0 "
           "fill d, 2; move t, f; store i32 y(0, 16), a",
           "", "first at [0, 3]", "a2a3"},
          {"tile t: ub i32[8, 16] nd valid [8, 3] in a at 0 load t, i32 x(0, 3); store i32 y(0, "
           "16), a",
           "", "first at [0, 3]"},
      });
}

TEST(Rules, FlagsAndOrder) {
  const std::string load = "load d, i32 x(0, 16)\n";
  const std::string set = " set_flag mte2, v, 0 ", wait = " wait_flag mte2, v, 0 ";
  ExpectCases(
      kVector,
      {
          {load + set + wait + "add a, d, d", "", ""},
          {load + "add a, d, d",
           "reads bytes of ub that line 5 may still be writing; put a flag from mte2 to v",
           "race on ub: pipe v reads bytes that pipe mte2 may still be writing for line 5"},
          {set + load + wait + "add a, d, d", "flag from mte2 to v", "race on ub"},
          {"store i32 y(0, 16), a fill a, 0", "writes bytes of ub that line 5 may still be reading",
           "may still be reading"},
          {load + set + wait + "set_flag v, mte3, 0 wait_flag v, mte3, 0 store i32 y(0, 16), d", "",
           ""},
          {load + "set_flag mte2, s, 0 wait_flag mte2, s, 0 add a, d, d", "", ""},
          {"write a(0) = 1 add d, a, a", "flag from s to v", "race on ub"},
          {"add d, a, a add d, d, d", "put a barrier on v", "race on ub", "a2a3"},
          {"add d, a, a barrier v add d, d, d", "", "", "a2a3"},
          {"add d, a, a add d, d, d", "", "", "a5"},
          {"barrier v", "takes no barrier on v", "no barrier on this pipe", "a5"},
          {load + load, "put a barrier on mte2", "race on ub"},
          {"for i = 0 to 2 {" + load + set + wait + "store i32 y(0, 16), a; add a, d, d }",
           "flag from v to mte2", "race on ub"},
          {wait, "nothing has set the flag", "deadlock"},
          {set + set + wait + wait, "one signal would be lost", "one signal is lost"},
          {load + set + "for i = 0 to n {" + wait + "} add a, d, d",
           "the number of trips, which may be 0", "race on ub"},
          {load + "for i = 0 to n {" + set + wait + "} add a, d, d", "on every path", "race on ub"},
          {load + "for i = 0 to n + 1 {" + set + wait + "} add a, d, d", "", ""},
          {"if n > 0 {" + set + "}" + wait, "depends on the branch", "deadlock"},
          {"set_flag mte2, v, 8", "events 0 to 5 free", "no such flag"},
          {"set_flag mte2, v, 5 wait_flag mte2, v, 5", "", ""},
          {"set_flag mte2, v, 6 wait_flag mte2, v, 6", "the vendor reserves", ""},
          {"set_flag v, s, 7 wait_flag v, s, 7", "the vendor reserves", ""},
          {"set_flag m, v, 0", "no flag from m to v", "no such flag"},
          {"set_flag v, s, 0 fill d, 0 wait_flag v, s, 0", "events 1 to 5 free",
           "the library may take the flag"},
      });
}

TEST(Rules, GlobalMemory) {
  ExpectCases(
      kVector,
      {
          {"load d, i32 x(4096 - 127, 16)", "", "out of bounds: 8 x 16 elements from 3969"},
          {"load d, i32 x(-1, 16)", "", "out of bounds"},
          {"load d, i32 x(0, 4611686018427387904)", "takes 536870911", "out of bounds"},
          {"load d, i32 x(0, 15)", "lines of 16 at a stride of 15 may overlap",
           "a stride of 16 to"},
          {"store i32 y(0, n), a", "the stride may be 0 or more", "y that it is still using"},
          {"if 16 <= n && n < 4096 { store i32 y(0, n), a }", "", ""},
          {"tile t: ub i32[8, 16] nd valid [1, 16] in d at 0 load t, i32 x(0, 0)", "", ""},
          {"store i32 x(0, 16), a", "x is an input", "x is an input"},
          {"store i32 y(0, 16), a load d, i32 y(0, 16)", "flag from mte3 to mte2", "race on y"},
          {"store i32 y(0, 16), a store i32 y(100, 16), a", "", "race on y"},
          {"read v = i32 x(0)", "flush it first", "has not been flushed"},
          {"flush write i32 y(0) = 1", "flush after it", "never leaves the scalar cache"},
          {"flush write i32 y(0) = 1; load d, i32 y(0, 16); flush", "",
           "still in the scalar cache"},
          {"flush read v = i32 y(0); store i32 y(0, 16), a; read w = i32 y(0)", "",
           "as it was before a store"},
          {"flush read v = i32 y(0); store i32 y(0, 16), a; flush read w = i32 y(0)", "", ""},
      });
  ExpectCases(
      "vector { tile a: ub i32[1, 8] nd at 0 fill a, 1; $DO }",
      {
          {"store i32 y(block * 8, 8), a", "", ""},
          {"set_flag v, mte2, 0", "still set when the kernel ends",
           "at its end: the flag from line 1"},
          {"store i32 y(block * 7, 8), a", "",
           "vector core 1, line 1: race with vector core 0, line 1, on the same bytes"},
          {"load a, i32 y(8 - block * 8, 8); store i32 y(block * 8, 8), a", "", "race with"},
          {"flush write i32 y(block * 15) = 1 flush", "", "on one cache line"},
          {"flush write i32 y(block * 16) = 1 flush", "", ""},
      });
}

TEST(Rules, Cube) {
  const std::string ready = "move l, m1; move r, m1; ";
  ExpectCases(
      R"(cube {
    tile m1: l1 f16[32, 32] nz at 0
    tile l: left f16[32, 32] $LEFT at 0
    tile r: right f16[32, 32] zn at 0
    tile c: acc f32[32, 32] nz at 0
    load m1, f16 x(0, 32);
    $DO })",
      {
          {ready + "matmul c, l, r; store f16 y(0, 32), c", "", ""},
          {"tile t: l1 f16[32, 32] nz compact at 4096", "not in l1; remove it", ""},
          {"tile t: bias f32[1, 16] nd compact at 0", "not in bias; remove it", ""},
          {"tile t: left f16[32, 32] $LEFT at 2080 move t, m1", "a multiple of 512",
           "hang: address 2080"},
          {ready + "tile t: acc f32[32, 32] nz at 4608 matmul t, l, r", "a multiple of 1024",
           "hang: address 4608"},
          {"tile t: l1 f32[2, 16] nd at 4096 load t, f32 x(0, 16)", "give it one row", ""},
          {"tile t: right f16[32, 32] nz at 4096", "a tile in right is zn", "no such tile"},
          {"tile t: acc f16[32, 32] nz at 4096", "holds f32 or i32", "no such tile"},
          {"tile t: left f16[16, 16] $LEFT at 0 extract t, m1, 8, 0",
           "not known to start at a multiple of [16, 16]", "no fractal starts at [8, 0]"},
          {"extract l, m1, 16, 0", "may leave that of m1", ""},
          {"tile t: left f16[16, 16] $LEFT at 0 move t, m1", "needs equal boxes", ""},
          {"tile t: l1 f16[16, 64] nz in m1 at 0 extract l, m1, 0, 0; tile u: right f16[16, 64] zn "
           "at 0 move u, t",
           "read it with the box that it was written with", ""},
          {"tile t: l1 f16[32, 32] zn in m1 at 0 move r, t", "with another layout", ""},
          {"tile t: l1 i8[16, 32] nz at 4096 tile u: right i8[32, 16] zn at 0 extract u, t, 0, 0",
           "multiples of 32", ""},
          {"tile t: l1 f32[1, 8] nd at 4096 tile u: bias f32[1, 8] nd at 0 move u, t",
           "a multiple of 64 bytes", ""},
          {ready + "tile t: right bf16[32, 32] zn in r at 0 matmul c, l, t",
           "the cube wants f16 in right", "no such matmul"},
          {ready + "tile t: right f16[32, 32] zn valid [16, 32] in r at 0 matmul c, l, t",
           "along k of l (32) and of t (16)", ""},
          {ready + "tile t: acc f32[32, 16] nz at 0 matmul t, l, r", "widen the accumulator", ""},
          {ready + "matmul_acc c, c, l, r; store f32 y(0, 32), c", "nothing has written c",
           "undefined bytes"},
          {ready + "matmul c, l, r; store i32 y(0, 32), c", "cannot leave as i32",
           "no such transfer"},
          {ready + "matmul c, l, r matmul_acc c, c, l, r", "put a barrier on m", "race on acc"},
          {ready + "matmul c, l, r; tile t: acc f32[32, 16] nz in c at 2048 store f32 y(0, 32), t",
           "from another address", ""},
          {"tile t: left f16[32, 32] $LEFT valid [20, 32] in l at 0 move t, m1; move r, m1; matmul "
           "c, l, r",
           "more rows of l than line", ""},
          {"tile t: ub f32[8, 8] nd at 0", "a cube core has no ub", "this core has no ub"},
      });
}

// No statement waits for another cluster, so none can wait for one that was not launched.
TEST(Rules, ThereIsNoBarrierAcrossCores) {
  const std::string kernel = R"(out y vector { if block < 4 {
    tile a: ub i32[1, 8] nd at 0 fill a, block; store i32 y(block * 8, 8), a; $THEN } })";
  for (const std::string& chip : kChips) {
    const auto program = [&](const std::string& then) {
      return MakeProgram(chip, Fill(kernel, {{"$THEN", then}}));
    };
    std::vector<int32_t> y(32, 7);
    EXPECT_OK(CheckAndRun(program(""), {Over(y)}, {}, 24));
    for (int i = 0; i < 32; ++i) EXPECT_EQ(y[i], i / 8) << "a store replaces, and never adds";
    EXPECT_THAT(Checked(program("barrier cores")),
                test::FailsWith(absl::StatusCode::kInvalidArgument, "found 'cores'"));
    EXPECT_THAT(Simulated(program("load a, i32 y(0, 8);"), {Over(y)}, {}, 24), Faults("race with"));
  }
}

TEST(Messages, NameThePlaceTheCauseAndTheRemedy) {
  const std::string program =
      "program a5\nkernel sum {\n  vector {\n    wait_flag mte2, v, 3\n  }\n}\n";
  EXPECT_EQ(Checked(program).message(),
            "p:4: kernel sum, `wait_flag mte2, v, 3`: nothing has set the flag, so the core would "
            "hang; set it first");
  EXPECT_EQ(Simulated(program, {}).message(),
            "kernel sum: vector core 0, line 4 (wait_flag mte2, v, 3): deadlock: nothing before "
            "this has set the flag");
}

TEST(Launch, ReachesSlicesAndChecksItsArguments) {
  const std::string program = MakeProgram("a5", R"(symbol e in w[] out y vector {
    if block == 0 { flush read v = i32 w[e](1) write i32 y(0) = v flush } })");
  std::vector<int32_t> first = {1, 2}, second = {3, 4}, y(1);
  void* table[] = {first.data(), second.data()};
  const std::vector<Buffer> buffers = {{table, 8, 2}, Over(y)};
  EXPECT_OK(CheckAndRun(program, buffers, {1}));
  EXPECT_EQ(y[0], 4);
  EXPECT_THAT(Simulated(program, buffers, {2}), Faults("slice 2 of w, which has 2"));
  constexpr auto kBadInput = absl::StatusCode::kInvalidArgument;
  EXPECT_THAT(Simulated(program, buffers, {}), test::FailsWith(kBadInput, "and 1 symbols"));
  EXPECT_THAT(Simulated(program, buffers, {-1}), test::FailsWith(kBadInput, "between 0 and"));
}

}  // namespace
}  // namespace tilejit::ascend
