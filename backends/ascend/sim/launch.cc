#include "backends/ascend/sim/launch.h"

#include <algorithm>

#include "backends/ascend/program/chip.h"
#include "backends/ascend/sim/interpreter.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {
namespace {

absl::Status RaceBetweenCores(const Kernel& kernel, const Footprint& a, const Footprint& b) {
  const auto by_line = [](const Footprint& f) {
    return f.access.writes && f.access.event.pipe == Pipe::kS;
  };
  return Fault(CoreName(kernel, a.core), ", line ", a.access.event.line, ": race with ",
               CoreName(kernel, b.core), ", line ", b.access.event.line, ", on ",
               by_line(a) || by_line(b) ? "one cache line" : "the same bytes", " of global memory");
}

}  // namespace

absl::Status CheckRequest(const Kernel& kernel, const LaunchRequest& request) {
  if (request.buffers.size() != kernel.buffers.size() ||
      request.symbols.size() != kernel.symbols.size()) {
    return BadInput("it takes ", kernel.buffers.size(), " buffers and ", kernel.symbols.size(),
                    " symbols, not ", request.buffers.size(), " and ", request.symbols.size());
  }
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    if (!kernel.buffers[i].sliced && request.buffers[i].slices > 0) {
      return BadInput(kernel.buffers[i].name, " must be one block of memory, not slices");
    }
  }
  const auto outside = [](int64_t value) { return value < 0 || value > kMaxSymbol; };
  if (outside(request.tasks) || std::ranges::any_of(request.symbols, outside)) {
    return BadInput("sizes and task counts must be between 0 and ", kMaxSymbol);
  }
  return absl::OkStatus();
}

std::vector<CoreId> CoresOf(const Kernel& kernel, int64_t cluster, int64_t clusters) {
  std::vector<CoreId> cores;
  if (kernel.cube) cores.push_back({Core::kCube, cluster, clusters});
  for (int i = 0; kernel.vector && i < kVectorCoresPerCluster; ++i) {
    cores.push_back(kernel.cube ? CoreId{Core::kVector, cluster, clusters, i}
                                : CoreId{Core::kVector, cluster * kVectorCoresPerCluster + i,
                                         clusters * kVectorCoresPerCluster});
  }
  return cores;
}

void AppendFootprints(const CoreState& core, std::vector<Footprint>& footprints) {
  for (const auto& [begin, interval] : core.global().log().intervals()) {
    footprints.push_back({begin, interval.end, core.id(), interval.accesses[0]});
  }
}

absl::Status CheckCoresKeepApart(const Kernel& kernel, std::vector<Footprint>& footprints) {
  std::ranges::sort(footprints, {}, &Footprint::begin);
  const Footprint* furthest = nullptr;
  const Footprint* furthest_write = nullptr;
  for (const Footprint& footprint : footprints) {
    const Footprint* rival = footprint.access.writes ? furthest : furthest_write;
    if (rival != nullptr && rival->end > footprint.begin) {
      return RaceBetweenCores(kernel, footprint, *rival);
    }
    if (furthest == nullptr || footprint.end > furthest->end) furthest = &footprint;
    if (footprint.access.writes) furthest_write = &footprint;
  }
  return absl::OkStatus();
}

}  // namespace tilejit::ascend::sim
