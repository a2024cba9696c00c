#include "backends/ascend/compile/in_place.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "backends/ascend/compile/live_ranges.h"
#include "backends/ascend/compile/walk.h"

namespace tilejit::ascend::compile {
namespace {

// The operands that the instruction's result may be.
std::vector<int> OverwritableOperands(const Instruction& instruction) {
  const Form form = Info(instruction.op).form;
  if (form == Form::kSelect) return {2, 3};
  if (instruction.op == Op::kRowExpand || instruction.op == Op::kColExpand) return {};
  if (instruction.op == Op::kMove || form == Form::kRowExpand || form == Form::kColExpand) {
    return {1};
  }
  std::vector<int> sources;
  for (int i = 1; form == Form::kElementwise && i < std::ssize(instruction.operands); ++i) {
    if (Info(instruction.op).roles[i] == Role::kSource) sources.push_back(i);
  }
  return sources;
}

class Coalescer {
 public:
  Coalescer(Chip chip, Body& body) : body_(body) {
    for (const LiveRange& life : LiveRangesOf(chip, body)) {
      if (life.WantsSlot() || life.popped || body[life.owner].space != Space::kUb) continue;
      last_use_[life.owner] = life.last;
    }
  }

  void Visit(Block& block) {
    std::set<TileId> declared;
    for (Statement& statement : std::exchange(block, {})) {
      ++now_;
      if (auto* loop = std::get_if<For>(&statement.what)) Visit(loop->body);
      if (auto* branch = std::get_if<If>(&statement.what)) {
        Visit(branch->then);
        Visit(branch->otherwise);
      }
      if (const auto* tile = std::get_if<DeclareTile>(&statement.what)) {
        declared.insert(tile->tile);
        declared_at_[tile->tile] = now_;
      }
      const auto* instruction = std::get_if<Instruction>(&statement.what);
      if (instruction && Coalesce(*instruction, declared) && instruction->op == Op::kMove) continue;
      ForEachTile(statement, [&](TileId id, bool) { used_.insert(body_.OwnerOf(id)); });
      block.push_back(std::move(statement));
    }
  }

 private:
  // Whether the two name the same elements.
  bool Coincide(TileId a, TileId b) const {
    const auto offset = [&](const Tile& tile) { return tile.owner ? tile.address : 0; };
    const Tile &first = body_[a], &second = body_[b];
    return offset(first) == offset(second) && first.cols == second.cols &&
           first.layout == second.layout && ByteSize(first.type) == ByteSize(second.type);
  }

  bool MayOverwrite(const Instruction& instruction, TileId result, TileId owner) const {
    const auto last = last_use_.find(owner);
    if (last == last_use_.end() || last->second != now_ ||
        declared_at_.at(owner) > declared_at_.at(result) ||
        body_[owner].bytes() < body_[result].bytes()) {
      return false;
    }
    const std::vector<int> overwritable = OverwritableOperands(instruction);
    for (int i = 1; i < std::ssize(instruction.operands); ++i) {
      const auto* id = std::get_if<TileId>(&instruction.operands[i]);
      if (id == nullptr || body_.OwnerOf(*id) != owner) continue;
      if (std::ranges::count(overwritable, i) == 0 || !Coincide(*id, instruction.tile(0))) {
        return false;
      }
    }
    return true;
  }

  // Both owners must be of the instruction's own block, or another trip could still need them.
  bool Coalesce(const Instruction& instruction, const std::set<TileId>& declared) {
    for (const int operand : OverwritableOperands(instruction)) {
      const TileId result = body_.OwnerOf(instruction.tile(0));
      const TileId source = body_.OwnerOf(instruction.tile(operand));
      if (used_.contains(result) || !last_use_.contains(result) || !declared.contains(result) ||
          !declared.contains(source) || !MayOverwrite(instruction, result, source)) {
        continue;
      }
      for (Tile& tile : body_.tiles) {
        if (tile.owner == result) tile.owner = source;
      }
      body_.tiles[static_cast<int>(result)].owner = source;
      last_use_[source] = last_use_[result];
      return true;
    }
    return false;
  }

  Body& body_;
  std::map<TileId, int> last_use_;  // Of the owners that only the vector unit uses.
  std::map<TileId, int> declared_at_;
  std::set<TileId> used_;  // The owners that earlier statements touch.
  int now_ = 0;            // As in a LiveRange.
};

}  // namespace

void ComputeInPlace(Chip chip, Body& body) { Coalescer(chip, body).Visit(body.statements); }

}  // namespace tilejit::ascend::compile
