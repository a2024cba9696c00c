#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backends/ascend/program/costs.h"
#include "backends/ascend/program/program.h"

namespace tilejit::ascend::sim {

struct CoreId {
  Core kind;
  int64_t block;
  int64_t blocks;
  int sub_block = 0;
};

// The bytes of global memory that one transfer moves: `lines` runs of `length`, `stride` apart.
struct Traffic {
  const void* buffer;  // Only tells buffers apart. Null for memory that never leaves L2.
  int64_t offset;
  int64_t stride;
  int64_t lines;
  int64_t length;
  bool writes;
  bool adds = false;  // So it needs what was there.
};

// What one core gave each of its pipes to do, and what they waited for. It holds no times: those
// depend on the other cores, and come from Replay.
class Timeline {
 public:
  // The moment at which a pipe has finished its first `steps` steps.
  struct Mark {
    const Timeline* timeline = nullptr;
    int32_t steps = 0;
    Pipe pipe = Pipe::kS;
  };

  struct Step {
    Mark awaited;
    // The scalar pipe issues it this many cycles after that many of its own steps.
    int32_t issue_steps;
    int32_t issue_cycles;
    int32_t busy;
    int32_t latency;
    int32_t traffic;  // Into traffic(), or -1.
    int32_t line;     // 0 for a run of scalar statements.
  };

  struct TileUse {
    Mark end;  // Of the instruction.
    TileId tile;
    int64_t address;
    bool writes;
  };

  // How much had been recorded when a phase ended.
  struct Boundary {
    std::array<int32_t, kCount<Pipe>> steps{};
    int32_t uses = 0;
  };

  // Past `max_steps` it only counts cycles. It keeps each phase's first `max_uses` uses of tiles.
  Timeline(CoreId id, int64_t max_steps, int64_t max_uses)
      : id_(id), steps_left_(max_steps), max_uses_(max_uses) {}
  Timeline(const Timeline&) = delete;

  // Work of the scalar pipe, which delays all that is issued later.
  void Tick(int64_t cycles);
  // Makes a step of the ticks so far, as the core's end must.
  void EndTicks();
  void Run(Pipe pipe, int line, Cost cost) { Add(pipe, line, cost, {}, -1); }
  void Transfer(Pipe pipe, int line, Cost cost, const Traffic& traffic);
  // A mark of another core will do.
  void Await(Pipe pipe, int line, Mark mark, int64_t cycles = 0) {
    Add(pipe, line, {cycles}, mark, -1);
  }
  // When all that the pipe has been given so far is over.
  Mark Now(Pipe pipe);
  // By the pipe's last instruction.
  void Use(Pipe pipe, TileId tile, int64_t address, bool writes);
  // After a barrier of all cores, which is the scalar pipe's last step.
  void EndPhase() { boundaries_.push_back(Recorded()); }

  const CoreId& id() const { return id_; }
  bool complete() const { return steps_left_ >= 0; }
  // The cycles of the busiest pipe, which are a lower bound on the core's.
  int64_t LeastCycles() const;
  const std::vector<Step>& steps(Pipe pipe) const { return steps_[static_cast<int>(pipe)]; }
  const std::vector<Traffic>& traffic() const { return traffic_; }
  const std::vector<TileUse>& uses() const { return uses_; }
  int phases() const { return static_cast<int>(boundaries_.size()); }
  // Phase i lies between boundaries i and i + 1.
  Boundary boundary(int i) const { return i < phases() ? boundaries_[i] : Recorded(); }

 private:
  void Add(Pipe pipe, int line, Cost cost, Mark awaited, int32_t traffic);
  Boundary Recorded() const;

  CoreId id_;
  int64_t steps_left_;
  int64_t max_uses_;
  int64_t ticks_ = 0;  // Since the scalar pipe's last step.
  std::array<int64_t, kCount<Pipe>> busy_{};
  std::array<std::vector<Step>, kCount<Pipe>> steps_;
  std::vector<Traffic> traffic_;
  std::vector<TileUse> uses_;
  std::vector<Boundary> boundaries_{Boundary{}};
};

}  // namespace tilejit::ascend::sim
