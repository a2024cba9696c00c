#include "engine/targets.h"

#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "backends/ascend/ascend_backend.h"
#include "backends/ascend/card/card_backend.h"
#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/jit/code_names.h"
#include "cache/settings.h"
#include "engine/observe/trace.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

bool IsSetToOne(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr && absl::string_view(value) == "1";
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCardBackend(ascend::Chip chip,
                                                         const Options& options) {
  TJ_ASSIGN_OR_RETURN(auto simulated, ascend::MakeBackend(Name(chip), options.cores));
  TJ_ASSIGN_OR_RETURN(auto settings, ascend::card::ReadSettings(options.device_timeout_ms));
  return ascend::card::MakeBackend(chip, std::move(simulated), options.cores, std::move(settings));
}

}  // namespace

absl::Status CheckOptions(const Options& options) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    return BadInput("cannot use ", options.threads, " threads; give 1 to ", kMaxThreads,
                    ", or 0 for one on each CPU");
  }
  if (options.max_loaded < 1) {
    return BadInput("max_loaded is ", options.max_loaded, "; give 1 or more");
  }
  if (options.trace_events < 0 || options.trace_events > Trace::kMaxEvents) {
    return BadInput("a trace cannot hold ", options.trace_events, " events; give 1 to ",
                    Trace::kMaxEvents, ", or 0 for no trace");
  }
  // The rest are judged by the code that would use them.
  if (!options.cpu_isa.empty()) {
    // A level that this host lacks is no mistake.
    const absl::Status isa = cpu::MakeBackend(options.cpu_isa).status();
    if (!absl::IsUnimplemented(isa)) TJ_RETURN_IF_ERROR(isa);
  }
  if (options.cores != 0) TJ_RETURN_IF_ERROR(ascend::MakeBackend("a2a3", options.cores).status());
  if (options.device_timeout_ms != 0) {
    TJ_RETURN_IF_ERROR(ascend::card::ReadSettings(options.device_timeout_ms).status());
  }
  if (options.cache_max_bytes == 0) return absl::OkStatus();
  return cache::ResolveSettings(options.cache_dir, options.cache_layers, options.cache_max_bytes)
      .status();
}

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options) {
  switch (options.target) {
    case Target::kCpu:
      if (options.perf_map || IsSetToOne("TILEJIT_PERF_MAP")) cpu::StartPerfMap();
      return cpu::MakeBackend(options.cpu_isa);
    case Target::kA2a3Sim:
      return ascend::MakeBackend("a2a3", options.cores);
    case Target::kA5Sim:
      return ascend::MakeBackend("a5", options.cores);
    case Target::kA2a3:
      return MakeCardBackend(ascend::Chip::kA2A3, options);
    case Target::kA5:
      return MakeCardBackend(ascend::Chip::kA5, options);
    case Target::kEigen:
      break;
  }
  return nullptr;
}

std::string FailureFolder(const Options& options, const std::string& cache_folder) {
  const char* variable = secure_getenv("TILEJIT_FAILURE_DIR");
  const std::string given =
      options.failure_dir.empty() && variable ? variable : options.failure_dir;
  if (given.empty()) return cache_folder.empty() ? "" : cache_folder + "/failures";
  std::error_code ignored;
  return std::filesystem::absolute(given, ignored);
}

}  // namespace tilejit::engine
