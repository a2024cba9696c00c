#include "backends/ascend/fabric/fabric.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <random>
#include <utility>
#include <variant>

#include "backends/ascend/fabric/linked_core.h"
#include "backends/ascend/program/chip.h"
#include "backends/ascend/sim/launch.h"
#include "ir/support/status.h"

namespace tilejit::ascend {
namespace sim {

struct InitializeJob {
  std::vector<int32_t> words;
};

struct MeetJob {};

struct LaunchJob {
  const Kernel* kernel;
  std::vector<Buffer> buffers;
  std::vector<int64_t> symbols;
};

struct Stream {
  bool dead() const { return life == 0; }
  template <typename Job>
  Job* At() {
    return jobs.empty() || dead() ? nullptr : std::get_if<Job>(&jobs.front());
  }
  // Between jobs, or with a core that is not waiting.
  bool CanMove() {
    return !dead() && !jobs.empty() && At<MeetJob>() == nullptr &&
           (cores.empty() || !ready.empty());
  }

  std::deque<std::variant<InitializeJob, MeetJob, LaunchJob>> jobs;
  Clock clock;  // The host's.
  int64_t life = std::numeric_limits<int64_t>::max();
  // Of the launch under way.
  LaunchRequest request{};
  std::deque<LinkedCore> cores;
  std::vector<LinkedCore*> ready;
};

// Who moves next. A rank's pace is 1 to 2^15, and now and then all are drawn anew.
class Timing {
 public:
  Timing(uint64_t seed, int ranks)
      : random_(seed), paces_(ranks), spell_(int64_t{1} << Below(16)), burst_(1 << Below(6)) {
    DrawPaces();
  }

  uint64_t Below(uint64_t limit) { return random_() % limit; }
  int64_t Turns() { return 1 + static_cast<int64_t>(Below(burst_)); }

  int PickRank(absl::Span<const int> ranks) {
    if (Below(spell_) == 0) DrawPaces();
    uint64_t total = 0;
    for (int rank : ranks) total += paces_[rank];
    uint64_t draw = Below(total);
    size_t i = 0;
    for (; draw >= paces_[ranks[i]]; ++i) draw -= paces_[ranks[i]];
    return ranks[i];
  }

 private:
  void DrawPaces() {
    for (uint64_t& pace : paces_) pace = uint64_t{1} << Below(16);
  }

  std::mt19937_64 random_;
  std::vector<uint64_t> paces_;
  int64_t spell_;  // The mean number of moves between draws.
  int burst_;
};

}  // namespace sim

class Fabric::Ranks {
 public:
  Ranks(Chip chip, int ranks, int clusters, int64_t window_bytes)
      : chip_(chip),
        blocks_(clusters * kVectorCoresPerCluster),
        windows_(ranks, blocks_, window_bytes),
        streams_(ranks) {
    for (sim::Stream& stream : streams_) stream.clock = windows_.StartingClock();
  }

  int size() const { return static_cast<int>(streams_.size()); }
  sim::Stream& operator[](int rank) { return streams_[rank]; }
  sim::Windows& windows() { return windows_; }

  absl::Status Run(uint64_t seed) {
    sim::Timing timing(seed, size());
    absl::Status time_out;
    std::vector<int> movers;
    while (true) {
      movers.clear();
      for (int rank = 0; rank < size(); ++rank) {
        if (streams_[rank].CanMove()) movers.push_back(rank);
      }
      if (!movers.empty()) {
        const int rank = timing.PickRank(movers);
        TJ_RETURN_IF_ERROR(AtJob(rank, Move(rank, timing)));
      } else if (!waiting_.empty()) {
        TJ_RETURN_IF_ERROR(TimeOutAll(time_out));
      } else if (!TryToMeet()) {
        time_out.Update(CheckAllAreDone());
        return time_out;
      }
    }
  }

 private:
  absl::Status AtJob(int rank, const absl::Status& fault) {
    if (fault.ok()) return fault;
    const sim::LaunchJob* launch = streams_[rank].At<sim::LaunchJob>();
    return Prefixed(fault, "rank ", rank, ", job ", streams_[rank].clock[rank],
                    launch != nullptr ? ", kernel " + launch->kernel->name : "", ": ");
  }

  sim::Visitor VisitorOf(int rank, int block) const {
    const sim::Clock& clock = streams_[rank].clock;
    return {rank, block, clock[rank], clock};
  }

  void EndJob(int rank) {
    streams_[rank].jobs.pop_front();
    ++streams_[rank].clock[rank];
  }

  absl::Status Move(int rank, sim::Timing& timing) {
    sim::Stream& stream = streams_[rank];
    if (const auto* job = stream.At<sim::InitializeJob>()) {
      sim::Visitor host = VisitorOf(rank, 0);
      TJ_RETURN_IF_ERROR(windows_.Initialize(host, job->words));
      EndJob(rank);
      return absl::OkStatus();
    }
    if (stream.cores.empty()) return StartLaunch(rank, *stream.At<sim::LaunchJob>());
    std::swap(stream.ready[timing.Below(stream.ready.size())], stream.ready.back());
    sim::LinkedCore& core = *stream.ready.back();
    const int64_t given = std::min(timing.Turns(), stream.life);
    int64_t left = given;
    std::vector<sim::Spot> notified;
    TJ_RETURN_IF_ERROR(core.Advance(left, notified));
    if (core.finished() || core.wanted()) stream.ready.pop_back();
    if (core.wanted()) waiting_.emplace(core.wanted()->signal, &core);
    for (const sim::Spot& signal : notified) Wake(signal);
    if (core.finished()) TJ_RETURN_IF_ERROR(TryToEndLaunch(rank));
    stream.life -= given - left;
    return absl::OkStatus();
  }

