#include "engine/targets.h"

#include "backends/ascend/ascend_backend.h"
#include "backends/cpu/cpu_backend.h"
#include "ir/status.h"

namespace tilejit::engine {

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options) {
  switch (options.target) {
    case Target::kCpu:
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
