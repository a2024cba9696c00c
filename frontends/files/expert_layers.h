#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"

#include "frontends/files/settings.h"

namespace tilejit::files {

struct ExpertLayer {
  int64_t index;
  bool routes_by_token;  // A table gives each token of the vocabulary its experts.
};

// The layer that is wanted, or else the first with experts. `settings` has the keys that the family
// reads, and `dense_layers` counts its first layers if none of them does.
absl::StatusOr<ExpertLayer> ChooseExpertLayer(const Settings& settings, int64_t dense_layers,
                                              std::optional<int64_t> wanted);

}  // namespace tilejit::files
