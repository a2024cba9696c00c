#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "backends/ascend/program/chip.h"

namespace tilejit::ascend {

// The memory that each rank opens to its peers. Block b talks only to block b of the other ranks.
//
//   header  for each block, a line for each rank's signal, then one for the report of a time-out
//   lanes   for each block, two lanes of data, which its rounds use in turn
//
// Each rank sets its own header to 0, once, and no rank launches before all have.
struct WindowLayout {
  // HCCL maps no more windows.
  static constexpr int kMaxRanks = 64;
  // Transfers run at full speed between addresses that are multiples of it.
  static constexpr int64_t kAlignment = 512;

  // The layout with the largest lanes that fit in a window of `bytes`.
  static absl::StatusOr<WindowLayout> Within(int64_t bytes, int ranks, int64_t blocks);

  absl::Status Check() const;
  int64_t header_bytes() const;
  int64_t bytes() const { return header_bytes() + 2 * blocks * lane_bytes; }
  // The rank that a block gave up on, if any has. That block takes no part in later exchanges.
  std::optional<int> MissingRank(absl::Span<const std::byte> header) const;

  int ranks;
  int64_t blocks;
  int64_t lane_bytes = 256 << 10;

  bool operator==(const WindowLayout&) const = default;
};

// Which i32 of a header is the signal from rank `line`, or the report if that is `ranks`. A rank's
// signal to itself keeps the block's epoch from one launch to the next.
template <typename Number>
Number HeaderWord(int ranks, const Number& block, const Number& line) {
  return (block * (ranks + 1) + line) * (kCacheLineBytes / ByteSize(Type::kI32));
}

// `time` in ticks of the system counter, which bounds a wait. At most kMaxSymbol.
int64_t TicksIn(Chip chip, std::chrono::milliseconds time);

}  // namespace tilejit::ascend
