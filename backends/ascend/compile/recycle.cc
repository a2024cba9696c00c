#include "backends/ascend/compile/recycle.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "backends/ascend/compile/live_ranges.h"
#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::compile {
namespace {

struct Slot {
  int64_t bytes = 0;
  std::vector<TileId> tenants;
};

// The slots whose tenants all go from one pipe to another, by those pipes. The largest come first.
std::map<std::pair<Pipe, Pipe>, std::vector<Slot>> FindSlots(Chip chip, const Body& body) {
  std::map<std::tuple<Pipe, Pipe, Space, int64_t>, Slot> by_address;
  for (const LiveRange& life : LiveRangesOf(chip, body)) {
    const Tile& tile = body[life.owner];
    // Scales come and go with their operand, whose flag serves for both.
    if (tile.type == Type::kE8M0) continue;
    // A scalar access is over before the next instruction is issued.
    if (!life.repeats || !life.WantsSlot() || life.last_pipe == Pipe::kS ||
        !CanSignal(CoreOf(tile.space), *life.last_pipe, *life.first_pipe)) {
      continue;
    }
    Slot& slot = by_address[{*life.last_pipe, *life.first_pipe, tile.space, tile.address.value}];
    slot.bytes = std::max(slot.bytes, tile.bytes());
    slot.tenants.push_back(life.owner);
  }
  std::map<std::pair<Pipe, Pipe>, std::vector<Slot>> slots;
  for (const auto& [key, slot] : by_address) {
    slots[{std::get<0>(key), std::get<1>(key)}].push_back(slot);
  }
  for (auto& [pipes, list] : slots) std::ranges::stable_sort(list, std::greater(), &Slot::bytes);
  return slots;
}

class SlotGuard {
 public:
  SlotGuard(const Body& body, std::map<TileId, Flag> flags)
      : body_(body), flags_(std::move(flags)) {}

  // Brackets the uses of each tenant, in the block that declares it. Returns the owners it uses.
  std::set<TileId> Guard(Block& block) const {
    std::set<TileId> used, declared;
    std::map<TileId, std::pair<size_t, size_t>> uses;
    for (size_t i = 0; i < block.size(); ++i) {
      if (const auto* tile = std::get_if<DeclareTile>(&block[i].what)) declared.insert(tile->tile);
      for (TileId id : Guard(block[i])) {
        used.insert(id);
        if (declared.contains(id) && flags_.contains(id)) {
          uses.try_emplace(id, i, i).first->second.second = i;
        }
      }
    }
    std::vector<Block> before(block.size()), after(block.size());
    for (const auto& [id, span] : uses) {
      before[span.first].push_back({WaitFlag{flags_.at(id)}});
      after[span.second].push_back({SetFlag{flags_.at(id)}});
    }
    Block guarded;
    for (size_t i = 0; i < block.size(); ++i) {
      guarded.insert(guarded.end(), before[i].begin(), before[i].end());
      guarded.push_back(std::move(block[i]));
      guarded.insert(guarded.end(), after[i].begin(), after[i].end());
    }
    block = std::move(guarded);
    return used;
  }

 private:
  std::set<TileId> Guard(Statement& statement) const {
    if (auto* loop = std::get_if<For>(&statement.what)) return Guard(loop->body);
    std::set<TileId> used;
    if (auto* branch = std::get_if<If>(&statement.what)) {
      used = Guard(branch->then);
      used.merge(Guard(branch->otherwise));
    }
    ForEachTile(statement, [&](TileId id, bool) { used.insert(body_.OwnerOf(id)); });
    return used;
  }

  const Body& body_;
  std::map<TileId, Flag> flags_;
};

}  // namespace

std::vector<Flag> RecycleSlots(Chip chip, Body& body) {
  std::vector<Flag> flags;
  std::map<TileId, Flag> by_tenant;
  for (const auto& [pipes, slots] : FindSlots(chip, body)) {
    const auto [from, to] = pipes;
    int event = kUserEvents;
    for (const Slot& slot : slots) {
      if (--event == FirstFreeEvent(from, to)) break;
      flags.push_back({from, to, event});
      for (TileId tenant : slot.tenants) by_tenant.emplace(tenant, flags.back());
    }
  }
  SlotGuard(body, std::move(by_tenant)).Guard(body.statements);
  for (const Flag& flag : flags) {
    body.statements.insert(body.statements.begin(), {SetFlag{flag}});
    body.statements.push_back({WaitFlag{flag}});
  }
  return flags;
}

}  // namespace tilejit::ascend::compile
