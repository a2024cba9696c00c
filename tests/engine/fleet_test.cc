// Processes that share a cache and are killed, with real code.

#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <map>
#include <random>

#include "cache/folder.h"
#include "cache/prune.h"
#include "engine/targets.h"
#include "ir/support/status.h"
#include "tests/engine/fake_backend.h"

namespace tilejit::engine {
namespace {

// The CPU's back end, but it compiles each width once. Forked workers then spend their short lives
// in the cache, where a kill matters.
class Memoized final : public Backend {
 public:
  explicit Memoized(std::map<int64_t, Compiled>& memo) : memo_(memo) {}

  std::string Fingerprint() const override { return cpu_->Fingerprint(); }
  absl::StatusOr<Compiled> Compile(const ir::PrimitiveGraph& graph,
                                   const CompileOptions& options) const override {
    const int64_t width = *graph.inputs[0].shape[1].constant();
    if (!memo_.contains(width)) {
      TJ_ASSIGN_OR_RETURN(memo_[width], cpu_->Compile(graph, options));
      memo_[width].code.resize(100'000);  // As long to write as that of a real layer.
    }
    return memo_[width];
  }
  absl::StatusOr<std::unique_ptr<LoadedCode>> Load(absl::string_view code) const override {
    return cpu_->Load(code);
  }
  absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph&, const CompileOptions&,
                                            absl::string_view) const override {
    return Bug("not needed");
  }

 private:
  std::map<int64_t, Compiled>& memo_;
  const std::unique_ptr<Backend> cpu_ = *MakeBackend({});
};

class FleetTest : public EngineTest {
 protected:
  static constexpr int kWidths = 12;
  static constexpr int64_t kLimit = 450'000;

  struct Tally {
    std::atomic<int> wrong, compiles, hits, unsaved, drafts;
  };

  FleetTest() {
    options_.disk_cache = false;
    for (int width = 1; width <= kWidths; ++width) Serve(width);
    options_.disk_cache = true;
    options_.cache_max_bytes = kLimit;
    tally_.compiles = 0;
  }
  ~FleetTest() override { munmap(&tally_, sizeof(Tally)); }

  // The code of another width would give a wrong result.
  void Serve(int width) {
    const auto engine = Engine::Create(options_, std::make_unique<Memoized>(memo_));
    const auto function = MakeFunction(engine, kTwice);
    tally_.wrong += !CallTwice(*function, 5, width).ok();
    tally_.compiles += function->counters().compiles;
    tally_.hits += function->counters().cache_hits;
    tally_.unsaved += engine->counters().cache_write_failures;
  }

  pid_t StartWorker(uint32_t seed) {
    const pid_t worker = fork();
    if (worker != 0) return worker;
    alarm(60);  // Should the test itself be killed.
    for (std::mt19937 random(seed);;) Serve(1 + static_cast<int>(random() % kWidths));
  }

  // Keeps 8 workers going, and kills them at random.
  void KillWorkers(int kills) {
    std::mt19937 random(1);
    pid_t workers[8];
    for (pid_t& worker : workers) worker = StartWorker(random());
    for (int left = kills; left > 0; --left) {
      usleep(random() % 2000);
      pid_t& victim = workers[left <= 8 ? left - 1 : random() % 8];
      int status = 0;
      kill(victim, SIGKILL);
      waitpid(victim, &status, 0);
      tally_.wrong += !WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL;
      if (left % 50 == 25) tally_.drafts += PruneNow().drafts;
      if (left > 8) victim = StartWorker(random());
    }
  }

  cache::Pruned PruneNow(bool verify = false) const {
    const auto folder = cache::Folder::Open(cache_.path(), cache::Folder::IfMissing::kFail);
    return cache::Prune(*folder, {.max_bytes = kLimit, .verify = verify}).value();
  }

  // No entry is torn, a prune leaves only entries, and nothing holds up the next process.
  bool Recovers() {
    const cache::Pruned pruned = PruneNow(/*verify=*/true);
    tally_.drafts += pruned.drafts;
    const bool clean = pruned.unsound == 0 && pruned.bytes_left <= kLimit &&
                       std::ssize(cache_.Files()) == pruned.entries_left;
    for (int width = 1; width <= kWidths; ++width) Serve(width);
    std::printf("%d compiles, %d hits, %d not saved, %d drafts pruned, %d wrong\n",
                +tally_.compiles, +tally_.hits, +tally_.unsaved, +tally_.drafts, +tally_.wrong);
    std::fflush(stdout);
    return clean && tally_.wrong == 0;
  }

  std::map<int64_t, Compiled> memo_;
  Tally& tally_ =
      *new (mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          Tally();
};

TEST_F(FleetTest, FiveHundredKillsLeaveNoWrongResultAndNoLitter) {
  KillWorkers(500);
  EXPECT_TRUE(Recovers());
  EXPECT_GT(tally_.compiles, 2 * kWidths);
  EXPECT_GT(tally_.hits, 0);
}

// Mounts a small file system that only this process and its children see.
bool MountSmallDisk(const std::string& folder) {
  const std::string user = absl::StrCat("0 ", geteuid(), " 1");
  const std::string group = absl::StrCat("0 ", getegid(), " 1");
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
  test::WriteFile("/proc/self/setgroups", "deny");
  test::WriteFile("/proc/self/uid_map", user);
  test::WriteFile("/proc/self/gid_map", group);
  return mount("tmpfs", folder.c_str(), "tmpfs", 0, "size=256k,mode=700") == 0;
}

TEST_F(FleetTest, NorDoKillsOnAFullDisk) {
  constexpr int kCannotMount = 77;
  if (fork() == 0) {
    if (!MountSmallDisk(cache_.path())) _exit(kCannotMount);
    KillWorkers(500);
    log_.clear();
    _exit(!Recovers() || tally_.unsaved == 0 ||
          !testing::Value(log_, testing::Contains(testing::HasSubstr("No space left"))));
  }
  int status = -1;
  wait(&status);
  if (WEXITSTATUS(status) == kCannotMount) GTEST_SKIP() << "needs user namespaces";
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tilejit::engine
