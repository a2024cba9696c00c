#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_folder.h"

namespace tilejit::engine {

inline constexpr char kTwice[] = "input x: f32[tokens, width]\noutput y = x + x";

// Steers and watches a back end that takes any graph to double its first input, a dense f32
// matrix. It does so in two launches, by way of a temporary and each worker's scratch. A graph that
// checks ids gets a launch before those, which reports `id_status`.
struct FakeBackend {
  std::unique_ptr<Backend> Make();

  std::string fingerprint = "fake";
  int64_t scratch_bytes = 128;
  ir::IdStatus id_status = {.position = -1};
  // A failure from one of these is the back end's.
  std::function<absl::Status(const ir::PrimitiveGraph&)> on_compile;
  std::function<absl::Status()> on_load;
  std::function<absl::Status(const LaunchRequest&)> on_launch;

  std::atomic<int> compiles = 0;
  std::atomic<int> loaded = 0;  // Now.
  std::atomic<const LoadedCode*> last_launched = nullptr;
};

// Null, after failing the test, if the text has an error.
std::unique_ptr<Function> MakeFunction(const absl::StatusOr<Engine>& engine,
                                       absl::string_view text);

inline Tensor F32(const void* data, Extents shape, Extents strides = {}) {
  return {ir::DType::kF32, std::move(shape), data, std::move(strides)};
}

// Calls a function that doubles a matrix, and fails if the result is wrong.
absl::Status CallTwice(Function& function, int64_t tokens, int64_t width = 4,
                       const CallContext& context = {});

class EngineTest : public ::testing::Test {
 protected:
  // In an engine of its own, so that it shares nothing but the disk with an earlier one.
  std::unique_ptr<Function> Make(absl::string_view text = kTwice) {
    return MakeFunction(Engine::Create(options_, fake_.Make()), text);
  }

  const test::TempFolder cache_;
  FakeBackend fake_;
  std::mutex log_mutex_;
  std::vector<std::string> log_;  // The warnings.
  Options options_{.allow_fallback = false,
                   .threads = 1,
                   .cache_dir = cache_.path(),
                   .log = [this](LogLevel level, absl::string_view line) {
                     const std::lock_guard lock(log_mutex_);
                     if (level == LogLevel::kWarning) log_.emplace_back(line);
                   }};
};

}  // namespace tilejit::engine
