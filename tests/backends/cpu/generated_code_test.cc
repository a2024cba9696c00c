#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"

#include "backends/cpu/cpu_backend.h"
#include "tests/support/specialized.h"
#include "tests/support/status_matchers.h"

namespace tilejit::cpu {
namespace {

std::string Assembly(const std::string& source, int64_t tokens) {
  const auto graph = test::Specialized(source, {{"t", tokens}});
  const auto listings =
      graph.ok() ? (*MakeBackend("avx2"))->Emit(*graph, {}, "asm") : graph.status();
  EXPECT_OK(listings);
  return listings.ok() ? listings->at(0).text : "";
}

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
    block = block.substr(0, block.find("\tj"));
    if (Count(block, instruction) > Count(best, instruction)) best = std::string(block);
  }
  return best;
}

TEST(GeneratedCode, MicrokernelsKeepTheirSumsInRegisters) {
  if (!absl::StrContains((*MakeBackend(""))->Fingerprint(), "x86-64-v3")) GTEST_SKIP() << "no AVX2";
  struct Case {
    const char* dtype;
    int tokens;
    const char* function;
    const char* instruction;
    int sums;
  };
  for (const Case& c : {Case{"f32", 512, "panel.f32.6", "vfmadd", 12},
                        Case{"bf16", 8, "dot.f32.bf16.3", "vfmadd", 12},
                        Case{"bf16", 1, "dot.f32.bf16.1", "vfmadd", 8},
                        Case{"f16", 8, "dot.f32.f16.3", "vfmadd", 12},
                        Case{"i8", 512, "panel.i16.6", "vpmaddwd", 12},
                        Case{"i8", 1, "dot.i16.i8.1", "vpmaddwd", 8}}) {
    const std::string source = absl::StrCat("input x: ", c.dtype, "[t, 1024]\nweight w: ", c.dtype,
                                            "[256, 1024]\noutput y = linear(x, w)");
    const std::string loop = InnerLoop(Assembly(source, c.tokens), c.function, c.instruction);
    EXPECT_GE(Count(loop, c.instruction), c.sums) << c.function << loop;
    EXPECT_EQ(Count(loop, "(%rsp)"), 0) << c.function << loop;
  }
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

TEST(CpuBackend, TheInstructionSetIsInTheFingerprint) {
  EXPECT_TRUE(absl::StartsWith((*MakeBackend("sse2"))->Fingerprint(), "cpu x86-64 llvm 19."));
  EXPECT_THAT(MakeBackend("mmx"),
              test::FailsWith(absl::StatusCode::kInvalidArgument, "avx2 or sse2"));
}

TEST(CpuBackend, BytesThatAreNoObjectAreNotLoaded) {
  for (const char* bytes : {"", "\177ELF and then nothing of the kind"}) {
    EXPECT_THAT((*MakeBackend(""))->Load(bytes),
                test::FailsWith(absl::StatusCode::kUnimplemented, "cannot load"));
  }
}

}  // namespace
}  // namespace tilejit::cpu
