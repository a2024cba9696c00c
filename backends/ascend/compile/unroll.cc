#include "backends/ascend/compile/unroll.h"

#include <set>
#include <utility>

#include "backends/ascend/compile/emitter.h"
#include "backends/ascend/compile/live_ranges.h"
#include "backends/ascend/compile/rename.h"
#include "backends/ascend/compile/walk.h"
#include "ir/support/overloaded.h"

namespace tilejit::ascend::compile {
namespace {

constexpr int kMaxUnrolledStatements = 160;

class Unroller {
 public:
  Unroller(Chip chip, Body& body) : body_(body) {
    for (const LiveRange& life : LiveRangesOf(chip, body)) {
      if (life.transferred) transferred_.insert(life.owner);
    }
  }

  // Returns whether the block is worth having twice.
  bool VisitTrip(Block& trip) {
    int statements = 0;
    ForEachStatement(trip, [&](const Statement&) { ++statements; });
    return Visit(trip) && statements <= kMaxUnrolledStatements;
  }

 private:
  // Returns whether the block declares a transferred tile outside its loops.
  bool Visit(Block& block) {
    bool transfers = false;
    for (Statement& statement : block) {
      Match(
          statement.what, [&](DeclareTile& s) { transfers |= transferred_.contains(s.tile); },
          [&](If& s) {
            transfers |= Visit(s.then);
            transfers |= Visit(s.otherwise);
          },
          [&](For& s) {
            if (VisitTrip(s.body) && Less(s.begin + s.step, s.end) != 0) Unroll(body_, s);
          },
          [](auto&) {});
    }
    return transfers;
  }

  Body& body_;
  std::set<TileId> transferred_;
};

}  // namespace

bool UnrollTransfers(Chip chip, Body& body, Block& task) {
  return Unroller(chip, body).VisitTrip(task);
}

void Unroll(Body& body, For& loop) {
  const VariableId next = body.AddVariable("next");
  Block second = CopyBlock(body, loop.body, body, {{{ValueOf(loop.index), ValueOf(next)}}});

  second.insert(second.begin(), {Let{next, ValueOf(loop.index) + loop.step}});
  if ((loop.end - loop.begin) % (loop.step * 2) == 0) {
    loop.body.insert(loop.body.end(), second.begin(), second.end());
    loop.end = loop.end - loop.step;
  } else {
    // The step is added only once that is known not to overflow: the end may be any number.
    loop.body.push_back({If{Less(ValueOf(loop.index), loop.end - loop.step), std::move(second)}});
  }
  loop.step = loop.step * 2;
}

}  // namespace tilejit::ascend::compile
