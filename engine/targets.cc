#include "engine/targets.h"

#include "ir/status.h"

namespace tilejit::engine {

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options) {
  if (options.target == Target::kEigen) return nullptr;
  return Refused("this build has no back end for target ", Name(options.target));
}

absl::Status CheckLaunchable(Target target) {
  if (target != Target::kA2a3 && target != Target::kA5) return absl::OkStatus();
  return Refused(
      "running on a card needs the CANN compiler and a launcher for the ACL runtime, "
      "and this version drives neither; use target ",
      Name(target), "-sim to run the same kernels on the simulator");
}

}  // namespace tilejit::engine
