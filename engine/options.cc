#include "engine/options.h"

#include <iterator>

#include "absl/strings/str_join.h"

#include "ir/status.h"

namespace tilejit::engine {
namespace {

// In the order of Target.
constexpr absl::string_view kTargetNames[] = {"cpu", "eigen", "a2a3-sim", "a5-sim", "a2a3", "a5"};

}  // namespace

absl::string_view Name(Target target) { return kTargetNames[static_cast<int>(target)]; }

absl::StatusOr<Target> ParseTarget(absl::string_view name) {
  for (size_t i = 0; i < std::size(kTargetNames); ++i) {
    if (name == kTargetNames[i]) return static_cast<Target>(i);
  }
  return BadInput("unknown target '", name, "'; choose one of ", absl::StrJoin(kTargetNames, ", "));
}

}  // namespace tilejit::engine
