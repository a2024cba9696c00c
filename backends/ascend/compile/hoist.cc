#include "backends/ascend/compile/hoist.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "backends/ascend/compile/emitter.h"
#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/chip.h"
#include "ir/support/overloaded.h"

namespace tilejit::ascend::compile {
namespace {

// A hoisted tile holds its bytes throughout the loop, which leaves less room for the others.
constexpr int64_t kMaxHoistedTileBytes = 8 << 10;
constexpr int64_t kHoistedShareOfUb = 3;

// Starts from the guess that all of a trip is invariant, and strikes out what is not.
class InvariantFinder {
 public:
  InvariantFinder(Chip chip, const Body& body, Block& trip, absl::Span<const VariableId> varying)
      : body_(body), trip_(trip), variables_(varying.begin(), varying.end()), stays_(trip.size()) {
    for (int i = 0; i < std::ssize(trip); ++i) {
      ForEachPart(i, [&](const Statement& part) {
        if (const auto* tile = std::get_if<DeclareTile>(&part.what)) declared_.insert(tile->tile);
        ForEachTile(part, [&](TileId id, bool writes) {
          if (writes) last_write_[body.OwnerOf(id)] = i;
        });
      });
    }
    for (const auto& [owner, position] : last_write_) {
      if (!declared_.contains(owner)) tiles_.insert(owner);
    }
    Settle();
    KeepWithin(SizeOf(chip, Space::kUb).usable / kHoistedShareOfUb);
  }

  Block Take() && {
    Block invariant;
    int position = 0;
    for (Statement& statement : std::exchange(trip_, {})) {
      (stays_[position++] ? trip_ : invariant).push_back(std::move(statement));
    }
    return invariant;
  }

 private:
  // Visits a statement of the trip, and those nested in it.
  void ForEachPart(int position, absl::FunctionRef<void(const Statement&)> visit) const {
    ForEachStatement(absl::MakeConstSpan(&trip_[position], 1), visit);
  }

  bool Varies(TileId id) const { return tiles_.contains(id) || tiles_.contains(body_.OwnerOf(id)); }

  bool Varies(const Expr& expr) const {
    if (expr.kind == Expr::kVariable) {
      const auto id = static_cast<VariableId>(expr.value);
      return body_[id].is_mutable || variables_.contains(id);
    }
    return std::ranges::any_of(expr.operands, [&](const Expr& part) { return Varies(part); });
  }

  bool MayMove(const Instruction& instruction) const {
    const Op op = instruction.op;
    // The checker looks for the clamps of a gather's indices in the gather's own block.
    if (Info(op).form == Form::kStore || op == Op::kMaxScalar || op == Op::kMinScalar) return false;
    const Tile& result = body_[body_.OwnerOf(instruction.tile(0))];
    return result.bytes() <= kMaxHoistedTileBytes || (result.rows == 1 && op != Op::kFill);
  }

  bool MustStay(const Statement& part) const {
    bool stays = !Match(
        part.what, [&](const DeclareTile& s) { return !Varies(s.tile); },
        [&](const Let& s) { return !body_[s.variable].is_mutable; },
        [&](const Instruction& s) { return MayMove(s); },
        [](const Write& s) { return std::holds_alternative<TileElement>(s.place); },
        [](const For&) { return true; }, [](const auto&) { return false; });
    ForEachExpr(body_, part, [&](const Expr& expr) { stays |= Varies(expr); });
    ForEachTile(part, [&](TileId id, bool) { stays |= Varies(id); });
    return stays;
  }

  // What a statement that stays defines or writes varies. So does a tile that it reads before the
  // tile's last write.
  void Keep(int position) {
    stays_[position] = true;
    ForEachPart(position, [&](const Statement& part) {
      Match(
          part.what, [&](const DeclareTile& s) { tiles_.insert(s.tile); },
          [&](const auto& s) {
            if constexpr (requires { s.variable; }) variables_.insert(s.variable);
          });
      ForEachTile(part, [&](TileId id, bool) {
        const auto write = last_write_.find(body_.OwnerOf(id));
        if (write != last_write_.end() && write->second >= position) tiles_.insert(write->first);
      });
    });
  }

  void Settle() {
    for (bool changed = true; std::exchange(changed, false);) {
      for (int i = 0; i < std::ssize(trip_); ++i) {
        if (stays_[i]) continue;
        bool stays = false;
        ForEachPart(i, [&](const Statement& part) { stays |= MustStay(part); });
        if (stays) Keep(i);
        changed |= stays;
      }
    }
  }

  void KeepWithin(int64_t room) {
    for (int i = 0; i < std::ssize(trip_); ++i) {
      const auto* declaration = std::get_if<DeclareTile>(&trip_[i].what);
      if (stays_[i] || declaration == nullptr || body_[declaration->tile].owner) continue;
      if ((room -= body_[declaration->tile].bytes()) < 0) Keep(i);
    }
    Settle();
  }

  const Body& body_;
  Block& trip_;
  std::set<VariableId> variables_;  // Those that vary, and likewise the tiles.
  std::set<TileId> tiles_;
  std::set<TileId> declared_;
  std::map<TileId, int> last_write_;  // By owner.
  std::vector<bool> stays_;
};

void HoistFromLoops(Chip chip, const Body& body, Block& block) {
  for (Statement& statement : block) {
    if (auto* branch = std::get_if<If>(&statement.what)) {
      HoistFromLoops(chip, body, branch->then);
      HoistFromLoops(chip, body, branch->otherwise);
    }
    auto* loop = std::get_if<For>(&statement.what);
    if (loop == nullptr) continue;
    HoistFromLoops(chip, body, loop->body);
    Block once = InvariantFinder(chip, body, loop->body, {loop->index}).Take();
    if (once.empty()) continue;
    Expr makes_a_trip = Less(loop->begin, loop->end);
    once.push_back(std::move(statement));
    statement = {If{std::move(makes_a_trip), std::move(once)}};
  }
}

}  // namespace

void HoistFromLoops(Chip chip, Body& body) { HoistFromLoops(chip, body, body.statements); }

Block TakeInvariants(Chip chip, Body& body, absl::Span<const VariableId> varying) {
  return InvariantFinder(chip, body, body.statements, varying).Take();
}

}  // namespace tilejit::ascend::compile
