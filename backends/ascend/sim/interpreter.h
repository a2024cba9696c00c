#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"

#include "backends/ascend/program/phases.h"
#include "backends/ascend/sim/channel.h"
#include "backends/ascend/sim/core_state.h"
#include "backends/ascend/sim/link.h"
#include "backends/ascend/sim/simulator.h"

namespace tilejit::ascend::sim {

// Steps one core through its body. It can stop at a hand-over, a window or the end of a phase, and
// go on later.
class Interpreter {
 public:
  // `channel` is null if the kernel has no hand-over, and `link` if the device is alone.
  Interpreter(CoreState& core, Channel* channel, const SimOptions& options, Link* link = nullptr);

  // Runs to the end, or until it has to wait for another core. Returns whether it moved.
  absl::StatusOr<bool> Advance();
  bool finished() const { return frames_.empty(); }
  // Whether it has come to a SyncAll, and waits there until NextPhase.
  bool ended_phase() const { return ended_phase_; }
  void NextPhase();
  int line() const { return current_->line; }

  // Puts the core, and the statement that it is at, before a fault's message.
  absl::Status Locate(const absl::Status& fault) const;

 private:
  struct Frame {
    const Block* block;
    size_t next = 0;
    const For* loop = nullptr;  // If the block is a loop's body.
    int64_t end = 0;
    int64_t step = 0;
  };

  bool MustWait(const Statement& statement) const;
  absl::Status LeaveBlock();
  absl::Status Execute(const Statement& statement);
  absl::Status EnterLoop(const For& loop);
  absl::Status RunInstruction(const Instruction& instruction);
  absl::Status EndPhase();
  void BeginPhase();
  absl::Status RunSignal(const Statement& statement);
  absl::Status Compute(const Instruction& instruction);
  bool Computes() const { return steering_ == nullptr || steering_->statements.contains(current_); }
  absl::Status ChargeScalar(const Place& place, const Expr* written = nullptr);
  absl::Status FlushCache();
  absl::Status CheckExists(const Instruction& instruction) const;
  absl::StatusOr<Surface> TouchPlace(const Place& place, bool writes);
  absl::Status ReadScalar(const Read& read);
  absl::Status WriteScalar(const Write& write);

  CoreState& core_;
  Channel* channel_;
  Link* link_;
  int64_t statements_left_;
  int64_t max_cycles_;
  const Steering* steering_;
  decltype(SimOptions::feed) feed_;
  absl::flat_hash_set<std::pair<const void*, int64_t>> scalar_lines_;  // Since the last flush.
  bool has_dirty_lines_ = false;
  std::vector<ascend::Phase> phases_;  // Those still to come, if the kernel has a hand-over.
  bool ended_phase_ = false;
  std::vector<Frame> frames_;
  const Statement* current_ = nullptr;
};

// As in "vector core 3", or "vector core 3.1" if blocks are clusters.
std::string CoreName(const Kernel& kernel, const CoreId& id);

}  // namespace tilejit::ascend::sim
