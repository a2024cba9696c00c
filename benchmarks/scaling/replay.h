#pragma once

#include <vector>

// Models a recorded call on more workers than the machine has. Times are in microseconds.
namespace tilejit::scaling {

// One run of the pool.
struct RecordedPhase {
  double lead = 0;  // What the calling thread spent in the engine since the phase before.
  std::vector<double> tasks;

  double Work() const;
};

struct Machine {
  int workers;
  double claim;    // To take a task.
  double barrier;  // To start the workers on a phase, and to learn that all have ended.
};

// A claim moves one cache line. A barrier passes one down a binary tree of the workers, and one up.
Machine MachineOf(int workers, double handover);

// How long the phase lasts under engine::LanePool: whichever worker is free claims a task,
// and a lone task runs on the calling thread, with no barrier.
double Replay(const RecordedPhase& phase, const Machine& machine);

}  // namespace tilejit::scaling
