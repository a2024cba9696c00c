#include "backends/ascend/card/settings.h"

#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"

#include "ir/support/status.h"

namespace tilejit::ascend::card {
namespace {

constexpr int64_t kLongestLimitMs = 3'600'000;

// Absolute, since the compiler runs in another folder.
std::string PathIn(const char* variable) {
  const char* value = secure_getenv(variable);
  if (value == nullptr || *value == '\0') return "";
  std::error_code ignored;
  return std::string(absl::StripSuffix(std::filesystem::absolute(value, ignored).string(), "/"));
}

absl::Status ReadLimit(const char* variable, std::chrono::milliseconds& limit) {
  const char* text = secure_getenv(variable);
  if (text == nullptr || *text == '\0') return absl::OkStatus();
  int64_t ms;
  if (!absl::SimpleAtoi(text, &ms) || ms < 1 || ms > kLongestLimitMs) {
    return BadInput(variable, " is '", text, "'; give 1 to ", kLongestLimitMs, " milliseconds");
  }
  limit = std::chrono::milliseconds(ms);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Settings> ReadSettings(int64_t wait_limit_ms) {
  Settings settings{.pto_isa = PathIn("PTO_ISA_ROOT")};
  const std::string home = PathIn("HOME");
  if (const std::string cann = PathIn("ASCEND_HOME_PATH"); !cann.empty()) {
    settings.cann_homes = {cann};
  } else {
    for (const std::string& base : {home, std::string("/usr/local")}) {
      if (base.empty()) continue;
      settings.cann_homes.push_back(base + "/Ascend/cann");
      settings.cann_homes.push_back(base + "/Ascend/ascend-toolkit/latest");
    }
  }

  settings.log_folder = PathIn("ASCEND_PROCESS_LOG_PATH");
  if (settings.log_folder.empty()) {
    const std::string work = PathIn("ASCEND_WORK_PATH");
    settings.log_folder = work.empty() ? home + "/ascend/log" : work + "/log";
  }

  TJ_RETURN_IF_ERROR(ReadLimit("TILEJIT_COMPILE_TIMEOUT_MS", settings.compile_limit));
  if (wait_limit_ms < 0 || wait_limit_ms > kLongestLimitMs) {
    return BadInput("a device cannot be given ", wait_limit_ms, " ms; give 1 to ", kLongestLimitMs,
                    ", or 0 for the default");
  }
  if (wait_limit_ms > 0) {
    settings.wait_limit = std::chrono::milliseconds(wait_limit_ms);
  } else {
    TJ_RETURN_IF_ERROR(ReadLimit("TILEJIT_DEVICE_TIMEOUT_MS", settings.wait_limit));
  }
  return settings;
}

}  // namespace tilejit::ascend::card
