// Generated code assumes nothing of the process that it runs in.

#include <malloc.h>
#include <oneapi/tbb/task_arena.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "tests/engine/fake_backend.h"

namespace tilejit::engine {
namespace {

using ::testing::ElementsAre;

class HostsTest : public EngineTest {
 protected:
  HostsTest() { options_.disk_cache = false; }
  std::unique_ptr<Function> MakeOnCpu(absl::string_view text) {
    return MakeFunction(Engine::Create(options_), text);
  }
};

TEST_F(HostsTest, HalvesNeedNoRoutineOfTheHosts) {
  options_.cpu_isa = "sse2";
  const auto function = MakeOnCpu("input x: f32[1]\noutput y = cast(x, f16)");
  const float x = 1.5;
  uint16_t y = 0;
  ASSERT_OK(function->Run({F32(&x, {1})}, {{ir::DType::kF16, {1}, &y}}));
  EXPECT_EQ(y, 0x3E00);
}

TEST_F(HostsTest, MemoryLevelsOffOverTwoThousandKernels) {
  ASSERT_OK_AND_ASSIGN(const Engine engine, Engine::Create(options_));
  const auto held = [] {
    const int64_t mappings = std::ranges::count(test::ReadFile("/proc/self/maps"), '\n');
    return std::pair(static_cast<int64_t>(mallinfo2().uordblks), mappings);
  };
  std::pair<int64_t, int64_t> early;
  for (int kernel = 1; kernel <= 2000; ++kernel) {
    const auto function =
        MakeFunction(engine, absl::StrCat("input x: f32[8]\noutput y = x + ", kernel));
    float x[8] = {}, y[8];
    ASSERT_OK(function->Run({F32(x, {8})}, {F32(y, {8})}));
    ASSERT_EQ(y[7], kernel);
    if (kernel == 200) early = held();
  }
  // The smallest leak, of one allocation for each kernel, would be 32 bytes times 1800.
  EXPECT_LT(held().first - early.first, 50'000);
  EXPECT_LT(held().second - early.second, 20);
}

TEST_F(HostsTest, RunsInsideAnArenaOfOneThreadAndCompilesInAForkedChild) {
  options_.threads = 2;
  const auto function = MakeOnCpu(kTwice);
  tbb::task_arena(1).execute([&] { EXPECT_OK(CallTwice(*function, 2000, 64)); });
  if (fork() == 0) {
    alarm(60);
    _exit(!CallTwice(*function, 2000, 64).ok() || !CallTwice(*function, 3000, 64).ok());
  }
  int status = -1;
  wait(&status);
  EXPECT_EQ(status, 0);
}

TEST_F(HostsTest, ReadsUnalignedColumnMajorDataFromAReadOnlyMapping) {
  const float by_columns[] = {1, 4, 2, 5, 3, 6};
  char* const page = static_cast<char*>(
      mmap(nullptr, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::memcpy(page + 2, by_columns, sizeof(by_columns));
  ASSERT_EQ(mprotect(page, getpagesize(), PROT_READ), 0);
  float y[2];
  EXPECT_OK(MakeOnCpu("weight x: f32[2, 3]\noutput y = row_sum(x)")
                ->Run({F32(page + 2, {2, 3}, {1, 2})}, {F32(y, {2, 1})}));
  EXPECT_THAT(y, ElementsAre(6, 15));
  munmap(page, getpagesize());
}

}  // namespace
}  // namespace tilejit::engine
