#pragma once

#include <map>
#include <vector>

#include "backends/ascend/check/steps.h"
#include "ir/support/status.h"

namespace tilejit::ascend::check {

// Carries a state along every path: both arms of a branch, and any number of a loop's trips.
// `Analysis` has
//   absl::Status Apply(const Step&, State&), for a step without a body;
//   void EndTrip(const Step& loop, State&) and void EndLoop(State&);
//   static void Join(const State& from, State& into), which must reach a fixed point.
template <typename Analysis>
class PathWalker {
 public:
  using State = typename Analysis::State;

  PathWalker(const Subject& subject, Analysis& analysis) : subject_(subject), analysis_(analysis) {}

  absl::Status Walk(const std::vector<Step>& steps, State& state) {
    for (const Step& step : steps) {
      if (step.As<For>()) {
        TJ_RETURN_IF_ERROR(WalkLoop(step, state));
      } else if (step.As<If>()) {
        State other = state;
        TJ_RETURN_IF_ERROR(Walk(step.body, state));
        TJ_RETURN_IF_ERROR(Walk(step.otherwise, other));
        Analysis::Join(other, state);
      } else {
        TJ_RETURN_IF_ERROR(subject_.At(*step.statement, analysis_.Apply(step, state)));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status WalkLoop(const Step& loop, State& state) {
    // A loop's state outlives its outer loop's trip, or nests would take exponential time.
    State& head = heads_.try_emplace(&loop, state).first->second;
    Analysis::Join(state, head);
    while (true) {
      const State before = head;
      State end = head;
      TJ_RETURN_IF_ERROR(Walk(loop.body, end));
      analysis_.EndTrip(loop, end);
      Analysis::Join(end, head);
      if (head != before) continue;
      state = loop.may_skip ? head : end;
      analysis_.EndLoop(state);
      return absl::OkStatus();
    }
  }

  const Subject& subject_;
  Analysis& analysis_;
  std::map<const Step*, State> heads_;
};

}  // namespace tilejit::ascend::check
