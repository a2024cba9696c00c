#include "backends/ascend/sim/simulator.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <optional>
#include <vector>

#include "backends/ascend/program/chip.h"
#include "backends/ascend/sim/interpreter.h"
#include "backends/ascend/sim/launch.h"
#include "ir/support/status.h"

namespace tilejit::ascend {
namespace sim {
namespace {

constexpr int kMaxClusters = 1024;
// For all the cores of a launch, which then hold about 2 GB.
constexpr int64_t kMaxSteps = int64_t{1} << 25;

class Cluster {
 public:
  Cluster(Chip chip, const Kernel& kernel, const LaunchRequest& request, const SimOptions& options,
          int64_t number) {
    if (kernel.handover) channel_.emplace(chip, *kernel.handover);
    const std::vector<CoreId> ids = CoresOf(kernel, number, options.clusters);
    for (const CoreId& id : ids) {
      Timeline& timeline = timelines_.emplace_back(id, kMaxSteps / options.clusters / ids.size(),
                                                   options.profile ? Profile::kMaxUses : 0);
      cores_.emplace_back(states_.emplace_back(chip, kernel, request, timeline),
                          channel_ ? &*channel_ : nullptr, options);
    }
  }

  std::deque<Timeline>& timelines() { return timelines_; }
  std::vector<Interpreter>& cores() { return cores_; }

  // Its cores take turns until all have come to the end of the phase, or none can move.
  absl::Status RunPhase(std::vector<Footprint>& footprints) {
    for (bool moved = true; moved;) {
      moved = false;
      for (Interpreter& core : cores_) {
        TJ_ASSIGN_OR_RETURN(const bool advanced, core.Advance());
        moved |= advanced;
      }
    }
    const bool any_finished = std::ranges::any_of(cores_, &Interpreter::finished);
    for (const Interpreter& core : cores_) {
      if (!core.finished() && (any_finished || !core.ended_phase())) return NoAnswer(core);
    }
    for (const CoreState& state : states_) AppendFootprints(state, footprints);
    const absl::Status empty =
        channel_ ? cores_[0].Locate(channel_->CheckIsEmpty()) : absl::OkStatus();
    if (std::ranges::all_of(cores_, &Interpreter::finished)) states_.clear();
    return empty;
  }

  static absl::Status NoAnswer(const Interpreter& core) {
    return core.Locate(Fault("deadlock: no other core will answer"));
  }

 private:
  std::optional<Channel> channel_;
  std::deque<Timeline> timelines_;
  std::deque<CoreState> states_;  // Freed once they have finished.
  std::vector<Interpreter> cores_;
};

absl::Status RunPhase(const Kernel& kernel, TaskPool& pool, std::deque<Cluster>& clusters) {
  std::vector<absl::Status> statuses(clusters.size());
  std::vector<std::vector<Footprint>> footprints(clusters.size());
  // Once a cluster has failed, later ones are skipped: the first fault is the one reported.
  std::atomic<int64_t> failed = std::ssize(clusters);
  pool.Run(std::ssize(clusters), [&](int64_t i, int) {
    if (i > failed) return;
    statuses[i] = clusters[i].RunPhase(footprints[i]);
    if (!statuses[i].ok()) failed = i;
  });
  std::vector<Footprint> all;
  for (size_t i = 0; i < clusters.size(); ++i) {
    TJ_RETURN_IF_ERROR(statuses[i]);
    all.insert(all.end(), footprints[i].begin(), footprints[i].end());
  }
  return CheckCoresKeepApart(kernel, all);
}

// Lets the cores go on from a SyncAll. Returns false if they have finished instead.
absl::StatusOr<bool> Meet(std::deque<Cluster>& clusters) {
  std::vector<Interpreter*> waiting;
  std::vector<Timeline*> timelines;
  for (Cluster& cluster : clusters) {
    for (Interpreter& core : cluster.cores()) {
      if (core.ended_phase()) waiting.push_back(&core);
    }
    for (Timeline& timeline : cluster.timelines()) timelines.push_back(&timeline);
  }
  if (waiting.empty()) return false;
  if (waiting.size() < timelines.size()) return Cluster::NoAnswer(*waiting[0]);
  // The first core hears of all the others, and they hear of that.
  Timeline& first = *timelines[0];
  for (Timeline* other : timelines) first.Await(Pipe::kS, waiting[0]->line(), other->Now(Pipe::kS));
  const Timeline::Mark met = first.Now(Pipe::kS);
  for (size_t i = 0; i < waiting.size(); ++i) {
    timelines[i]->Await(Pipe::kS, waiting[i]->line(), met, kSyncAllCycles);
    timelines[i]->EndPhase();
    waiting[i]->NextPhase();
  }
  return true;
}

// A launch that is too long to replay still runs, and counts its busiest pipe.
absl::Status CountCycles(Chip chip, const Kernel& kernel,
                         absl::Span<const Timeline* const> timelines, const LaunchRequest& request,
                         const SimOptions& options) {
  if (request.cycles == nullptr && options.profile == nullptr) return absl::OkStatus();
  int64_t cycles = 0;
  if (std::ranges::all_of(timelines, &Timeline::complete)) {
    L2Cache empty(chip);
    const Replayed replayed = Replay(chip, timelines, options.l2 ? *options.l2 : empty);
    if (options.profile != nullptr) *options.profile = Summarize(timelines, replayed);
    cycles = replayed.cycles;
  } else if (options.profile != nullptr) {
    return BadInput("it runs too many instructions to profile; choose smaller sizes");
  }
  for (const Timeline* timeline : timelines) cycles = std::max(cycles, timeline->LeastCycles());
  cycles += RatesOf(chip).LaunchCycles(kernel.cube.has_value());
  if (request.cycles != nullptr) *request.cycles += cycles;
  return absl::OkStatus();
}

absl::Status RunKernel(Chip chip, const Kernel& kernel, const LaunchRequest& request,
                       const SimOptions& options) {
  TJ_RETURN_IF_ERROR(CheckRequest(kernel, request));
  std::deque<Cluster> clusters;
  for (int i = 0; i < options.clusters; ++i)
    clusters.emplace_back(chip, kernel, request, options, i);
  SerialPool serial;
  for (bool more = true; more;) {
    TJ_RETURN_IF_ERROR(
        RunPhase(kernel, request.pool != nullptr ? *request.pool : serial, clusters));
    TJ_ASSIGN_OR_RETURN(more, Meet(clusters));
  }
  std::vector<const Timeline*> timelines;
  for (Cluster& cluster : clusters) {
    for (const Timeline& timeline : cluster.timelines()) timelines.push_back(&timeline);
  }
  return CountCycles(chip, kernel, timelines, request, options);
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
