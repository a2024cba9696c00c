#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "backends/ascend/program/vocabulary.h"
#include "engine/options.h"

namespace tilejit::doctor {

struct Mismatch {
  int repeats = 0;    // In which it went wrong.
  std::string first;  // The first wrong element.
};

struct Findings {
  int64_t instructions = 0;  // Probes of each kind.
  int64_t assumptions = 0;
  std::vector<std::string> untested;
  std::map<std::string, Mismatch> mismatches;  // By probe.
};

// Compiles afresh the probes whose names hold `only`, and runs each on the card `repeats` times,
// with new data each time. `options` name the card's target. A failure to compile or to run ends
// it, and leaves in `findings` what came before.
absl::Status SelfTest(ascend::Chip chip, engine::Options options, const std::string& only,
                      int repeats, Findings& findings);

}  // namespace tilejit::doctor
