#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"

#include "backends/cpu/cpu_backend.h"
#include "ir/graph/packed_weights.h"
#include "tests/conformance/qemu/qemu_backend.h"
#include "tests/support/specialized.h"
#include "tests/support/status_matchers.h"

namespace tilejit::cpu {
namespace {

int Count(absl::string_view text, absl::string_view part) {
  return std::vector<absl::string_view>(absl::StrSplit(text, part)).size() - 1;
}

// The basic block of `function` that holds most of `instruction`.
std::string InnerLoop(const std::string& assembly, const std::string& function,
                      const char* instruction) {
  const size_t start = assembly.find("\n" + function + ":");
  if (start == std::string::npos) return "";
  const std::string body = assembly.substr(start, assembly.find(".Lfunc_end", start) - start);
  std::string best;
  for (absl::string_view block : absl::StrSplit(body, "\n.LBB")) {
    block = block.substr(0, std::min(block.find("\tj"), block.find("\tb.")));
    if (Count(block, instruction) > Count(best, instruction)) best = std::string(block);
  }
  return best;
}

// LLVM marks them in comments, with their size. Those of 4 and 8 bytes are of addresses and counts.
int VectorSpills(absl::string_view code) {
  return Count(code, "16-byte ") + Count(code, "32-byte ") + Count(code, "64-byte ");
}

struct InnerLoopCase {
  const char* isa;
  const char* x;
  const char* w;
  int tokens;
  const char* function;
  const char* instruction;
  int at_least;  // One for each sum that the block holds.
};

void PrintTo(const InnerLoopCase& c, std::ostream* out) { *out << c.isa << " " << c.function; }

std::string AssemblyOf(const InnerLoopCase& c, const Isa& isa) {
  const bool quantizes =
      absl::StrContains(c.function, ".i8.") || absl::StrContains(c.function, ".i16.");
  auto graph =
      test::Specialized(absl::StrCat("input x: ", c.x, "[", c.tokens, ", 1024]\nweight w: ", c.w,
                                     "[256, 1024]\noutput y = linear(x, w",
                                     quantizes && c.x[0] != 'i' ? ", quantize_x=true)" : ")"));
  const std::unique_ptr<Backend> backend = isa.machine.family == Isa::Family::kArm
                                               ? conformance::MakeQemuBackend(isa.name)
                                               : MakeBackendFor(isa);
  if (graph.ok() && absl::StrContains(c.function, ".packed")) {
    EXPECT_OK(
        ir::MarkPacked(*graph, 1, backend->PackingFor(*ir::ParseDType(c.x), *ir::ParseDType(c.w))));
  }
  const auto listings = graph.ok() ? backend->Emit(*graph, {}, "asm") : graph.status();
  EXPECT_OK(listings);
  // A microkernel that stores its sums has the inner loop of one that adds them.
  return listings.ok() ? absl::StrReplaceAll(listings->at(0).text, {{".first", ""}}) : "";
}

class InnerLoops : public testing::TestWithParam<InnerLoopCase> {};

TEST_P(InnerLoops, UseTheIntendedInstructionAndDoNotSpill) {
  const InnerLoopCase& c = GetParam();
  const std::string loop = InnerLoop(AssemblyOf(c, *FindIsa(c.isa)), c.function, c.instruction);
  EXPECT_GE(Count(loop, c.instruction), c.at_least) << loop;
  EXPECT_EQ(VectorSpills(loop), 0) << loop;
}

constexpr InnerLoopCase kInnerLoops[] = {
    {"avx2", "f32", "f32", 516, "panel.f32.f32.6", "vfmadd", 12},
    {"avx2", "f32", "bf16", 516, "panel.f32.bf16.6", "vfmadd", 12},
    {"avx2", "f32", "bf16", 60, "panel.f32.bf16.6.fetching", "vfmadd", 12},
    {"avx2", "f32", "bf16", 60, "panel.f32.bf16.6.packed.fetching", "vfmadd", 12},
    {"avx2", "i8", "i8", 60, "panel.i16.i8.6.packed.fetching", "vpmaddwd", 12},
    {"avx2", "f32", "bf16", 1, "dot.f32.bf16.1", "vfmadd", 4},
    {"avx2", "f32", "bf16", 3, "dot.f32.bf16.3", "vfmadd", 12},
    {"avx2", "f16", "f16", 3, "dot.f32.f16.3", "vfmadd", 12},
    {"avx2", "i8", "i8", 516, "panel.i16.i8.6", "vpmaddwd", 12},
    {"avx2", "i8", "i8", 4, "dot.i16.i8.4", "vpmaddwd", 8},
    {"avx2", "f32", "q8_0", 252, "panel.i16.q8_0.6.fetching", "vpmaddwd", 12},
    {"avx2", "f32", "q8_0", 1, "columns.i16.q8_0.1.runs", "vpmaddwd", 16},
    {"avx2", "f32", "q8_0", 2, "columns.i16.q8_0.2.runs", "vpmaddwd", 32},
    {"avx2", "f32", "q8_0", 4, "columns.i16.q8_0.4.packed", "vpmaddwd", 64},
    {"avx2", "f32", "q4_0", 4, "columns.i8.q4_0.4.packed", "vpmaddubsw", 32},
    {"avx2", "f32", "q4_0", 255, "panel.i8.q4_0.5.fetching", "vpmaddubsw", 10},
    {"avx2", "f32", "q4_0", 4, "columns.i8.q4_0.4.runs", "vpmaddubsw", 32},
    {"avx2", "f32", "q4_k", 1, "columns.i8.q4_k.1.packed", "vpmaddubsw", 64},
    {"avx2", "f32", "mxfp4", 1, "columns.i8.mxfp4.1.runs", "vpshufb", 8},
    {"avx2", "f32", "e4m3", 1, "dot.f32.e4m3.1", "vcvtph2ps", 4},
    {"avx512", "f32", "f32", 512, "panel.f32.f32.8", "vfmadd", 16},
    {"avx512", "f32", "q4_0", 252, "panel.i8.q4_0.6.fetching", "vpmaddubsw", 12},
    {"avx512-vnni", "bf16", "bf16", 8, "dot.f32.bf16.8", "vfmadd", 16},
    {"avx512-vnni", "i8", "i8", 512, "panel.i8.i8.8", "vpdpbusd", 16},
    {"avx512-vnni", "i8", "i8", 8, "dot.i8.i8.8", "vpdpbusd", 16},
    {"avx512-vnni", "f32", "q8_0", 252, "panel.i8.q8_0.6.fetching", "vpdpbusd", 96},
    {"avx512-vnni", "f32", "q4_k", 252, "panel.i8.q4_k.6.fetching", "vpdpbusd", 96},
    {"avx512-vnni", "f32", "q4_0", 252, "columns.i8.q4_0.6.wide.packed", "vpdpbusd", 96},
    {"avx512-vnni", "f32", "mxfp4", 252, "columns.i8.mxfp4.6.wide.packed", "vpdpbusd", 96},
    {"avx512-vnni", "f32", "q8_0", 4, "columns.i8.q8_0.4.runs", "vpdpbusd", 32},
    {"avx512-vnni", "f32", "q4_0", 4, "columns.i8.q4_0.4.runs", "vpdpbusd", 32},
    {"avx512-vnni", "f32", "q4_0", 1, "columns.i8.q4_0.1.runs", "vpermt2w", 8},
    {"avx512-vnni", "f32", "q6_k", 1, "columns.i8.q6_k.1.packed", "vpdpbusd", 64},
    {"avx512-bf16", "bf16", "bf16", 512, "panel.bf16.bf16.8", "vdpbf16ps", 16},
    {"avx512-bf16", "bf16", "bf16", 8, "dot.bf16.bf16.8", "vdpbf16ps", 16},
    {"avx512-bf16", "bf16", "bf16", 8, "panel.bf16.bf16.8.packed.fetching", "vdpbf16ps", 16},
    {"neon", "f32", "f32", 516, "panel.f32.f32.6", "fmla", 24},
    {"neon", "f32", "bf16", 4, "dot.f32.bf16.4", "fmla", 16},
    {"neon-dot", "i8", "i8", 516, "panel.i8.i8.6", "sdot", 24},
    {"neon-dot", "f32", "q8_0", 252, "panel.i8.q8_0.6.fetching", "sdot", 24},
    {"neon-dot", "f32", "q4_0", 4, "columns.i8.q4_0.4.runs", "sdot", 32},
};

INSTANTIATE_TEST_SUITE_P(GeneratedCode, InnerLoops, testing::ValuesIn(kInnerLoops));

TEST(GeneratedCode, ABlockThatOutgrowsTheRegistersIsSeenToSpill) {
  Isa isa = *FindIsa("avx2");
  isa.panel_rows = 12;
  const InnerLoopCase c{"avx2", "f32", "f32", 516, "panel.f32.f32.12", "vfmadd"};
  EXPECT_GT(VectorSpills(InnerLoop(AssemblyOf(c, isa), c.function, c.instruction)), 0);
}

TEST(GeneratedCode, AValueThatTwoPassesNeedIsComputedOnce) {
  const auto polynomials = [](const char* expression) {
    const auto graph =
        test::Specialized(absl::StrCat("input x: f32[8, 1024]\noutput y = ", expression));
    return Count((*MakeBackend(""))->Emit(*graph, {}, "llvm")->at(0).text, "@llvm.fmuladd");
  };
  EXPECT_GT(polynomials("exp(x)"), 0);
  EXPECT_EQ(polynomials("softmax(x)"), polynomials("exp(x)"));
}

std::string LlvmTextOf(const std::string& source) {
  const auto graph = test::Specialized(source);
  return MakeBackendFor(*FindIsa("avx2"))->Emit(*graph, {}, "llvm")->at(0).text;
}

TEST(GeneratedCode, ATransposeMovesNoSingleElements) {
  for (const char* expression : {"transpose(x)", "transpose(x * x)", "softmax(transpose(x))"}) {
    const std::string text =
        LlvmTextOf(absl::StrCat("input x: bf16[512, 256]\noutput y = ", expression));
    EXPECT_EQ(Count(text, "load <1 x i16>") + Count(text, "store <1 x i16>"), 0) << expression;
  }
}

TEST(GeneratedCode, AMaskOfWholeRowsIsNotRebuiltForEachVector) {
  const auto graph = test::Specialized(
      "input x: bf16[8, 1024]\ninput id: i32[8, 1]\noutput y = where(id < 0, 0, x * x)");
  const std::string text = MakeBackendFor(*FindIsa("avx512"))->Emit(*graph, {}, "asm")->at(0).text;
  EXPECT_GT(Count(text, "vmulps"), 0);
  EXPECT_EQ(Count(text, "kshiftl"), 0);
}

TEST(GeneratedCode, OneRowAddsUpTheRowsOfAWeightWhereTheyLie) {
  for (const char* weight : {"f32[512, 1024]", "bf16[512, 1001]", "i8[512, 77]"}) {
    const std::string text = LlvmTextOf(
        absl::StrCat("input x: f32[1, 512]\nweight w: ", weight, "\noutput y = matmul(x, w)"));
    EXPECT_GT(Count(text, "@axpy."), 0) << weight;
    EXPECT_EQ(Count(text, "@panel."), 0) << weight;
  }
}

TEST(GeneratedCode, ShortStridesAndTailsMoveNoSingleElements) {
  for (const char* expression : {"slice(x, step=3)", "slice(x, step=4)", "slice(x, stop=31)"}) {
    const std::string text =
        LlvmTextOf(absl::StrCat("input x: u8[8, 96]\noutput y = ", expression));
    EXPECT_EQ(Count(text, "load <1 x i8>") + Count(text, "load i8"), 0) << expression;
  }
}

TEST(GeneratedCode, AShortRowIsSortedInTheKernelThatComputesIt) {
  const std::string text = LlvmTextOf("input x: f32[8, 200]\nv, i = sort(x * x)\noutput i");
  EXPECT_EQ(Count(text, "define "), 1);
  EXPECT_GT(Count(text, "fcmp olt <4 x double>"), 0);
}

TEST(GeneratedCode, NarrowIntegersAreDividedInVectors) {
  EXPECT_EQ(Count(LlvmTextOf("input x: i32[64]\noutput y = 1000 / x"), " sdiv "), 0);
}

TEST(CpuBackend, EachInstructionSetHasItsOwnFingerprint) {
  std::set<std::string> fingerprints;
  for (const Isa& isa : AllIsas()) fingerprints.insert(MakeBackendFor(isa)->Fingerprint());
  fingerprints.insert((*MakeBackend("avx2-emulated"))->Fingerprint());
  EXPECT_EQ(fingerprints.size(), AllIsas().size() + 1);
  EXPECT_THAT(MakeBackend("mmx"),
              test::FailsWith(absl::StatusCode::kInvalidArgument, "avx2, sse2"));
}

TEST(CpuBackend, BytesThatAreNoObjectAreNotLoaded) {
  for (const char* bytes : {"", "\177ELF and then nothing of the kind"}) {
    EXPECT_THAT((*MakeBackend(""))->Load(bytes),
                test::FailsWith(absl::StatusCode::kUnimplemented, "cannot load"));
  }
}

}  // namespace
}  // namespace tilejit::cpu
