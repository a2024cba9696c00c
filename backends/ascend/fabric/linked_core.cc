#include "backends/ascend/fabric/linked_core.h"

#include <utility>

#include "backends/ascend/program/chip.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {

LinkedCore::LinkedCore(Chip chip, const Kernel& kernel, const LaunchRequest& request, CoreId id,
                       Windows& windows, Visitor visitor)
    : timeline_(id, /*max_steps=*/0, /*max_uses=*/0),
      state_(chip, kernel, request, timeline_),
      interpreter_(state_, /*channel=*/nullptr, SimOptions{}, this),
      windows_(windows),
      visitor_(std::move(visitor)) {
  visitor_.pipes = &state_.pipes();
}

absl::Status LinkedCore::Advance(int64_t& turns, std::vector<Spot>& notified) {
  turns_ = turns;
  wanted_.reset();
  const absl::Status status = interpreter_.Advance().status();
  turns = turns_;
  notified = std::exchange(notified_, {});
  return status;
}

absl::Status LinkedCore::TimeOut() {
  timed_out_ = true;
  return interpreter_.Advance().status();
}

absl::Status LinkedCore::CheckIsWindow(const GlobalView& view) const {
  const Parameter& buffer = state_.kernel().buffers[view.buffer];
  return buffer.window ? absl::OkStatus() : Fault(buffer.name, " is no window");
}

absl::StatusOr<Spot> LinkedCore::Locate(const GlobalView& signal) {
  TJ_RETURN_IF_ERROR(CheckIsWindow(signal));
  if (signal.type != Type::kI32) return Fault("a signal is an i32");
  const int64_t rank = state_.Evaluate(*signal.slice), word = state_.Evaluate(signal.offset);
  const Buffer table = windows_.AsBuffer();
  if (rank < 0 || rank >= table.slices || word < 0 ||
      word > (table.bytes - kCacheLineBytes) / ByteSize(Type::kI32)) {
    return Fault("out of bounds: the signal at word ", word, " of rank ", rank, "'s window");
  }
  return Spot{static_cast<int>(rank), word * ByteSize(Type::kI32)};
}

bool LinkedCore::Holds(const Statement& statement) {
  if (timed_out_) return false;
  if (turns_ == 0) return true;
  if (const auto* await = std::get_if<Await>(&statement.what)) {
    const absl::StatusOr<Spot> signal = Locate(await->signal);
    if (signal.ok() && signal->rank == visitor_.rank &&
        windows_.Pending(*signal, state_.Evaluate(await->epoch))) {
      wanted_ = {*signal, state_.Evaluate(await->from)};
      return true;
    }
  }
  --turns_;
  return false;
}

absl::Status LinkedCore::Transferred(const Instruction& instruction) {
  const Form form = Info(instruction.op).form;
  if (form != Form::kLoad && form != Form::kStore) return absl::OkStatus();
  const bool writes = form == Form::kStore;
  const auto& view = std::get<GlobalView>(instruction.operands[writes ? 0 : 1]);
  if (instruction.op != Op::kPut && instruction.op != Op::kGet) {
    return CheckIsWindow(view).ok() ? Fault("only put and get reach a window") : absl::OkStatus();
  }
  TJ_RETURN_IF_ERROR(CheckIsWindow(view));
  // The transfer has passed the checks of its bounds.
  const int rank = static_cast<int>(state_.Evaluate(*view.slice));
  const Shape shape = state_[instruction.tile(writes ? 1 : 0)].valid;
  TJ_ASSIGN_OR_RETURN(const Surface surface, state_.TouchGlobal(view, shape, writes));
  absl::Status status;
  surface.grid.ForEachRange(shape, [&](int64_t begin, int64_t end) {
    status = windows_.Transfer(visitor_, state_.event(), writes, {rank, begin}, end - begin);
    return status.ok();
  });
  return status;
}

absl::Status LinkedCore::Run(const Notify& notify) {
  TJ_ASSIGN_OR_RETURN(const Spot signal, Locate(notify.signal));
  notified_.push_back(signal);
  return windows_.Notify(visitor_, state_.event(), signal, state_.Evaluate(notify.epoch));
}

absl::Status LinkedCore::Run(const Await& await) {
  TJ_ASSIGN_OR_RETURN(const Spot signal, Locate(await.signal));
  if (signal.rank != visitor_.rank) return Fault("a core can wait only on its own rank's window");
  const int64_t epoch = state_.Evaluate(await.epoch), from = state_.Evaluate(await.from);
  if (!timed_out_) return windows_.Await(visitor_, signal, epoch, from);
  TJ_RETURN_IF_ERROR(Run(Notify{await.report, await.from + 1}));
  return Fault("time-out: rank ", from, " has not signalled epoch ", epoch);
}

}  // namespace tilejit::ascend::sim
