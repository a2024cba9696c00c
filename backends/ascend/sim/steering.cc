#include "backends/ascend/sim/steering.h"

#include <algorithm>
#include <utility>

#include "ir/support/overloaded.h"

namespace tilejit::ascend::sim {
namespace {

// A place that holds values: the owner of a body's tile, or with no body a buffer or the ring.
using Holder = std::pair<const Body*, int>;

// It is empty whenever the cores meet, so nothing flows through it from one phase to another.
Holder RingIn(int phase) { return {nullptr, -1 - phase}; }

struct Flow {
  const Statement* statement;
  std::vector<Holder> to;
  std::vector<Holder> from;
};

struct Flows {
  void Collect(const Body& body, const Block& block);

  std::vector<Flow> flows;
  absl::flat_hash_set<Holder> needed;
  int phase = 0;
};

Holder HolderOf(const Body& body, TileId tile) {
  return {&body, static_cast<int>(body.OwnerOf(tile))};
}

Holder HolderOf(const Body& body, const Place& place) {
  return Match(
      place, [](const GlobalView& view) { return Holder{nullptr, view.buffer}; },
      [&](const TileElement& element) { return HolderOf(body, element.tile); });
}

Flow FlowOf(const Body& body, const Statement& statement, const Instruction& instruction,
            int phase) {
  Flow flow{&statement};
  const OpInfo& info = Info(instruction.op);
  for (size_t i = 0; i < info.roles.size(); ++i) {
    if (const auto* view = std::get_if<GlobalView>(&instruction.operands[i])) {
      (i == 0 ? flow.to : flow.from).emplace_back(nullptr, view->buffer);
    } else if (info.roles[i] == Role::kResult || info.roles[i] == Role::kSource) {
      (info.roles[i] == Role::kResult ? flow.to : flow.from)
          .push_back(HolderOf(body, instruction.tile(i)));
    }
  }
  // Both ends of a hand-over move data, or neither does.
  if (info.form == Form::kHandover) {
    flow.to.push_back(RingIn(phase));
    flow.from.push_back(RingIn(phase));
  }
  return flow;
}

void Flows::Collect(const Body& body, const Block& block) {
  for (const Statement& statement : block) {
    Match(
        statement.what, [&](const For& s) { Collect(body, s.body); },
        [&](const If& s) {
          Collect(body, s.then);
          Collect(body, s.otherwise);
        },
        [&](const Read& s) { needed.insert(HolderOf(body, s.place)); },
        [&](const Write& s) { flows.push_back({&statement, {HolderOf(body, s.place)}}); },
        [&](const Instruction& s) { flows.push_back(FlowOf(body, statement, s, phase)); },
        [&](const SyncAll&) { ++phase; }, [](const auto&) {});
  }
}

}  // namespace

Steering FindSteering(const Kernel& kernel, std::vector<bool> wanted) {
  Flows all;
  for (const std::optional<Body>* body : {&kernel.cube, &kernel.vector}) {
    all.phase = 0;
    if (*body) all.Collect(**body, (*body)->statements);
  }
  for (int i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) all.needed.insert({nullptr, i});
  }
  Steering steering{.buffers = std::move(wanted)};
  const auto is_needed = [&](const Holder& holder) { return all.needed.contains(holder); };
  for (bool grew = true; grew;) {
    grew = false;
    for (auto flow = all.flows.rbegin(); flow != all.flows.rend(); ++flow) {
      if (std::ranges::none_of(flow->to, is_needed)) continue;
      grew |= steering.statements.insert(flow->statement).second;
      all.needed.insert(flow->from.begin(), flow->from.end());
    }
  }
  for (int i = 0; i < steering.buffers.size(); ++i) steering.buffers[i] = is_needed({nullptr, i});
  return steering;
}

}  // namespace tilejit::ascend::sim
