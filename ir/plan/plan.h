#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "ir/plan/alias.h"
#include "ir/plan/exchange.h"
#include "ir/types/dim.h"

namespace tilejit::ir {

// One axis of a kernel's grid of tasks.
struct GridAxis {
  Dim extent;
  int64_t step = 1;
  // If not 0, the extent is cut into this many groups at run time, and each is tiled by itself.
  // The count is then a bound, and the spare tasks do nothing.
  int64_t groups = 0;
  // If not 0, a call with many workers may halve the step, to multiples of this, for more tasks.
  // The same code runs them, and gives the same bits. Only for the CPU, and with no groups.
  int64_t least_step = 0;

  int MostHalvings() const;
  int64_t Step(int halvings) const;
  int64_t TaskCount(absl::Span<const int64_t> symbols, int halvings = 0) const;
  bool operator==(const GridAxis&) const = default;
};

// A grid's halvings go to its last axis until that has its least step, then to the one before.
int MostHalvings(absl::Span<const GridAxis> grid);

struct BufferRef {
  enum Kind : uint8_t { kInput, kOutput, kTemporary };
  Kind kind;
  int index;
  bool operator==(const BufferRef&) const = default;
};

// What a kernel that checks ids leaves in its status buffer.
struct IdStatus {
  int64_t position;  // Of the first bad id, or -1.
  int64_t id;
};

// The launches that compute a graph, in order. The cache stores it and the engine runs it.
struct Plan {
  struct Temporary {
    Dim bytes;
    int slot;  // Temporaries that are never live together share a slot of the workspace.
    bool operator==(const Temporary&) const = default;
  };

  struct IdCheck {
    int node;    // The CheckIds node, for the message.
    int status;  // The temporary that holds an IdStatus.
    bool operator==(const IdCheck&) const = default;
  };

  // Where the engine finds the rows of each expert, once the last launch has ended.
  struct Sort {
    int node;    // The GroupBy node.
    int result;  // The temporary that holds its result.
    bool operator==(const Sort&) const = default;
  };

  // Launch i runs kernel i of the code. Its tasks are independent of each other.
  struct Launch {
    std::string name;
    std::vector<BufferRef> buffers;
    std::vector<GridAxis> grid;  // The last axis runs fastest. No axes: one task.
    std::optional<IdCheck> check;
    // If set, lowering's kernel only declares the buffers. See LoadedCode::RunsExchanges.
    std::optional<Exchange> exchange;
    std::vector<int> nodes;  // The nodes that the launch works on. Only `explain` reads them.
    // If set, the launch copies that input to that output, and a call with this alias skips it.
    std::optional<Alias> copies;
    // The launch may run at the same time as any of this many launches just before it.
    int independent_of = 0;

    int64_t TaskCount(absl::Span<const int64_t> symbols, int halvings = 0) const;
    bool operator==(const Launch&) const = default;
  };

  static constexpr int64_t kAlignment = 64;
  static constexpr int kMostJointLaunches = 4;  // `independent_of` is below this.

  std::vector<Temporary> temporaries;
  int slots = 0;
  std::vector<Launch> launches;
  std::vector<Sort> sorts;
  // With these, no launch reads an element of the input once it is overwritten. For any other alias
  // of a call, the engine saves the input in the workspace, and the launches read it there.
  std::vector<Alias> safe_aliases;

  // For a plan that was made for a rewritten graph: `origin` gives the caller's node.
  void RenameNodes(absl::FunctionRef<int(int)> origin);
  // Writes each slot's offset, and returns the workspace's size or kOverflow. Allocates nothing.
  int64_t LayOutWorkspace(absl::Span<const int64_t> symbols, absl::Span<int64_t> offsets) const;
  bool operator==(const Plan&) const = default;
};

std::string SerializePlan(const Plan& plan);
// Fails unless every index in the plan is in range.
absl::StatusOr<Plan> ParsePlan(absl::string_view text, int symbols, int inputs, int outputs);

}  // namespace tilejit::ir
