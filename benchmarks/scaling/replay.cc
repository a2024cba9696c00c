#include "benchmarks/scaling/replay.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tilejit::scaling {

double RecordedPhase::Work() const { return std::accumulate(tasks.begin(), tasks.end(), lead); }

Machine MachineOf(int workers, double handover) {
  return {workers, handover, 2 * std::ceil(std::log2(workers)) * handover};
}

double Replay(const RecordedPhase& phase, const Machine& machine) {
  if (phase.tasks.size() <= 1 || machine.workers == 1) return phase.Work();
  std::vector<double> free_at(machine.workers);
  for (const double task : phase.tasks) *std::ranges::min_element(free_at) += machine.claim + task;
  // A worker ends with a claim that finds no task.
  return phase.lead + std::ranges::max(free_at) + machine.claim + machine.barrier;
}

}  // namespace tilejit::scaling
