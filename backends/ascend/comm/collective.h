#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "backends/ascend/comm/schedules.h"
#include "backends/ascend/comm/window.h"
#include "backends/ascend/program/program.h"
#include "ir/plan/exchange.h"
#include "ir/plan/plan.h"

namespace tilejit::ascend {

// The empty name gives nothing, which leaves the choice to ChooseAlgorithm.
absl::StatusOr<std::optional<Algorithm>> ParseAlgorithm(absl::string_view name);

// All that the kernel of an exchange depends on. Sizes come with the launch.
struct Collective {
  ir::ExchangeKind kind;
  int ranks;
  // The element type of an allreduce.
  Type type = Type::kF32;
  Algorithm algorithm = Algorithm::kOnePhase;

  auto operator<=>(const Collective&) const = default;
};

// One rank's launch. Its buffers are the exchange's, then the table of the ranks' windows. It has
// no tasks, and the window's number of blocks.
struct CollectiveCall {
  Collective collective;
  std::vector<int64_t> symbols;
};

// `symbols` are those of the exchange's sizes. Each wait lasts at most `ticks`. `algorithm` is the
// name of one, or empty to choose by size and ranks.
absl::StatusOr<CollectiveCall> PlanCollective(const ir::Exchange& exchange,
                                              absl::Span<const int64_t> symbols,
                                              const WindowLayout& window, int rank, int64_t ticks,
                                              absl::string_view algorithm);

// A program of one kernel, which has passed the checker.
absl::StatusOr<Program> GenerateCollective(Chip chip, const Collective& collective);

// For listings: adds the kernels that a plan's exchanges may launch. An allreduce serves any number
// of ranks, so it shows each algorithm for those of the other exchanges, or else for 8.
absl::Status AppendCollectives(const ir::Plan& plan, Program& program);

}  // namespace tilejit::ascend
