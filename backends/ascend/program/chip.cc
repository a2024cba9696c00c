#include "backends/ascend/program/chip.h"

#include <utility>

#include "absl/algorithm/container.h"

namespace tilejit::ascend {
namespace {

constexpr BufferSize KiB(int64_t physical, int64_t reserved = 0) {
  return {physical << 10, (physical - reserved) << 10};
}

// From pto-isa's buffer_limits.hpp. The top 8 KiB of a2a3's UB is the library's scratch. Of a5's
// 256 KiB, pypto takes 248 as physical and uses 240; we follow the smaller figure.
constexpr BufferSize kSizes[kCount<Chip>][kCount<Space>] = {
    {KiB(192, 8), KiB(512), KiB(64), KiB(64), KiB(128), KiB(1), KiB(0), KiB(0)},
    {KiB(256, 16), KiB(512), KiB(64), KiB(64), KiB(256), KiB(4), KiB(4), KiB(4)},
};

using enum Pipe;

constexpr std::pair<Pipe, Pipe> kCubeSignals[] = {
    {kMte2, kMte1}, {kMte1, kMte2}, {kMte1, kM},   {kM, kMte1},   {kM, kFix},  {kFix, kM},
    {kMte2, kFix},  {kFix, kMte2},  {kMte1, kFix}, {kFix, kMte1}, {kM, kMte2},
};

}  // namespace

BufferSize SizeOf(Chip chip, Space space) {
  return kSizes[static_cast<int>(chip)][static_cast<int>(space)];
}

// From the Ascend C reference, which asks more of the cube's buffers than pto-isa's headers check.
int64_t AlignmentOf(Space space) {
  constexpr int64_t kAlignments[kCount<Space>] = {32, 32, 512, 512, 1024, 64, 32, 32};
  return kAlignments[static_cast<int>(space)];
}

int DefaultClusters(Chip chip) { return chip == Chip::kA2A3 ? 24 : 36; }

std::optional<Layout> RequiredLayout(Chip chip, Space space) {
  switch (space) {
    case Space::kUb:
    case Space::kL1:
      break;
    case Space::kLeft:
      return chip == Chip::kA2A3 ? Layout::kZZ : Layout::kNZ;
    case Space::kRight:
      return Layout::kZN;
    case Space::kAcc:
      return Layout::kNZ;
    case Space::kBias:
      return Layout::kND;
    case Space::kLeftScale:
      return Layout::kZZ;
    case Space::kRightScale:
      return Layout::kNN;
  }
  return std::nullopt;
}

Core CoreOf(Space space) { return space == Space::kUb ? Core::kVector : Core::kCube; }

bool HasPipe(Core core, Pipe pipe) {
  if (pipe == kS || pipe == kMte2) return true;
  return (core == Core::kVector) == (pipe == kV || pipe == kMte3);
}

bool RunsInOrder(Chip chip, Pipe pipe) { return pipe == kS || (pipe == kV && chip == Chip::kA5); }

bool CanSignal(Core core, Pipe from, Pipe to) {
  if (core == Core::kCube) return absl::c_linear_search(kCubeSignals, std::pair(from, to));
  return from != to && HasPipe(core, from) && HasPipe(core, to);
}

int FirstFreeEvent(Pipe from, Pipe to) {
  return (from == kV && to == kS) || (from == kS && to == kV) ? 1 : 0;
}

}  // namespace tilejit::ascend
