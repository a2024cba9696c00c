#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "gmock/gmock.h"

#include "backends/ascend/card/bundle.h"
#include "backends/ascend/card/device_log.h"
#include "backends/ascend/card/settings.h"
#include "backends/ascend/card/toolchain.h"
#include "tests/backends/ascend/card/stand_in/acl.h"
#include "tests/backends/ascend/card/stand_in/cann_folder.h"
#include "tests/backends/ascend/card/stand_in/control.h"
#include "tests/support/status_matchers.h"

namespace tilejit::ascend::card {
namespace {

using ::testing::HasSubstr;

TEST(DeviceLog, FindsTheFirstRealFaultInEachFormThatCannWrites) {
  const auto first = [](std::vector<Listing> logs) {
    const LoggedFault fault = FindFirstFault(logs).value_or(LoggedFault{.quote = "none"});
    return fault.quote + "|" + fault.core + "|" + fault.symbol + (fault.is_real ? "|real" : "");
  };
  EXPECT_EQ(
      first({{"device.log",
              "[ERROR] VEC instruction error: the ub address out of bounds\r\n"
              "  core id 15, blk:1, errcode 0x4000000000000000\n"},
             {"plog.log", "scheduler timeout\nfailed, fault kernel_name=k_1_mix_aic, id=3\n"}}),
      "VEC instruction error: the ub address out of bounds (0x4000000000000000: a vector "
      "access outside UB)|15|k_1_mix_aic|real");
  const std::string late =
      "core id is 3, error code = 0\nerrorStr: timeout or trap error. fixp: 0\n"
      "fault kernel_name=slow,\n";
  EXPECT_EQ(first({{"plog.log", late + "core id is 4,\nerrorStr: The DDR address is out of range."
                                       "[FUNC:F]\nfault kernel_name=wild,\ncore id is 5,\n"
                                       "errorStr: a later one\n"}}),
            "The DDR address is out of range|4|wild|real");
  EXPECT_EQ(first({{"plog.log", late}}), "timeout or trap error|3|slow");
  // A fault that speaks of a time-out, and a mask that looks like the code for UB.
  EXPECT_EQ(first({{"plog.log",
                    late + "core id is 9, error code = 0x8, aic error mask: 0x4000000000000000\n"
                           "errorStr: VEC VF execution timeout. Check it subErrType: 0x4.\n"}}),
            "VEC VF execution timeout. Check it|9|slow|real");
  EXPECT_EQ(first({{"plog.log", "all is well\n"}}), "none||");
}

TEST(Bundle, RejectsEveryCutThatSplitsAFile) {
  const std::string packed = Bundle{{{"k.bin", std::string("a\n\0b", 4)}}}.Pack();
  ASSERT_OK_AND_ASSIGN(const Bundle whole, Bundle::Unpack(packed));
  EXPECT_EQ(*whole.Find("k", Bundle::kBinary), std::string("a\n\0b", 4));
  for (size_t size = 0; size < packed.size(); ++size) {
    const absl::StatusOr<Bundle> cut = Bundle::Unpack(packed.substr(0, size));
    EXPECT_TRUE(!cut.ok() || cut->files.empty()) << size;
  }
}

TEST(CardSettings, RejectATimeLimitThatIsNone) {
  const stand_in::CannFolder restores_the_environment;
  EXPECT_THAT(ReadSettings(-1).status().message(), HasSubstr("give 1 to"));
  setenv("TILEJIT_DEVICE_TIMEOUT_MS", "5s", /*replace=*/1);
  EXPECT_THAT(ReadSettings().status().message(), HasSubstr("TILEJIT_DEVICE_TIMEOUT_MS is '5s'"));
}

// Headers of our own, with the outline of each revision's TPipe.
class PtoHeadersTest : public testing::Test {
 protected:
  absl::StatusOr<Toolchain> FindWith(Chip chip, const std::string& parameter,
                                     const std::string& constructor,
                                     const std::string& destructor) {
    const std::string folder = cann_.Path(absl::StrCat("include/pto/npu/", Name(chip)));
    std::filesystem::create_directories(folder);
    test::WriteFile(folder + "/TPush.hpp",
                    absl::StrCat("template <int SlotNum, bool ", parameter, ">\nstruct TPipe {\n",
                                 "explicit TPipe(int) {", constructor, "}\n",
                                 "// Takes back free credits, by tileIndex.\n~TPipe() {",
                                 destructor, "}\n};\n"));
    return Toolchain::Find(chip, *ReadSettings());
  }

  static auto IsUnfit(const std::string& cause) {
    return testing::AllOf(test::FailsWith(absl::StatusCode::kUnimplemented, cause),
                          test::FailsWith(absl::StatusCode::kUnimplemented, "set PTO_ISA_ROOT"));
  }

