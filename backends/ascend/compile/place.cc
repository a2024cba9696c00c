#include "backends/ascend/compile/place.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

#include "backends/ascend/compile/live_ranges.h"
#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::compile {
namespace {

constexpr int kForever = std::numeric_limits<int>::max();
// Each slot is freed by a flag of its own, but for the last, which shares the one event that is
// left.
constexpr int kMaxSlots = kUserEvents;

// One on-chip buffer, handed out by first fit. Every size is a multiple of the buffer's alignment.
class Arena {
 public:
  int64_t Allocate(int64_t bytes, int from, int until) {
    std::erase_if(taken_, [&](const auto& entry) { return entry.second.until < from; });
    int64_t address = 0;
    for (const auto& [begin, tenant] : taken_) {
      if (address + bytes <= begin) break;
      address = tenant.end;
    }
    taken_[address] = {address + bytes, until};
    return address;
  }

 private:
  struct Tenant {
    int64_t end;
    int until;
  };

  std::map<int64_t, Tenant> taken_;
};

// The slot of each life. It is a new one while there are fewer than `wanted`, or if all are taken,
// and otherwise the one that has been free for longest.
std::vector<int> TakeTurns(const std::vector<LiveRange>& lives, int wanted) {
  std::vector<int> slots, busy_until;
  for (const LiveRange& life : lives) {
    auto slot = std::ranges::min_element(busy_until);
    if (std::ssize(busy_until) < wanted || *slot >= life.first) {
      slot = busy_until.emplace(busy_until.end());
    }
    *slot = life.last;
    slots.push_back(static_cast<int>(slot - busy_until.begin()));
  }
  return slots;
}

// Places the owners of one buffer.
class Packer {
 public:
  Packer(Chip chip, Body& body, Space space, const std::vector<LiveRange>& lives)
      : body_(body), size_(SizeOf(chip, space)) {
    // L0 is too small for a ring of each size.
    const bool by_size = space == Space::kUb || space == Space::kL1;
    for (const LiveRange& life : lives) {
      if (body[life.owner].space != space || life.popped) continue;
      if (!life.WantsSlot()) {
        others_.push_back(life);
        continue;
      }
      const int64_t size = by_size ? body[life.owner].bytes() : 0;
      rings_[{*life.first_pipe, *life.last_pipe, size}].lives.push_back(life);
    }
    ForEachStatement(body.statements, [&](const Statement& statement) {
      const auto* tile = std::get_if<DeclareTile>(&statement.what);
      if (tile && body[tile->tile].space == space) declared_.push_back(tile->tile);
    });
  }

  // Each ring starts with `depth` times the slots that it needs. While they do not fit, the largest
  // is halved, down to `least_depth`. With a depth of 0, its tiles are placed like any others.
  bool Pack(int depth, int least_depth, int64_t reserved) {
    for (auto& [kind, ring] : rings_) ring.depth = depth;
    while (!TryToPack(reserved)) {
      Ring* largest = nullptr;
      const auto rank = [](const Ring& ring) { return std::pair(ring.depth > 1, ring.taken); };
      for (auto& [kind, ring] : rings_) {
        if (ring.depth > least_depth && (!largest || rank(ring) > rank(*largest))) largest = &ring;
      }
      if (largest == nullptr) return false;
      largest->depth /= 2;
    }
    return true;
  }

 private:
  // Tiles of one size that go between the same pipes.
  struct Ring {
    std::vector<LiveRange> lives;
    int depth = 0;
    int64_t taken = 0;  // In bytes.
  };

  Expr& address(const LiveRange& life) { return body_.tiles[static_cast<int>(life.owner)].address; }

  bool TryToPack(int64_t reserved) {
    Arena arena;
    if (reserved > 0) arena.Allocate(reserved, 0, kForever);
    std::vector<LiveRange> others = others_;
    for (auto& [kind, ring] : rings_) {
      if (ring.depth > 0) PlaceRing(ring, arena);
      if (ring.depth == 0) others.insert(others.end(), ring.lives.begin(), ring.lives.end());
    }
    std::ranges::sort(others, {}, &LiveRange::first);
    for (const LiveRange& life : others) {
      address(life) = arena.Allocate(body_[life.owner].bytes(), life.first, life.last);
    }
    return std::ranges::all_of(declared_, [&](TileId id) { return Fits(body_[id]); });
  }

  void PlaceRing(Ring& ring, Arena& arena) {
    int64_t bytes = 0;
    for (const LiveRange& life : ring.lives) bytes = std::max(bytes, body_[life.owner].bytes());
    const int needed = std::ranges::max(TakeTurns(ring.lives, 1)) + 1;
    const std::vector<int> slots = TakeTurns(ring.lives, std::min(ring.depth * needed, kMaxSlots));
    ring.taken = bytes * (std::ranges::max(slots) + 1);
    const int64_t base = arena.Allocate(ring.taken, 0, kForever);
    for (size_t i = 0; i < slots.size(); ++i) address(ring.lives[i]) = base + slots[i] * bytes;
  }

  // A view's box may overhang its owner, but the library wants it inside the buffer. No transfer
  // has more than kMaxExtent rows.
  bool Fits(const Tile& tile) const {
    if (tile.space == Space::kUb && tile.layout == Layout::kND && tile.rows > kMaxExtent) {
      return false;
    }
    if (!tile.address.constant()) return true;
    const int64_t end = tile.address.value + tile.bytes();
    return tile.owner ? body_[*tile.owner].address.value + end <= size_.physical
                      : end <= size_.usable;
  }

  Body& body_;
  BufferSize size_;
  std::map<std::tuple<Pipe, Pipe, int64_t>, Ring> rings_;
  std::vector<LiveRange> others_;
  std::vector<TileId> declared_;
};

// The cube finds them by their operands' addresses. They are at most as many times smaller.
void PlaceScales(Body& body) {
  constexpr int64_t kTimesSmaller = 16;
  ForEachStatement(body.statements, [&](const Statement& statement) {
    const auto* instruction = std::get_if<Instruction>(&statement.what);
    if (instruction == nullptr || Info(instruction->op).form != Form::kMatmul) return;
    const CubeOperands matmul(*instruction);
    for (const auto& [scales, operand] :
         {std::pair(matmul.left_scale, matmul.left), std::pair(matmul.right_scale, matmul.right)}) {
      if (!scales) continue;
      body.tiles[static_cast<int>(*scales)].address = body[operand].address / kTimesSmaller;
    }
  });
}

}  // namespace

absl::Status PlaceTiles(Chip chip, Body& body, int least_depth, int64_t handover_bytes) {
  const std::vector<LiveRange> lives = LiveRangesOf(chip, body);
  for (const Space space : {Space::kUb, Space::kL1, Space::kLeft, Space::kRight, Space::kAcc}) {
    const bool ub = space == Space::kUb;
    Packer packer(chip, body, space, lives);
    // A vector core's transfers are short, so it takes more of them to hide their latency.
    if (ub ? packer.Pack(8, least_depth, handover_bytes) : packer.Pack(2, 0, 0)) continue;
    return absl::ResourceExhaustedError(
        absl::StrCat("the tiles that are live at once need more than the ",
                     SizeOf(chip, space).usable, " bytes of ", Name(space)));
  }
  PlaceScales(body);
  return absl::OkStatus();
}

}  // namespace tilejit::ascend::compile
