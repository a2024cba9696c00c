#include "backends/ascend/sim/simulator.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <optional>
#include <vector>

#include "backends/ascend/program/chip.h"
#include "backends/ascend/sim/interpreter.h"
#include "ir/status.h"

namespace tilejit::ascend {
namespace sim {
namespace {

constexpr int kMaxClusters = 1024;

// Bytes of an output that one core has touched, by host address.
struct Footprint {
  int64_t begin;
  int64_t end;
  CoreId core;
  Access access;
};

struct ClusterResult {
  absl::Status status;
  int64_t cycles = 0;
  std::vector<Footprint> footprints;
};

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

// Takes turns until all have finished, or none can move.
absl::Status RunTogether(std::vector<Interpreter>& cores) {
  for (bool moved = true; moved;) {
    moved = false;
    for (Interpreter& core : cores) {
      TJ_ASSIGN_OR_RETURN(const bool advanced, core.Advance());
      moved |= advanced;
    }
  }
  for (const Interpreter& core : cores) {
    if (!core.finished()) return core.Locate(Fault("deadlock: no other core will answer"));
  }
  return absl::OkStatus();
}

ClusterResult RunCluster(Chip chip, const Kernel& kernel, const LaunchRequest& request,
                         const SimOptions& options, int64_t cluster) {
  std::optional<Channel> channel;
  if (kernel.handover) channel.emplace(chip, *kernel.handover);
  std::deque<CoreState> states;
  std::vector<Interpreter> cores;
  for (const CoreId& id : CoresOf(kernel, cluster, options.clusters)) {
    cores.emplace_back(states.emplace_back(chip, kernel, request, id),
                       channel ? &*channel : nullptr, options);
  }
  ClusterResult result{RunTogether(cores)};
  if (channel) result.status.Update(cores[0].Locate(channel->CheckIsEmpty()));
  for (CoreState& state : states) {
    result.cycles = std::max(result.cycles, state.pipes().EndTime());
    for (const auto& [begin, interval] : state.global().log().intervals()) {
      result.footprints.push_back({begin, interval.end, state.id(), interval.accesses[0]});
    }
  }
  return result;
}

absl::Status RaceBetweenCores(const Kernel& kernel, const Footprint& a, const Footprint& b) {
  const auto by_line = [](const Footprint& f) {
    return f.access.writes && f.access.event.pipe == Pipe::kS;
  };
  return Fault(CoreName(kernel, a.core), ", line ", a.access.event.line, ": race with ",
               CoreName(kernel, b.core), ", line ", b.access.event.line, ", on ",
               by_line(a) || by_line(b) ? "one cache line" : "the same bytes", " of global memory");
}

// Nothing orders two cores' accesses to global memory, and one core's footprints are disjoint.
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

absl::Status RunKernel(Chip chip, const Kernel& kernel, const LaunchRequest& request,
                       const SimOptions& options) {
  TJ_RETURN_IF_ERROR(CheckRequest(kernel, request));
  std::vector<ClusterResult> results(options.clusters);
  // Once a cluster has failed, later ones are skipped: the first fault is the one reported.
  std::atomic<int64_t> failed = options.clusters;
  SerialPool serial;
  (request.pool != nullptr ? *request.pool : serial).Run(options.clusters, [&](int64_t i, int) {
    if (i > failed) return;
    results[i] = RunCluster(chip, kernel, request, options, i);
    if (!results[i].status.ok()) failed = i;
  });
  std::vector<Footprint> footprints;
  for (const ClusterResult& result : results) {
    TJ_RETURN_IF_ERROR(result.status);
    footprints.insert(footprints.end(), result.footprints.begin(), result.footprints.end());
  }
  if (request.cycles != nullptr) {
    *request.cycles += std::ranges::max_element(results, {}, &ClusterResult::cycles)->cycles;
  }
  return CheckCoresKeepApart(kernel, footprints);
}

}  // namespace
}  // namespace sim

absl::Status Simulate(const Program& program, const LaunchRequest& request,
                      const SimOptions& options) {
  if (request.kernel < 0 || request.kernel >= program.kernels.size()) {
    return BadInput("the program has no kernel ", request.kernel);
  }
  if (options.clusters < 0 || options.clusters > sim::kMaxClusters) {
    return BadInput("a device has 1 to ", sim::kMaxClusters, " clusters, not ", options.clusters);
  }
  SimOptions resolved = options;
  if (resolved.clusters == 0) resolved.clusters = DefaultClusters(program.chip);
  const Kernel& kernel = program.kernels[request.kernel];
  return Prefixed(sim::RunKernel(program.chip, kernel, request, resolved), "kernel ", kernel.name,
                  ": ");
}

}  // namespace tilejit::ascend
