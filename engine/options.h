#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::engine {

enum class Target : uint8_t { kCpu, kEigen, kA2a3Sim, kA5Sim, kA2a3, kA5 };

// "cpu", "eigen", "a2a3-sim", "a5-sim", "a2a3" or "a5". A string literal.
absl::string_view Name(Target target);
absl::StatusOr<Target> ParseTarget(absl::string_view name);

enum class LogLevel : uint8_t { kInfo, kWarning };

// Called on the thread that has something to say, so perhaps on several at once.
using LogCallback = std::function<void(LogLevel, absl::string_view message)>;

inline constexpr int kMaxThreads = 1024;

struct Options {
  Target target = Target::kCpu;
  // Whether Eigen may run what the target refuses.
  bool allow_fallback = true;
  // 0 means one for each CPU that the process may use. With 1, no thread is started.
  int threads = 0;
  bool disk_cache = true;
  // Empty means $TILEJIT_CACHE_DIR, else "tilejit" in $XDG_CACHE_HOME or ~/.cache.
  std::string cache_dir;
  // Ascend clusters to use. 0 means all that the chip has.
  int cores = 0;
  // The newest instruction set that CPU code may use: "avx2" or "sse2". Empty means the host's.
  std::string cpu_isa;
  // A token's bits do not depend on how many tokens share its call.
  bool batch_invariant = false;
  LogCallback log;
};

}  // namespace tilejit::engine
