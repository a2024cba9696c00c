#pragma once

#include "absl/status/status.h"

// Each prints a table. They fail only on a wrong result, never on a time.
namespace tilejit::bench {

// The Qwen3-30B-A3B layer in bf16: memory beside its weights, and time beside the fallback.
absl::Status Experts();
// Linear + bias + GELU at 512 x 2048 x 2048, beside the machine's peak.
absl::Status Linear();

}  // namespace tilejit::bench
