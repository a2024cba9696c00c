#include "backends/ascend/sim/pipes.h"

#include <algorithm>

#include "backends/ascend/program/chip.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {

void Pipes::View::Join(const View& other) {
  for (int i = 0; i < kCount<Pipe>; ++i) finished[i] = std::max(finished[i], other.finished[i]);
}

Event Pipes::Issue(Pipe pipe, int line) {
  // The scalar pipe issues every instruction, so what it has waited for is over for all.
  (*this)[pipe].Join((*this)[Pipe::kS]);
  return {pipe, ++issued_[static_cast<int>(pipe)], line};
}

bool Pipes::Ordered(const Event& earlier, const Event& later) const {
  if (earlier.pipe == later.pipe && RunsInOrder(chip_, later.pipe)) {
    return earlier.tick < later.tick;
  }
  return views_[static_cast<int>(later.pipe)].finished[static_cast<int>(earlier.pipe)] >=
         earlier.tick;
}

Pipes::View Pipes::Drained(Pipe pipe) {
  View view = (*this)[pipe];
  view.Join((*this)[Pipe::kS]);
  view.finished[static_cast<int>(pipe)] = issued_[static_cast<int>(pipe)];
  return view;
}

absl::Status Pipes::Set(const Flag& flag, int line) {
  if (flag.event >= kEvents || !CanSignal(core_, flag.from, flag.to)) {
    return Fault("the core has no such flag");
  }
  if (const auto set = std::ranges::find(signals_, flag, &Signal::flag); set != signals_.end()) {
    return Fault("deadlock: the flag is still set from line ", set->line,
                 ", so one signal is lost");
  }
  timeline_.Run(flag.from, line, {1});
  signals_.push_back({flag, Drained(flag.from), line, timeline_.Now(flag.from)});
  return absl::OkStatus();
}

absl::Status Pipes::Wait(const Flag& flag, int line) {
  const auto set = std::ranges::find(signals_, flag, &Signal::flag);
  if (set == signals_.end()) return Fault("deadlock: nothing before this has set the flag");
  (*this)[flag.to].Join(set->view);
  timeline_.Await(flag.to, line, set->mark, 1);
  signals_.erase(set);
  return absl::OkStatus();
}

absl::Status Pipes::RunBarrier(std::optional<Pipe> pipe, int line) {
  if (pipe) {
    if (!HasPipe(core_, *pipe) || RunsInOrder(chip_, *pipe)) {
      return Fault("the core has no barrier on this pipe");
    }
    (*this)[*pipe] = Drained(*pipe);
    timeline_.Await(*pipe, line, timeline_.Now(*pipe), 1);
  } else {
    views_.fill({issued_});
    for (int i = 0; i < kCount<Pipe>; ++i) {
      const auto other = static_cast<Pipe>(i);
      if (other == Pipe::kS || !HasPipe(core_, other)) continue;
      timeline_.Await(Pipe::kS, line, timeline_.Now(other));
    }
  }
  return absl::OkStatus();
}

absl::Status Pipes::CheckNoFlagIsSet() const {
  if (signals_.empty()) return absl::OkStatus();
  return Fault("the flag from line ", signals_[0].line,
               " is still set, and would release a wait of the next kernel");
}

absl::Status Pipes::CheckLibraryFlagsAreFree() const {
  for (const auto& [flag, view, line, mark] : signals_) {
    if (flag.event < FirstFreeEvent(flag.from, flag.to)) {
      return Fault("deadlock: the library may take the flag that was set at line ", line);
    }
  }
  return absl::OkStatus();
}

}  // namespace tilejit::ascend::sim
