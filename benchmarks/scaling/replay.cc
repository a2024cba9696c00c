#include "benchmarks/scaling/replay.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/threads/task_ranges.h"

namespace tilejit::scaling {

double RecordedPhase::Work() const { return std::accumulate(tasks.begin(), tasks.end(), lead); }

Machine MachineOf(int workers, double handover) {
  return {workers, handover, 2 * std::ceil(std::log2(workers)) * handover};
}

double Replay(const RecordedPhase& phase, const Machine& machine) {
  if (phase.tasks.size() <= 1 || machine.workers == 1) return phase.Work();
  const int lanes = static_cast<int>(std::min<size_t>(machine.workers, phase.tasks.size()));
  engine::TaskRanges ranges(std::ssize(phase.tasks), lanes);
  std::vector<double> free_at(lanes);
  for (size_t claims = 0; claims < phase.tasks.size(); ++claims) {
    const auto lane = std::ranges::min_element(free_at);
    *lane += machine.claim + phase.tasks[*ranges.Claim(static_cast<int>(lane - free_at.begin()))];
  }
  // A worker ends with a claim that finds no task.
  return phase.lead + std::ranges::max(free_at) + machine.claim + machine.barrier;
}

}  // namespace tilejit::scaling