  const stand_in::CannFolder cann_;
};

TEST_F(PtoHeadersTest, ThoseBeforeCann91AreRefused) {
  for (Chip chip : {Chip::kA2A3, Chip::kA5}) {
    EXPECT_THAT(FindWith(chip, "kOther", "", "").status(), IsUnfit("older than those of CANN 9.1"));
    EXPECT_OK(FindWith(chip, "IsNoSplit", "", ""));
  }
  test::WriteFile(cann_.Path("include/pto/pto-inst.hpp"), "// With no macro for a meta section.");
  EXPECT_THAT(FindWith(Chip::kA5, "IsNoSplit", "", "").status(), IsUnfit("older than"));
}

TEST_F(PtoHeadersTest, ThoseThatMiscountCreditsAreRefusedForA2a3) {
  const auto with = [&](const char* drain) {
    return FindWith(Chip::kA2A3, "IsNoSplit", "", drain).status();
  };
  EXPECT_THAT(with("Repeat(2, allocate);"), IsUnfit("507018"));
  EXPECT_THAT(with("Repeat(numPushWait(tileIndex), allocate);"), IsUnfit("507018"));
  EXPECT_OK(Toolchain::Find(Chip::kA5, *ReadSettings()));
  EXPECT_OK(with("Repeat(numPushWait(tileIndex, SlotNum), allocate);"));
  EXPECT_OK(with("Repeat(Pending(tileIndex), allocate);"));
}

// A kernel that took a credit from a ring that starts with none would wait for ever.
TEST_F(PtoHeadersTest, A5KernelsKeepTheCreditsOnlyIfTheRingStartsWithSome) {
  ASSERT_OK_AND_ASSIGN(const Toolchain empty, FindWith(Chip::kA5, "IsNoSplit", "", "allocate();"));
  EXPECT_THAT(empty.key(), HasSubstr("-DTILEJIT_LIBRARY_CREDITS"));
  ASSERT_OK_AND_ASSIGN(const Toolchain full,
                       FindWith(Chip::kA5, "IsNoSplit", "free();", "allocate();"));
  EXPECT_THAT(full.key(), testing::Not(HasSubstr("CREDITS")));
}

// The other tests show that the launcher breaks no rule only if the stand-in would notice.
TEST(StandIn, RejectsAWrongOrderPointerOrLayout) {
  const stand_in::CannFolder cann;
  ASSERT_OK_AND_ASSIGN(const Toolchain toolchain, Toolchain::Find(Chip::kA2A3, *ReadSettings()));
  Bundle bundle;
  ASSERT_OK(toolchain.Build(R"(program a2a3
    kernel ones {
      symbol at
      out y
      vector {
        tile t: ub f32[1, 8] nd at 0
        fill t, 1
        barrier all
        store f32 y(at, 8), t
        barrier all
      }
    })",
                            bundle));
  const std::string& code = *bundle.Find("ones", Bundle::kBinary);
  const std::string symbol = SymbolOf("ones", *bundle.Find("ones", Bundle::kSource));

  stand_in_reset("Ascend910B3");
  void *memory, *stream, *binary, *function;
  EXPECT_NE(aclrtSetDevice(0), 0);
  aclInit(nullptr);
  EXPECT_NE(aclrtMalloc(&memory, 64, 0), 0);
  aclrtSetDevice(0);
  ASSERT_EQ(aclrtMalloc(&memory, 64, 0) + aclrtCreateStream(&stream), 0);
  uint32_t magic[5] = {2, 0x41494343};
  const std::pair<void*, size_t> options(magic, 1);
  EXPECT_NE(aclrtBinaryLoadFromData(code.data(), code.size(), &options, &binary), 0);
  magic[1] = 0x41415246;
  ASSERT_EQ(aclrtBinaryLoadFromData(code.data(), code.size(), &options, &binary), 0);
  EXPECT_NE(aclrtBinaryGetFunction(binary, "ones", &function), 0);
  ASSERT_EQ(aclrtBinaryGetFunction(binary, symbol.c_str(), &function), 0);

  float host[16] = {};
  const auto launch = [&](std::vector<uint64_t> words) {
    return aclrtLaunchKernelWithHostArgs(function, 1, stream, nullptr, words.data(),
                                         words.size() * 8, nullptr, 0);
  };
  const auto address = reinterpret_cast<uint64_t>(memory);
  EXPECT_NE(launch({reinterpret_cast<uint64_t>(host), 0, 1, 1}), 0);
  EXPECT_NE(launch({0, address, 1, 1}), 0);
  EXPECT_NE(launch({address, 0, 1}), 0);
  EXPECT_NE(aclrtMemcpy(host, 64, memory, 64, 1), 0);
  EXPECT_EQ(stand_in_counts().violations, 8);
  EXPECT_DEATH(*static_cast<volatile float*>(memory) = 1, "");

  ASSERT_EQ(launch({address, 8, 1, 1}) + aclrtMemcpy(host, 64, memory, 64, 2), 0);
  EXPECT_NE(host[8], 1);
  ASSERT_EQ(aclrtSynchronizeStreamWithTimeout(stream, 100) + aclrtMemcpy(host, 64, memory, 64, 2),
            0);
  EXPECT_EQ(host[8], 1);
  ASSERT_EQ(launch({address, 9, 1, 1}), 0);
  EXPECT_EQ(aclrtSynchronizeStreamWithTimeout(stream, 100), 507035);
}

}  // namespace
}  // namespace tilejit::ascend::card
