#include "backends/ascend/compile/place.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"

#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::compile {
namespace {

// Times count statements in the order of the text.
struct Life {
  int first = 0;
  int last = 0;
};

class Lives {
 public:
  explicit Lives(const Body& body) : body_(body), lives_(body.tiles.size()) {
    ForEachStatement(body.statements, [&](const Statement& statement) { Visit(statement); });
  }

  // In the order of their declarations.
  const std::vector<TileId>& owners() const { return owners_; }
  Life& operator[](TileId id) { return lives_[static_cast<int>(id)]; }

 private:
  void Visit(const Statement& statement) {
    ++now_;
    while (!loops_.empty() && loops_.back().last < now_) loops_.pop_back();
    if (const auto* loop = std::get_if<For>(&statement.what)) {
      loops_.push_back({now_, now_});
      ForEachStatement(loop->body, [&](const Statement&) { ++loops_.back().last; });
    }
    const auto* declaration = std::get_if<DeclareTile>(&statement.what);
    if (declaration && !body_[declaration->tile].owner) {
      owners_.push_back(declaration->tile);
      (*this)[declaration->tile] = {now_, now_};
    }
    ForEachTile(statement, [&](TileId id, bool) { Extend((*this)[body_.OwnerOf(id)]); });
  }

  // A tile from before a loop is needed again on the next trip.
  void Extend(Life& life) const {
    life.last = std::max(life.last, now_);
    for (const Life& loop : loops_) {
      if (loop.first > life.first) life.last = std::max(life.last, loop.last);
    }
  }

  const Body& body_;
  std::vector<Life> lives_;
  std::vector<TileId> owners_;
  std::vector<Life> loops_;  // Those around the statement.
  int now_ = 0;
};

// One on-chip buffer, handed out by first fit. Every size is a multiple of the buffer's alignment.
class Arena {
 public:
  int64_t Allocate(int64_t bytes, const Life& life) {
    std::erase_if(taken_, [&](const auto& entry) { return entry.second.until < life.first; });
    int64_t address = 0;
    for (const auto& [begin, tenant] : taken_) {
      if (address + bytes <= begin) break;
      address = tenant.end;
    }
    taken_[address] = {address + bytes, life.last};
    return address;
  }

 private:
  struct Tenant {
    int64_t end;
    int until;
  };

  std::map<int64_t, Tenant> taken_;
};

// The owners that are loaded from global memory or stored to it.
std::set<TileId> TransferredTiles(const Body& body) {
  std::set<TileId> tiles;
  ForEachStatement(body.statements, [&](const Statement& statement) {
    ForEachGlobal(statement, [&](const GlobalView&) {
      ForEachTile(statement, [&](TileId id, bool) { tiles.insert(body.OwnerOf(id)); });
    });
  });
  return tiles;
}

// The `pinned` tiles keep their bytes to themselves for the whole kernel.
absl::Status Pack(Chip chip, Body& body, const std::set<TileId>& pinned) {
  Lives lives(body);
  std::vector<TileId> owners = lives.owners();
  std::ranges::stable_partition(owners, [&](TileId id) { return pinned.contains(id); });
  for (TileId id : pinned) lives[id] = {0, std::numeric_limits<int>::max()};
  // A view's box may overhang its owner, but the library wants it inside the buffer.
  std::map<TileId, int64_t> reach;
  for (const Tile& view : body.tiles) {
    if (!view.owner || !view.address.constant()) continue;
    reach[*view.owner] = std::max(reach[*view.owner], view.address.value + view.bytes());
  }
  Arena arenas[kCount<Space>];
  for (TileId id : owners) {
    Tile& tile = body.tiles[static_cast<int>(id)];
    const int64_t address = arenas[static_cast<int>(tile.space)].Allocate(tile.bytes(), lives[id]);
    const auto [physical, usable] = SizeOf(chip, tile.space);
    if (address + tile.bytes() > usable || address + reach[id] > physical) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the tiles that are live at once need more than the ", usable, " bytes of ",
                       Name(tile.space)));
    }
    tile.address = address;
  }
  return absl::OkStatus();
}

}  // namespace

// A transfer that shares no bytes can run while the core computes, so that is tried first.
absl::Status PlaceTiles(Chip chip, Body& body) {
  if (Pack(chip, body, TransferredTiles(body)).ok()) return absl::OkStatus();
  return Pack(chip, body, {});
}

}  // namespace tilejit::ascend::compile
