#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "backends/ascend/sim/access_log.h"
#include "backends/ascend/sim/surface.h"
#include "backends/backend.h"

namespace tilejit::ascend::sim {

// A GlobalView with its expressions evaluated.
struct GlobalPlace {
  const GlobalView& view;
  int64_t slice;
  int64_t offset;
  int64_t stride;
};

// The fault for two accesses of one core that nothing orders.
absl::Status RaceFault(const Access& earlier, const Access& later, absl::string_view memory);

// One core's window on global memory, and its scalar cache.
class GlobalMemory {
 public:
  GlobalMemory(const Kernel& kernel, absl::Span<const Buffer> buffers, const Pipes& pipes);

  // Checks the bounds, and touches nothing.
  absl::StatusOr<Surface> Locate(const GlobalPlace& place, Shape shape) const;
  // An access on pipe S goes through the cache.
  absl::StatusOr<Surface> Touch(const GlobalPlace& place, Shape shape, const Access& access);
  void FlushCache();
  // The cores have met. Their accesses so far are over, and the cache may be stale.
  void BeginPhase();
  absl::Status CheckCacheIsClean() const;

  // Of the memory that the kernel writes, by host address. A scalar write covers its whole line.
  const AccessLog& log() const { return log_; }

 private:
  struct CacheLine {
    int64_t end;
    std::optional<int> written_at;  // The line of a scalar write that is not yet flushed.
    bool stale = false;
  };

  absl::Status Record(int64_t begin, int64_t end, const Access& access, absl::string_view name);
  absl::Status UseCache(int64_t begin, int64_t end, const Access& access);
  absl::Status BypassCache(int64_t begin, int64_t end, const Access& access);

  const Kernel& kernel_;
  absl::Span<const Buffer> buffers_;
  const Pipes& pipes_;
  std::vector<bool> overwritten_;  // By buffer: the kernel writes it, or one in the same memory.
  AccessLog log_;
  bool flushed_ = false;
  std::map<int64_t, CacheLine> cache_;  // By host address.
};

}  // namespace tilejit::ascend::sim
