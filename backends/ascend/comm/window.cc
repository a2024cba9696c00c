#include "backends/ascend/comm/window.h"

#include <algorithm>
#include <cstring>

#include "backends/ascend/program/expr.h"
#include "ir/support/status.h"
#include "ir/types/dim.h"

namespace tilejit::ascend {
namespace {

// The bidirectional ring needs the most.
constexpr int64_t kSlotsPerRank = 4;
constexpr int64_t kMaxLaneBytes = int64_t{1} << 28;
constexpr int64_t kMaxBlocks = 2048;

absl::Status CheckGroup(int ranks, int64_t blocks) {
  if (ranks < 1 || ranks > WindowLayout::kMaxRanks) {
    return Refused("windows join 1 to ", WindowLayout::kMaxRanks, " ranks, not ", ranks,
                   "; use fewer");
  }
  if (blocks < 1 || blocks > kMaxBlocks) {
    return BadInput("a window serves 1 to ", kMaxBlocks, " blocks, not ", blocks);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<WindowLayout> WindowLayout::Within(int64_t bytes, int ranks, int64_t blocks) {
  TJ_RETURN_IF_ERROR(CheckGroup(ranks, blocks));
  WindowLayout layout{ranks, blocks, /*lane_bytes=*/0};
  const int64_t room = std::max(bytes, layout.header_bytes()) - layout.header_bytes();
  layout.lane_bytes = std::min(room / (2 * blocks) / kAlignment * kAlignment, kMaxLaneBytes);
  TJ_RETURN_IF_ERROR(layout.Check());
  return layout;
}

absl::Status WindowLayout::Check() const {
  TJ_RETURN_IF_ERROR(CheckGroup(ranks, blocks));
  const WindowLayout least{ranks, blocks, kSlotsPerRank * ranks * kAlignment};
  if (lane_bytes < least.lane_bytes) {
    return BadInput("the window is too small for ", ranks, " ranks of ", blocks,
                    " blocks; give it ", least.bytes(), " bytes or more");
  }
  if (lane_bytes > kMaxLaneBytes || lane_bytes % kAlignment != 0) {
    return BadInput("a lane is a multiple of ", kAlignment, " bytes up to ", kMaxLaneBytes,
                    ", not ", lane_bytes);
  }
  return absl::OkStatus();
}

int64_t WindowLayout::header_bytes() const {
  return ir::RoundUp(HeaderWord<int64_t>(ranks, blocks, 0) * ByteSize(Type::kI32), kAlignment);
}

std::optional<int> WindowLayout::MissingRank(absl::Span<const std::byte> header) const {
  for (int64_t block = 0; block < blocks; ++block) {
    int32_t report = 0;
    const size_t at = HeaderWord<int64_t>(ranks, block, ranks) * sizeof report;
    if (at + sizeof report <= header.size()) std::memcpy(&report, &header[at], sizeof report);
    if (report > 0) return report - 1;
  }
  return std::nullopt;
}

// The counter runs at 50 MHz on a2a3, and at 1 GHz on a5.
int64_t TicksIn(Chip chip, std::chrono::milliseconds time) {
  const int64_t per_millisecond = chip == Chip::kA2A3 ? 50'000 : 1'000'000;
  return std::clamp<int64_t>(time.count(), 0, kMaxSymbol / per_millisecond) * per_millisecond;
}

}  // namespace tilejit::ascend
