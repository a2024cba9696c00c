#include "backends/ascend/program/phases.h"

#include "ir/support/overloaded.h"

namespace tilejit::ascend {
namespace {

void AddToPhase(const Statement& statement, Phase& phase) {
  const auto add_all = [&](const Block& block) {
    for (const Statement& nested : block) AddToPhase(nested, phase);
  };
  const auto add_written = [&](const auto& target) {
    if (const auto* view = std::get_if<GlobalView>(&target)) phase.writes[view->buffer] = true;
  };
  Match(
      statement.what, [&](const For& s) { add_all(s.body); },
      [&](const If& s) {
        add_all(s.then);
        add_all(s.otherwise);
      },
      [&](const Write& s) { add_written(s.place); },
      [&](const Instruction& s) {
        phase.hands_over |= Info(s.op).form == Form::kHandover;
        if (!s.operands.empty()) add_written(s.operands[0]);
      },
      [](const auto&) {});
}

}  // namespace

std::vector<Phase> PhasesOf(const Kernel& kernel) {
  const Phase empty{std::vector<bool>(kernel.buffers.size())};
  std::vector<Phase> phases = {empty};
  for (const Core core : {Core::kCube, Core::kVector}) {
    if (!kernel.body(core)) continue;
    size_t phase = 0;
    for (const Statement& statement : kernel.body(core)->statements) {
      if (std::holds_alternative<SyncAll>(statement.what) && ++phase == phases.size()) {
        phases.push_back(empty);
      }
      AddToPhase(statement, phases[phase]);
    }
  }
  return phases;
}

}  // namespace tilejit::ascend
