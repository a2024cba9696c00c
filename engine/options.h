#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::engine {

enum class Target : uint8_t { kCpu, kEigen, kA2a3Sim, kA5Sim, kA2a3, kA5 };
inline constexpr Target kAllTargets[] = {Target::kCpu,   Target::kEigen, Target::kA2a3Sim,
                                         Target::kA5Sim, Target::kA2a3,  Target::kA5};

// As users write it, such as "a2a3-sim". A string literal.
absl::string_view Name(Target target);
absl::StatusOr<Target> ParseTarget(absl::string_view name);
// "cpu, eigen, ...".
std::string TargetNames();

// What a call does when its code is neither in memory nor on disk. Preparing and warming up compile
// whatever this says.
enum class OnMiss : uint8_t {
  kCompile,
  kWarn,        // Compiles, and logs a warning.
  kBackground,  // Falls back or fails, while a thread of the engine's compiles.
  kFrozen,      // Never compiles: the call falls back or fails.
};

enum class LogLevel : uint8_t { kInfo, kWarning };

// Called on the thread that has something to say, so perhaps on several at once.
using LogCallback = std::function<void(LogLevel, absl::string_view message)>;

inline constexpr int kMaxThreads = 1024;
inline constexpr int64_t kDefaultMaxLoaded = 512;

struct Options {
  Target target = Target::kCpu;
  // Whether Eigen may run a call that the target has no code for.
  bool allow_fallback = true;
  // 0 means one for each CPU that the process may use, within its cgroup's quota. With 1, no thread
  // is started.
  int threads = 0;
  bool disk_cache = true;
  // Empty means $TILEJIT_CACHE_DIR, else "tilejit" in $XDG_CACHE_HOME or ~/.cache.
  std::string cache_dir;
  // Ascend clusters to use. 0 means all that the chip has.
  int cores = 0;
  // The newest instruction set that CPU code may use, such as "avx2". Empty means the host's.
  std::string cpu_isa;
  // A token's bits do not depend on how many tokens share its call.
  bool batch_invariant = false;
  // Compiling times a few schedules on this machine, and keeps the fastest.
  bool tune = false;
  LogCallback log;
  OnMiss on_miss = OnMiss::kCompile;
  // Read-only cache folders, separated by colons. Empty means $TILEJIT_CACHE_LAYERS.
  std::string cache_layers;
  // The limit on `cache_dir`. 0 means $TILEJIT_CACHE_SIZE, else 1 GiB.
  int64_t cache_max_bytes = 0;
  // How many specializations keep their code in memory, beside those of warm-up lists.
  int64_t max_loaded = kDefaultMaxLoaded;
  // How many of the latest events the trace holds. 0 means that there is no trace.
  int64_t trace_events = 0;
  // Whether to keep a warm-up list of the calls that are made.
  bool record = false;
  // Whether to name generated code in /tmp/perf-<pid>.map, from now on and in the whole process.
  // $TILEJIT_PERF_MAP=1 does so too.
  bool perf_map = false;
  // The longest that one wait for a device lasts. 0 means $TILEJIT_DEVICE_TIMEOUT_MS, else 50 s.
  int64_t device_timeout_ms = 0;
  // Where a failure on a device leaves its evidence. Empty means $TILEJIT_FAILURE_DIR, else
  // "failures" in the cache's folder, if there is a disk cache.
  std::string failure_dir;
};

}  // namespace tilejit::engine
