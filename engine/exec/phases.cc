#include "engine/exec/phases.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "engine/call/bind.h"
#include "engine/exec/execute.h"
#include "engine/guarded.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

constexpr int kSaveInputs = -1;  // In place of a launch.

struct alignas(64) Phase {
  int launch = 0;
  int64_t tasks = 0;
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
    if (by_launch_) function_.meters->launches += std::max(ended_ - int{saves_inputs_}, 0);
    if (!status.ok()) ++function_.meters->failures;
    Finish(function_, call_, status, start_, end_);
    call_.TellPeers(status);
    call_.Release();
    begun_ = false;
    return status;
  }

 private:
  bool IsLaunch(int launch) const { return by_launch_ && launch != kSaveInputs; }

  // CPU code has a phase for each launch that has tasks. Anything else is one task.
  absl::Status ListPhases() {
    by_launch_ = call_.execution && function_.runtime->options.target == Target::kCpu;
    saves_inputs_ = by_launch_ && call_.execution->saves_inputs();
    const int launches = by_launch_ ? call_.execution->launches().size() : 1;
    if (std::ssize(phases_) <= launches) phases_ = std::vector<Phase>(launches + 1);
    count_ = ended_ = 0;
    start_ = end_ = Now();
    failed_.clear();
    for (int launch = saves_inputs_ ? kSaveInputs : 0; launch < launches; ++launch) {
      Phase& phase = phases_[count_];
      TJ_ASSIGN_OR_RETURN(phase.tasks, IsLaunch(launch) ? call_.execution->TaskCount(launch) : 1);
      phase.launch = launch;
      phase.taken = phase.finished = 0;
      count_ += phase.tasks > 0;
    }
    return absl::OkStatus();
  }

  absl::Status TakeShare(int index, int thread) {
    Phase& phase = phases_[index];
    Share share(phase, thread, threads_);
    const int64_t start = Now();
    absl::Status status;
    SerialPool serial;
    int64_t cycles = 0;
    if (!by_launch_) {
      share.Run(1, [&](int64_t, int) { status = Execute(function_, call_, serial); });
    } else if (phase.launch == kSaveInputs) {
      share.Run(1, [&](int64_t, int) { call_.execution->SaveInputs(call_.operands->layouts()); });
    } else if (call_.execution->launches()[phase.launch].exchange) {
      share.Run(1, [&](int64_t, int) {
        status = call_.execution->Exchange(phase.launch, *call_.collective, serial, cycles);
      });
    } else {
      status = call_.execution->Launch(phase.launch, phase.tasks, share, cycles);
    }
    if (!status.ok() || share.done() == 0) return status;
    const int64_t end = Now();
    if (IsLaunch(phase.launch)) {
      const std::string& kernel = call_.execution->launches()[phase.launch].name;
      function_.runtime->trace.Add("kernel", kernel, start, end);
    }
    // Whoever finishes the last task ends the phase.
    if ((phase.finished += share.done()) < phase.tasks) return absl::OkStatus();
    if (index == 0) start_ = start;
    end_ = end;
    if (IsLaunch(phase.launch)) TJ_RETURN_IF_ERROR(call_.execution->CheckIds(phase.launch));
    ++ended_;
    return absl::OkStatus();
  }

  FunctionState& function_;
  BoundCall call_;
  bool begun_ = false;
  int threads_ = 1;
  bool by_launch_ = false;
  bool saves_inputs_ = false;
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
