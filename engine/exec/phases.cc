#include "engine/exec/phases.h"

#include <atomic>
#include <utility>
#include <vector>

#include "engine/call/bind.h"
#include "engine/exec/execute.h"
#include "engine/guarded.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

struct alignas(64) Phase {
  LaunchGroup group;  // If it has one task, that runs the launches in order.
  std::atomic<int64_t> taken = 0;
  std::atomic<int64_t> finished = 0;
};

// One thread's share of a phase: it takes the next task until none is left.
class Share final : public TaskPool {
 public:
  Share(Phase& phase, int thread, int threads)
      : phase_(phase), thread_(thread), threads_(threads) {}

  int workers() const override { return threads_; }
  void Run(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) override {
    for (int64_t task; (task = phase_.taken.fetch_add(1, std::memory_order_relaxed)) < tasks;) {
      body(task, thread_);
      ++done_;
    }
  }
  int64_t done() const { return done_; }

 private:
  Phase& phase_;
  const int thread_;
  const int threads_;
  int64_t done_ = 0;
};

class Phases final : public PhasedCall {
 public:
  explicit Phases(FunctionState& function) : function_(function) {}

  absl::StatusOr<int> Begin(absl::Span<const Tensor> inputs, absl::Span<const Tensor> outputs,
                            const CallContext& context) override {
    if (begun_) return BadInput("the last call has not been ended; end it, then begin the next");
    SerialPool serial;
    CallContext lent = context;
    if (lent.pool == nullptr) lent.pool = &serial;
    threads_ = lent.pool->workers();
    const absl::Status status = Guarded([&] {
      TJ_RETURN_IF_ERROR(BindCall(function_, inputs, outputs, lent, call_));
      return ListPhases();
    });
    begun_ = status.ok();
    if (begun_) return count_;
    call_.TellPeers(status);
    call_.Release();
    ++function_.meters->failures;
    return status;
  }

  void Run(int index, int thread) override {
    if (!begun_ || index >= count_ || failed_.test()) return;
    const absl::Status status = Guarded([&] {
      if (index < 0 || thread < 0 || thread >= threads_) {
        return BadInput("there is no phase ", index, " for thread ", thread, "; the call has ",
                        count_, " phases and ", threads_, " threads, each counted from 0");
      }
      if (index > ended_) {
        return BadInput("phase ", index, " began before phase ", ended_.load(),
                        " had ended; wait for every thread between phases");
      }
      return TakeShare(index, thread);
    });
    if (!status.ok() && !failed_.test_and_set()) failure_ = status;
  }

  absl::Status End() override {
    if (!begun_) return BadInput("no call has begun; begin one, run its phases, then end it");
    absl::Status status = std::exchange(failure_, absl::OkStatus());
    if (status.ok() && ended_ < count_) {
      status = BadInput("phase ", ended_.load(), " of ", count_, " has not run; run each in turn");
    }
    if (!status.ok()) ++function_.meters->failures;
    Finish(function_, call_, status, start_, end_);
    call_.TellPeers(status);
    call_.Release();
    begun_ = false;
    return status;
  }

 private:
  // CPU code has a phase for each group that threads can share, and one for all that lies between
  // two of those. Anything else is one task.
  absl::Status ListPhases() {
    by_launch_ = call_.execution && function_.runtime->options.target == Target::kCpu;
    const int launches = by_launch_ ? call_.execution->launches().size() : 0;
    if (std::ssize(phases_) <= launches) phases_ = std::vector<Phase>(launches + 1);
    count_ = ended_ = 0;
    start_ = end_ = Now();
    failed_.clear();
    if (!by_launch_ || call_.execution->saves_inputs()) AddGroup({.tasks = 1});
    for (int launch = 0; launch < launches;) {
      TJ_ASSIGN_OR_RETURN(const LaunchGroup group,
                          LaunchGroupAt(*call_.execution, launch, threads_));
      if (group.tasks > 0) AddGroup(group);
      launch = group.end;
    }
    return absl::OkStatus();
  }

  void AddGroup(const LaunchGroup& group) {
    if (group.tasks == 1 && count_ > 0 && phases_[count_ - 1].group.tasks == 1) {
      phases_[count_ - 1].group.end = group.end;
      return;
    }
    Phase& phase = phases_[count_++];
    phase.group = group;
    phase.taken = phase.finished = 0;
  }

  absl::Status RunAlone(int index) {
    SerialPool serial;
    if (!by_launch_) return Execute(function_, call_, serial);
    if (index == 0 && call_.execution->saves_inputs()) {
      call_.execution->SaveInputs(call_.operands->layouts());
    }
    const LaunchGroup& group = phases_[index].group;
    return RunLaunches(function_, call_, group.begin, group.end, serial);
  }

  absl::Status TakeShare(int index, int thread) {
    Phase& phase = phases_[index];
    const LaunchGroup& group = phase.group;
    const bool is_shared = group.tasks > 1;
    Share share(phase, thread, threads_);
    const int64_t start = Now();
    absl::Status status;
    if (int64_t cycles = 0; is_shared) {
      status = call_.execution->Launch(group, share, cycles);
    } else {
      share.Run(1, [&](int64_t, int) { status = RunAlone(index); });
    }
    if (!status.ok() || share.done() == 0) return status;
    if (is_shared && function_.runtime->trace.on()) TraceGroup(function_, call_, group, start);
    // Whoever finishes the last task ends the phase.
    if ((phase.finished += share.done()) < group.tasks) return absl::OkStatus();
    if (index == 0) start_ = start;
    end_ = Now();
    if (is_shared) {
      function_.meters->launches += group.end - group.begin;
      TJ_RETURN_IF_ERROR(call_.execution->CheckIds(group.begin));
    }
    ++ended_;
    return absl::OkStatus();
  }

  FunctionState& function_;
  BoundCall call_;
  bool begun_ = false;
  int threads_ = 1;
  bool by_launch_ = false;
  std::vector<Phase> phases_;  // Kept between calls, so that a warm one allocates nothing.
  int count_ = 0;
  std::atomic<int> ended_ = 0;
  int64_t start_ = 0;
  int64_t end_ = 0;
  std::atomic_flag failed_;
  absl::Status failure_;
};

}  // namespace

std::unique_ptr<PhasedCall> MakePhases(FunctionState& function) {
  return std::make_unique<Phases>(function);
}

}  // namespace tilejit::engine
