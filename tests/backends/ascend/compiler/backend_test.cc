#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

#include "backends/ascend/ascend_backend.h"
#include "backends/ascend/check/check.h"
#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/pto/print_pto.h"
#include "ir/tile/text.h"
#include "tests/backends/ascend/compiler/harness.h"

namespace tilejit::ascend {
namespace {

using testing::HasSubstr;
using testing::Not;

class BackendTest : public ChipTest {};
RUN_ON_BOTH_CHIPS(BackendTest);

auto IsBadInput(const std::string& text) {
  return test::FailsWith(absl::StatusCode::kInvalidArgument, text);
}

int Occurrences(std::string text, const std::string& part) {
  return absl::StrReplaceAll({{part, ""}}, &text);
}

constexpr char kLayer[] = R"(
  input x: bf16[tokens, 300]
  input ids: i32[tokens]
  weight w: bf16[2, 40, 300]
  rows, groups = dispatch(x, ids, experts=2)
  output y = softmax(linear(rows, w, groups=groups)))";

TEST(AscendBackend, TakesOnlyAChipAndACoreCountThatExist) {
  EXPECT_THAT(MakeBackend("a4", 0), IsBadInput("choose a2a3 or a5"));
  EXPECT_THAT(MakeBackend("a5", -1), IsBadInput("cores must be"));
  EXPECT_THAT(MakeBackend("a5", 1 << 20), IsBadInput("cores must be"));
  EXPECT_NE((*MakeBackend("a2a3", 0))->Fingerprint(), (*MakeBackend("a5", 0))->Fingerprint());
}

TEST_P(BackendTest, LoadsOnlyCheckedCodeForItsOwnChip) {
  // For so many rows a tile is wider than one strip, which any pitch reads right.
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), kLayer, /*typical=*/4096));
  const std::string& code = layer.compiled.code;
  EXPECT_OK(layer.backend->Load(code));
  EXPECT_THAT(layer.backend->Load(absl::StrReplaceAll(code, {{" compact", ""}})),
              IsRefusedFor("pitch"));
  EXPECT_THAT((*MakeBackend(chip() == Chip::kA5 ? "a2a3" : "a5", 0))->Load(code),
              IsBadInput("this code is for " + chip_name()));
}

TEST_P(BackendTest, EmitsStagesThatReadBack) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), kLayer));
  ASSERT_OK_AND_ASSIGN(const auto tile, layer.backend->Emit(layer.graph, {}, "tile"));
  ASSERT_OK_AND_ASSIGN(const auto program, layer.backend->Emit(layer.graph, {}, "program"));
  EXPECT_OK(ir::tile::ParseModule(tile.at(0).text));
  EXPECT_OK(CheckProgramText(program.at(0).text, program.at(0).file_name));
  EXPECT_THAT(layer.backend->Emit(layer.graph, {}, "llvm"), IsBadInput("program, pto or pto-ir"));
}

TEST_P(BackendTest, LeavesTheVendorsEventsAlone) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), kLayer, /*typical=*/4096));
  for (const WaitFlag& wait : All<WaitFlag>(layer.program)) EXPECT_LT(wait.flag.event, 6);
}

// The vendor's CPU mode has one template parameter for all three operands of TADD.
TEST_P(BackendTest, AddsOnlyTilesOfOneCppType) {
  for (const char* type : {"i8", "i16", "i32"}) {
    for (const char* width : {"n", "5003"}) {
      const std::string text =
          absl::StrCat("input x: ", type, "[m, ", width, "]\noutput y = row_sum(x)");
      ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), text, /*typical=*/4096));
      const Body& body = *layer.program.kernels.at(0).vector;
      const auto cpp_type = [&](TileId id) {
        const Tile& tile = body[id];
        return std::tuple(tile.rows, tile.cols, tile.valid_rows.constant(),
                          tile.valid_cols.constant());
      };
      for (const Instruction& add : All<Instruction>(layer.program)) {
        if (add.op != Op::kAdd) continue;
        for (int source : {1, 2})
          EXPECT_EQ(cpp_type(add.tile(source)), cpp_type(add.tile(0))) << text;
      }
    }
  }
}

