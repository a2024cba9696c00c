#include "engine/options.h"

#include <iterator>

#include "absl/strings/str_join.h"

#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

// In the order of Target.
constexpr absl::string_view kTargetNames[] = {"cpu", "eigen", "a2a3-sim", "a5-sim", "a2a3", "a5"};
static_assert(std::size(kTargetNames) == std::size(kAllTargets));

}  // namespace

absl::string_view Name(Target target) { return kTargetNames[static_cast<int>(target)]; }

absl::StatusOr<Target> ParseTarget(absl::string_view name) {
  for (Target target : kAllTargets) {
    if (name == Name(target)) return target;
  }
  return BadInput("unknown target '", name, "'; choose one of ", TargetNames());
}

std::string TargetNames() { return absl::StrJoin(kTargetNames, ", "); }

}  // namespace tilejit::engine
