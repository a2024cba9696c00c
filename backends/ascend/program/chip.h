#pragma once

#include <cstdint>

#include "backends/ascend/program/vocabulary.h"

namespace tilejit::ascend {

// The rows of row-major tiles and the short side of a fractal are multiples of it.
inline constexpr int64_t kBlockBytes = 32;
// The long side of a fractal, in elements.
inline constexpr int64_t kFractal = 16;
// The scalar unit's cache writes back whole lines, so two cores must never write one line.
inline constexpr int64_t kCacheLineBytes = 64;
inline constexpr int kVectorCoresPerCluster = 2;
// Events for each ordered pair of pipes.
inline constexpr int kEvents = 8;
// Ascend C's manual reserves the others, 6 and 7, for the system.
inline constexpr int kUserEvents = 6;

struct BufferSize {
  int64_t physical = 0;
  int64_t usable = 0;  // From address 0. The rest is the vendor library's scratch.
};

BufferSize SizeOf(Chip chip, Space space);

// The alignment of a tile's address, in bytes.
int64_t AlignmentOf(Space space);

// The clusters of the largest part. Others have fewer, so no kernel may depend on the count.
int DefaultClusters(Chip chip);

// The only layout that a tile in one of the cube's L0 buffers may have. UB and L1 take several.
std::optional<Layout> RequiredLayout(Chip chip, Space space);

Core CoreOf(Space space);
bool HasPipe(Core core, Pipe pipe);

// Whether an instruction waits for earlier ones on its own pipe. Where it does, a barrier on that
// pipe is an error; elsewhere dependent instructions need one.
bool RunsInOrder(Chip chip, Pipe pipe);

// Whether a flag may go from one pipe to the other. The vendor publishes no table, so these are the
// pairs that its own kernels use.
bool CanSignal(Core core, Pipe from, Pipe to);

// Events below this are the library's: it uses event 0 between V and S inside its instructions.
int FirstFreeEvent(Pipe from, Pipe to);

}  // namespace tilejit::ascend