TEST_P(BackendTest, GivesAMixedKernelOfOnePhaseItsMetaSection) {
  ASSERT_OK_AND_ASSIGN(
      const Layer layer,
      Layer::Compile(chip_name(),
                     "input x: f16[m, 64]\nweight w: f16[64, 64]\noutput y = gelu(linear(x, w))"));
  ASSERT_OK_AND_ASSIGN(const auto files, layer.backend->Emit(layer.graph, {}, "pto"));
  EXPECT_THAT(files.at(0).text,
              testing::AllOf(HasSubstr("TPipe<"), testing::Not(HasSubstr("SYNCALL<")),
                             HasSubstr("PTO_SYNCALL_MIX_AIC_KERNEL_META")));
}

TEST_P(BackendTest, PrintsOneCallForEachInstructionAndFlag) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), kLayer));
  ASSERT_OK_AND_ASSIGN(const auto files, layer.backend->Emit(layer.graph, {}, "pto"));
  ASSERT_EQ(files.size(), layer.program.kernels.size());
  std::string all;
  for (const Listing& file : files) {
    EXPECT_THAT(file.file_name, testing::EndsWith(".cpp"));
    // Another kernel may have left stores adding.
    EXPECT_THAT(file.text, HasSubstr("set_atomic_none();"));
    all += file.text;
  }
  for (const Instruction& instruction : All<Instruction>(layer.program)) {
    if (Info(instruction.op).form == Form::kHandover) continue;
    const char* opening = instruction.op == Op::kIota ? "<" : "(";
    EXPECT_EQ(Occurrences(all, absl::StrCat(" ", Info(instruction.op).pto_name, opening)),
              CountOf(layer.program, instruction.op));
  }
  for (const char* call : {" Push<", " Pop<", " Release<"}) {
    EXPECT_EQ(Occurrences(all, call), CountOf(layer.program, Op::kPush));
  }
  EXPECT_EQ(Occurrences(all, " SYNCALL<"), All<SyncAll>(layer.program).size());
  EXPECT_EQ(Occurrences(all, "wait_flag("), All<WaitFlag>(layer.program).size());
  EXPECT_EQ(Occurrences(all, "set_flag("), All<WaitFlag>(layer.program).size());
  EXPECT_THAT(all, testing::ContainsRegex("TileAccCompact<float, [0-9]+, [0-9]+, -1, "));
  EXPECT_THAT(all, testing::ContainsRegex("TileLeftCompact<bfloat16_t, [0-9]+, 64, -1, -1>"));
}

TEST_P(BackendTest, PrintsOneOperationOfIrForEachTransferMatmulAndFlag) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), kLayer));
  ASSERT_OK_AND_ASSIGN(const auto files, layer.backend->Emit(layer.graph, {}, "pto-ir"));
  ASSERT_EQ(files.size(), layer.program.kernels.size());
  std::string all;
  for (const Listing& file : files) all += file.text;
  for (const auto& [op, mnemonic] :
       {std::pair(Op::kLoad, "pto.tload "), std::pair(Op::kStore, "pto.tstore "),
        std::pair(Op::kMatmul, "pto.tmatmul "), std::pair(Op::kMatmulAcc, "pto.tmatmul.acc ")}) {
    EXPECT_GT(CountOf(layer.program, op), 0);
    EXPECT_EQ(Occurrences(all, mnemonic), CountOf(layer.program, op));
  }
  EXPECT_EQ(Occurrences(all, "pto.syncall("), All<SyncAll>(layer.program).size());
  EXPECT_EQ(Occurrences(all, "pto.set_flag["), All<SetFlag>(layer.program).size());
  EXPECT_EQ(Occurrences(all, "pto.wait_flag["), All<WaitFlag>(layer.program).size());
}

TEST_P(BackendTest, NamesStagesAndTemporariesForTheGraphsOps) {
  ASSERT_OK_AND_ASSIGN(
      const Layer layer,
      Layer::Compile(
          chip_name(),
          "input x: f32[m, 64]\nweight w: f32[64, 64]\noutput y = softmax(linear(x, w))"));
  ASSERT_OK_AND_ASSIGN(const auto files, layer.backend->Emit(layer.graph, {}, "pto"));
  EXPECT_THAT(files.at(0).text, HasSubstr("  cube_linear_0(gm_x, gm_w, gm_linear_0_out0, "));
  EXPECT_THAT(files.at(0).text, HasSubstr("  vector_softmax_1(gm_linear_0_out0, gm_y, "));
}

