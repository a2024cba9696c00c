#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

// Finds all the code that calls within some ranges of sizes can need, without trying every size.
namespace tilejit::engine {

struct SizeRange {
  int64_t low;
  int64_t high;
};

// What became of a call with one size from each range. Two calls of the same size classes have
// equal `reason`s only if every call between them is sure to have it too: they use the same code,
// or break the same guard on the same side.
struct Probe {
  bool is_valid = false;
  std::vector<int64_t> reason;
  auto operator<=>(const Probe&) const = default;
};

// The most specializations that one range of calls may need.
inline constexpr size_t kMaxWarmSpecializations = 4096;

using ProbeSizes = absl::FunctionRef<absl::StatusOr<Probe>(absl::Span<const int64_t> sizes)>;

// Calls `probe` at both ends of each size class, largest first, and bisects wherever the two ends
// differ. Fails with kOutOfRange if that takes too many probes, or finds too many specializations.
absl::Status CoverRanges(absl::Span<const SizeRange> ranges, ProbeSizes probe);

}  // namespace tilejit::engine
