#include "backends/ascend/sim/replay.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <queue>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace tilejit::ascend::sim {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

// Queues by their numbers, the least key first.
using Agenda = std::priority_queue<std::pair<double, int>, std::vector<std::pair<double, int>>,
                                   std::greater<>>;

// A bandwidth that its users share equally. Each has been served the same bytes since any moment,
// so one running total tells when each will finish.
class SharedLink {
 public:
  explicit SharedLink(double bytes_per_cycle) : rate_(bytes_per_cycle) {}

  double NextEnd() const {
    if (users_.empty()) return kNever;
    return time_ + std::max(users_.top().first - served_, 0.0) * users_.size() / rate_;
  }
  void Join(double time, int user, int64_t bytes) {
    MoveTo(time);
    users_.emplace(served_ + bytes, user);
  }
  // At NextEnd. Returns who has finished.
  int Leave() {
    MoveTo(NextEnd());
    const int user = users_.top().second;
    users_.pop();
    return user;
  }

 private:
  void MoveTo(double time) {
    if (!users_.empty()) served_ += (time - time_) * rate_ / users_.size();
    time_ = time;
  }

  double rate_;
  double time_ = 0;
  double served_ = 0;
  Agenda users_;
};

class Replayer {
 public:
  Replayer(Chip chip, absl::Span<const Timeline* const> timelines, L2Cache& cache)
      : timelines_(timelines),
        cache_(cache),
        l2_(RatesOf(chip).l2),
        hbm_(RatesOf(chip).hbm),
        queues_(timelines.size() * kCount<Pipe>) {
    result_.times.resize(timelines.size());
    for (int core = 0; core < timelines.size(); ++core) {
      cores_[timelines[core]] = core;
      result_.hbm_bytes.emplace_back(timelines[core]->traffic().size());
      for (int pipe = 0; pipe < kCount<Pipe>; ++pipe) {
        Queue& queue = queues_[core * kCount<Pipe> + pipe];
        queue.steps = timelines[core]->steps(static_cast<Pipe>(pipe));
        queue.times = &result_.times[core][pipe];
        queue.times->reserve(queue.steps.size());
        ready_.push_back(core * kCount<Pipe> + pipe);
      }
    }
  }

  Replayed Run() && {
    while (true) {
      while (!ready_.empty()) {
        const int next = ready_.back();
        ready_.pop_back();
        Advance(next);
      }
      SharedLink& link = l2_.NextEnd() <= hbm_.NextEnd() ? l2_ : hbm_;
      const double end = link.NextEnd();
      if (!starts_.empty() && starts_.top().first < end) {
        StartTransfer();
      } else if (end != kNever) {
        LeaveLink(link.Leave(), end);
      } else {
        return std::move(result_);
      }
    }
  }

 private:
  // One pipe of one core.
  struct Queue {
    absl::Span<const Timeline::Step> steps;
    std::vector<StepTimes>* times;  // Of the steps that are settled.
    std::vector<int> waiters;       // Queues that go on once more are.
    int64_t transfer_start = 0;
    int links = 0;  // How many links have yet to serve the transfer.
  };

  // Raises `time` to `delay` after a queue's first `steps` steps, or else waits for that queue.
  bool After(int self, int other, int32_t steps, int64_t delay, int64_t& time) {
    Queue& queue = queues_[other];
    if (queue.times->size() < steps) {
      queue.waiters.push_back(self);
      return false;
    }
    time = std::max(time, (steps == 0 ? 0 : (*queue.times)[steps - 1].done) + delay);
    return true;
  }

  bool FindStart(int self, const Timeline::Step& step, int64_t& start) {
    int core = self / kCount<Pipe>;
    const auto queue_of = [&](Pipe pipe) { return core * kCount<Pipe> + static_cast<int>(pipe); };
    if (!After(self, queue_of(Pipe::kS), step.issue_steps, step.issue_cycles, start)) return false;
    const Timeline::Mark& mark = step.awaited;
    if (mark.steps == 0) return true;
    if (mark.timeline != timelines_[core]) {
      const auto other = cores_.find(mark.timeline);
      if (other == cores_.end()) return true;
      core = other->second;
    }
    return After(self, queue_of(mark.pipe), mark.steps, 0, start);
  }

  // Settles steps up to one that waits for another queue, or for global memory.
  void Advance(int self) {
    Queue& queue = queues_[self];
    while (queue.times->size() < queue.steps.size()) {
      const Timeline::Step& step = queue.steps[queue.times->size()];
      int64_t start = queue.times->empty() ? 0 : queue.times->back().end;
      if (!FindStart(self, step, start)) return;
      if (step.traffic >= 0) {
        queue.transfer_start = start;
        starts_.emplace(start, self);
        return;
      }
      Settle(queue, start, start + step.busy);
    }
  }

  void Settle(Queue& queue, int64_t start, int64_t end) {
    int64_t done = end + queue.steps[queue.times->size()].latency;
    if (!queue.times->empty()) done = std::max(done, queue.times->back().done);
    queue.times->push_back({start, end, done});
    result_.cycles = std::max(result_.cycles, done);
    for (int waiter : queue.waiters) ready_.push_back(waiter);
    queue.waiters.clear();
  }

  void StartTransfer() {
    const auto [time, self] = starts_.top();
    starts_.pop();
    Queue& queue = queues_[self];
    const int core = self / kCount<Pipe>, index = queue.steps[queue.times->size()].traffic;
    const Traffic& traffic = timelines_[core]->traffic()[index];
    const int64_t missed = result_.hbm_bytes[core][index] = cache_.Serve(traffic);
    l2_.Join(time, self, traffic.lines * traffic.length);
    if (missed > 0) hbm_.Join(time, self, missed);
    queue.links = missed > 0 ? 2 : 1;
  }

  void LeaveLink(int self, double time) {
    Queue& queue = queues_[self];
    if (--queue.links > 0) return;
    const int64_t alone = queue.transfer_start + queue.steps[queue.times->size()].busy;
    Settle(queue, queue.transfer_start, std::max<int64_t>(alone, std::ceil(time)));
    ready_.push_back(self);
  }

  absl::Span<const Timeline* const> timelines_;
  L2Cache& cache_;
  SharedLink l2_;
  SharedLink hbm_;
  std::vector<Queue> queues_;
  absl::flat_hash_map<const Timeline*, int> cores_;
  std::vector<int> ready_;
  Agenda starts_;  // Of transfers.
  Replayed result_;
};

}  // namespace

Replayed Replay(Chip chip, absl::Span<const Timeline* const> timelines, L2Cache& cache) {
  return Replayer(chip, timelines, cache).Run();
}

}  // namespace tilejit::ascend::sim