  void Wake(const sim::Spot& signal) {
    const auto [first, last] = waiting_.equal_range(signal);
    for (auto it = first; it != last; ++it) streams_[signal.rank].ready.push_back(it->second);
    waiting_.erase(first, last);
  }

  absl::Status StartLaunch(int rank, const sim::LaunchJob& job) {
    sim::Stream& stream = streams_[rank];
    const Kernel& kernel = *job.kernel;
    if (kernel.cube) return BadInput("a kernel that reaches windows has a vector body alone");
    stream.request = {.buffers = job.buffers, .symbols = job.symbols};
    TJ_RETURN_IF_ERROR(sim::CheckRequest(kernel, stream.request));
    for (int block = 0; block < blocks_; ++block) {
      stream.ready.push_back(&stream.cores.emplace_back(chip_, kernel, stream.request,
                                                        sim::CoreId{Core::kVector, block, blocks_},
                                                        windows_, VisitorOf(rank, block)));
    }
    return absl::OkStatus();
  }

  absl::Status TryToEndLaunch(int rank) {
    sim::Stream& stream = streams_[rank];
    if (!std::ranges::all_of(stream.cores, &sim::LinkedCore::finished)) return absl::OkStatus();
    std::vector<sim::Footprint> footprints;
    for (const sim::LinkedCore& core : stream.cores) {
      sim::AppendFootprints(core.state(), footprints);
      sim::Join(core.visitor().clock, stream.clock);
    }
    TJ_RETURN_IF_ERROR(sim::CheckCoresKeepApart(stream.cores[0].state().kernel(), footprints));
    stream.cores.clear();
    EndJob(rank);
    return absl::OkStatus();
  }

  // Keeps the first time-out. One on a rank that is not itself held up is the cause of the others.
  absl::Status TimeOutAll(absl::Status& first) {
    absl::Status cause, any;
    for (const auto& [signal, core] : std::exchange(waiting_, {})) {
      if (streams_[signal.rank].dead()) continue;
      const int64_t from = core->wanted()->from;
      const bool held_up =
          from >= 0 && from < size() && !streams_[from].dead() && !streams_[from].cores.empty();
      (held_up ? any : cause).Update(AtJob(signal.rank, core->TimeOut()));
    }
    first.Update(cause);
    first.Update(any);
    for (int rank = 0; rank < size(); ++rank) {
      if (streams_[rank].dead() || streams_[rank].cores.empty()) continue;
      TJ_RETURN_IF_ERROR(AtJob(rank, TryToEndLaunch(rank)));
    }
    return absl::OkStatus();
  }

  bool TryToMeet() {
    sim::Clock clock = windows_.StartingClock();
    for (sim::Stream& stream : streams_) {
      if (stream.At<sim::MeetJob>() == nullptr) return false;
      sim::Join(stream.clock, clock);
    }
    for (int rank = 0; rank < size(); ++rank) {
      streams_[rank].clock = clock;
      EndJob(rank);
    }
    return true;
  }

  absl::Status CheckAllAreDone() {
    const auto dead = std::ranges::find_if(
        streams_, [](const sim::Stream& stream) { return stream.dead() && !stream.jobs.empty(); });
    if (dead == streams_.end()) return absl::OkStatus();
    return Fault("rank ", dead - streams_.begin(), " has died with work left");
  }

  Chip chip_;
  int blocks_;
  sim::Windows windows_;
  std::vector<sim::Stream> streams_;
  std::multimap<sim::Spot, sim::LinkedCore*> waiting_;
};

Fabric::Fabric(Chip chip, int ranks, int clusters, int64_t window_bytes)
    : ranks_(std::make_unique<Ranks>(chip, ranks, clusters, window_bytes)) {}

Fabric::~Fabric() = default;

void Fabric::Initialize(int rank, std::vector<int32_t> words) {
  (*ranks_)[rank].jobs.emplace_back(sim::InitializeJob{std::move(words)});
}

void Fabric::Meet() {
  for (int rank = 0; rank < ranks_->size(); ++rank)
    (*ranks_)[rank].jobs.emplace_back(sim::MeetJob{});
}

void Fabric::Launch(int rank, const Kernel& kernel, std::vector<Buffer> buffers,
                    std::vector<int64_t> symbols) {
  buffers.push_back(ranks_->windows().AsBuffer());
  (*ranks_)[rank].jobs.emplace_back(
      sim::LaunchJob{&kernel, std::move(buffers), std::move(symbols)});
}

void Fabric::Kill(int rank, int64_t after) { (*ranks_)[rank].life = std::max<int64_t>(after, 0); }

absl::Status Fabric::Run(uint64_t seed) { return ranks_->Run(seed); }

absl::Span<const std::byte> Fabric::window(int rank) const { return ranks_->windows()[rank]; }

}  // namespace tilejit::ascend
