#include "engine/targets.h"

#include <cstdlib>

#include "backends/ascend/ascend_backend.h"
#include "backends/cpu/code_names.h"
#include "backends/cpu/cpu_backend.h"
#include "ir/status.h"

namespace tilejit::engine {
namespace {

bool IsSetToOne(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr && absl::string_view(value) == "1";
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options) {
  switch (options.target) {
    case Target::kCpu:
      if (options.perf_map || IsSetToOne("TILEJIT_PERF_MAP")) cpu::StartPerfMap();
      return cpu::MakeBackend(options.cpu_isa);
    case Target::kA2a3Sim:
    case Target::kA2a3:
      return ascend::MakeBackend("a2a3", options.cores);
    case Target::kA5Sim:
    case Target::kA5:
      return ascend::MakeBackend("a5", options.cores);
    case Target::kEigen:
      break;
  }
  return nullptr;
}

absl::Status CheckLaunchable(Target target) {
  if (target != Target::kA2a3 && target != Target::kA5) return absl::OkStatus();
  return Refused(
      "running on a card needs the CANN compiler and a launcher for the ACL runtime, "
      "and this version drives neither; use target ",
      Name(target), "-sim to run the same kernels on the simulator");
}

}  // namespace tilejit::engine