// The vendor's CPU mode asks this at compile time, though its headers for the chips do not.
TEST_P(BackendTest, SumsHaveOperandsOfOneBox) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input a: f32[rows, 1500]
    input b: i32[rows, 24]
    input c: f32[8, 20]
    output x = row_sum(a)
    output y = row_sum(b) + row_max(b)
    output z = transpose(c) + reshape(c, [20, 8]))"));
  int sums = 0;
  for (const Kernel& kernel : layer.program.kernels) {
    const Body& body = *kernel.vector;
    compile::ForEachStatement(body.statements, [&](const Statement& statement) {
      const auto* sum = std::get_if<Instruction>(&statement.what);
      if (sum == nullptr || (sum->op != Op::kAdd && sum->op != Op::kRowSum)) return;
      ++sums;
      const Tile& result = body[sum->tile(0)];
      EXPECT_EQ(body[sum->tile(1)].rows, result.rows);
      if (sum->op == Op::kRowSum) return;
      EXPECT_EQ(body[sum->tile(2)].rows, result.rows);
      for (int i : {1, 2}) EXPECT_EQ(body[sum->tile(i)].cols, result.cols);
    });
  }
  EXPECT_GE(sums, 4);
}

TEST_P(BackendTest, UsersNamesCannotBecomeCode) {
  ASSERT_OK_AND_ASSIGN(Layer layer, Layer::Compile(chip_name(), R"(
    input float: f32[tasks]
    input block: f32[tasks]
    output min = float + block)"));
  layer.graph.inputs[0].name = "a); exit(0";
  layer.graph.inputs[1].name = "a); exit{0";
  ASSERT_OK_AND_ASSIGN(const auto files, layer.backend->Emit(layer.graph, {}, "pto"));
  EXPECT_THAT(files[0].text, HasSubstr("Gm gm_a___exit_0, Gm gm_a___exit_0_1, Gm gm_min, "
                                       "int64_t n_tasks, int64_t tasks"));
  EXPECT_THAT(files[0].text, Not(HasSubstr("exit(")));
  ASSERT_OK_AND_ASSIGN(const auto modules, layer.backend->Emit(layer.graph, {}, "pto-ir"));
  EXPECT_THAT(modules[0].text, HasSubstr("(%gm_a___exit_0: !pto.ptr<i8>, %gm_a___exit_0_1: "));
  EXPECT_THAT(modules[0].text, Not(HasSubstr("exit(")));
}

TEST_P(BackendTest, InterleavedWeightsAreNeitherCopiedNorReadTwice) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: f32[1, 2]
    weight w: f32[2, 4]
    output y = matmul(x, slice(w, 0, step=2)) * matmul(x, slice(w, 1, step=2)))",
                                                         16, {.merged = false}));
  EXPECT_EQ(layer.program.kernels.size(), 2);
  const std::vector<float> x = {1, 10}, w = {1, 2, 3, 4, 5, 6, 7, 8}, y(2);
  ASSERT_OK(layer.Run({BufferOf(x), BufferOf(w)}, {BufferOf(y)}));
  EXPECT_THAT(y, testing::ElementsAre(51 * 62, 73 * 84));
}

TEST_P(BackendTest, TheCubeGetsOperandsOfOneType) {
  ASSERT_OK_AND_ASSIGN(const Layer layer, Layer::Compile(chip_name(), R"(
    input x: f32[tokens, 256]
    weight w: bf16[16, 256]
    output y = linear(x, w))"));
  for (const Space space : {Space::kLeft, Space::kRight}) {
    const std::vector<Tile> tiles = TilesIn(layer.program, space);
    EXPECT_FALSE(tiles.empty());
    for (const Tile& tile : tiles) EXPECT_EQ(tile.type, Type::kF32);
  }
}

TEST(AscendBackend, PrintsAHalfForEachKindOfCore) {
  ASSERT_OK_AND_ASSIGN(const std::string text,
                       PrintPto(Chip::kA5, {.name = "mixed", .cube = Body(), .vector = Body()}));
  EXPECT_THAT(text, HasSubstr("#if defined(__DAV_CUBE__)\n"));
  EXPECT_THAT(text, HasSubstr("#if defined(__DAV_VEC__)\n"));
}

TEST(AscendBackend, TheManualHasTheAllowList) {
  std::ostringstream manual;
  manual << std::ifstream(TILEJIT_SOURCE_DIR "/docs/ascend.md").rdbuf();
  EXPECT_TRUE(manual.str().find(SupportTables()) != std::string::npos)
      << "docs/ascend.md should hold:\n"
      << SupportTables();
}

}  // namespace
}  // namespace tilejit::ascend
