#include "backends/ascend/compile/sync.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <initializer_list>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "backends/ascend/compile/recycle.h"
#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::compile {
namespace {

// A time is a statement's position in the block being ordered. Gap t lies just before statement t.
constexpr int kEarlier = -1;
constexpr int kNever = std::numeric_limits<int>::max();

template <typename T>
struct PerPipe : std::array<T, kCount<Pipe>> {
  T& operator[](Pipe pipe) { return this->at(static_cast<int>(pipe)); }
  const T& operator[](Pipe pipe) const { return this->at(static_cast<int>(pipe)); }
};

// To all the bytes of a tile's owner.
struct Access {
  Space space;
  int64_t begin;
  int64_t end;
  Pipe pipe;
  bool writes;

  bool ConflictsWith(const Access& other) const {
    return (writes || other.writes) && space == other.space && begin < other.end &&
           other.begin < end;
  }
  bool Covers(const Access& other) const {
    return space == other.space && begin <= other.begin && other.end <= end;
  }
  auto operator<=>(const Access&) const = default;
};

using Accesses = std::set<Access>;

// Some of the slots' flags, by their positions in the list of them.
using SlotFlags = std::bitset<kCount<Pipe> * kCount<Pipe> * kUserEvents>;

struct Progress {
  int issued;
  PerPipe<int> awaited;  // The gap from which each pipe knows that it has finished.
  SlotFlags told;        // Those that were set after it had.
  bool operator==(const Progress&) const = default;
};

// The accesses that a later one may yet have to wait for.
using InFlight = std::map<Access, Progress>;

// For use in another block, where this one's times mean nothing.
InFlight Forget(InFlight accesses) {
  for (auto& [access, progress] : accesses) {
    progress.issued = kEarlier;
    for (int& time : progress.awaited) time = time == kNever ? kNever : kEarlier;
  }
  return accesses;
}

// What holds after either of two paths.
InFlight Join(InFlight a, const InFlight& b) {
  for (const auto& [access, progress] : b) {
    Progress& joined = a.try_emplace(access, progress).first->second;
    for (int i = 0; i < kCount<Pipe>; ++i) {
      joined.awaited.at(i) = std::max(joined.awaited.at(i), progress.awaited.at(i));
    }
    joined.told &= progress.told;
  }
  return a;
}

struct Ordered {
  Block block;
  InFlight after;
};

class BlockOrderer {
 public:
  BlockOrderer(Chip chip, const Body& body, const std::vector<Flag>& slot_flags, InFlight before)
      : chip_(chip), body_(body), slot_flags_(slot_flags), in_flight_(Forget(std::move(before))) {}

  Ordered Run(const Block& block) && {
    Block statements;
    gaps_.resize(block.size());
    for (const Statement& statement : block) {
      statements.push_back(Visit(statement));
      ++now_;
    }
    Block ordered;
    for (size_t time = 0; time < block.size(); ++time) {
      ordered.insert(ordered.end(), gaps_[time].sets.begin(), gaps_[time].sets.end());
      ordered.insert(ordered.end(), gaps_[time].waits.begin(), gaps_[time].waits.end());
      ordered.push_back(std::move(statements[time]));
    }
    return {std::move(ordered), Forget(std::move(in_flight_))};
  }

 private:
  struct Gap {
    Block sets;
    Block waits;
  };

  Ordered Nested(const Block& block, const InFlight& before) const {
    BlockOrderer nested(chip_, body_, slot_flags_, before);
    nested.sweep_ = sweep_;
    return std::move(nested).Run(block);
  }

  // If all that the loop has a pipe do is to load another row of one tile on each trip, those loads
  // need not wait for each other.
  std::optional<Access> SweepOf(const For& loop) const {
    std::vector<const Statement*> work;
    ForEachStatement(loop.body, [&](const Statement& nested) {
      const bool is_work = std::holds_alternative<For>(nested.what) ||
                           std::holds_alternative<WaitFlag>(nested.what) ||
                           std::holds_alternative<Instruction>(nested.what);
      if (is_work) work.push_back(&nested);
    });
    const auto* load = work.size() == 1 ? std::get_if<Instruction>(&work[0]->what) : nullptr;
    if (load == nullptr || load->op != Op::kLoad) return std::nullopt;
    const Tile& row = body_[load->tile(0)];
    if (row.rows != 1 || row.address != ValueOf(loop.index) * row.bytes()) return std::nullopt;
    Accesses accesses;
    AppendAccesses(*work[0], accesses);
    return *accesses.begin();
  }

  void AppendAccesses(const Statement& statement, Accesses& accesses) const {
    const Pipe pipe = PipeOf(chip_, body_, statement);
    ForEachTile(statement, [&](TileId id, bool writes) {
      const Tile& owner = body_[body_.OwnerOf(id)];
      const int64_t begin = owner.address.value;
      accesses.insert({owner.space, begin, begin + owner.bytes(), pipe, writes});
    });
  }

  // Waits once, here, for what they would otherwise wait for on every trip or in both arms.
  // A pipe that waits for a slot in them is left to do so there, and no sooner.
  void AwaitAhead(std::initializer_list<const Block*> blocks) {
    Accesses accesses;
    PerPipe<bool> waits_inside{};
    for (const Block* block : blocks) {
      ForEachStatement(*block, [&](const Statement& nested) {
        AppendAccesses(nested, accesses);
        if (const auto* wait = std::get_if<WaitFlag>(&nested.what)) {
          waits_inside[wait->flag.to] = true;
        }
      });
    }
    std::erase_if(accesses,
                  [&](const Access& access) { return access.writes && waits_inside[access.pipe]; });
    AwaitConflicts(accesses);
  }

  size_t PositionOf(const Flag& flag) const {
    return std::ranges::find(slot_flags_, flag) - slot_flags_.begin();
  }

  void FreeSlot(const Flag& flag) {
    for (auto& [access, progress] : in_flight_) {
      progress.told[PositionOf(flag)] =
          access.pipe == flag.from || progress.awaited[flag.from] != kNever;
    }
  }

  void AwaitSlot(const Flag& flag) {
    for (auto& [access, progress] : in_flight_) {
      if (!progress.told[PositionOf(flag)]) continue;
      progress.awaited[flag.to] = std::min(progress.awaited[flag.to], now_);
    }
  }

  Statement Visit(const Statement& statement) {
    if (const auto* loop = std::get_if<For>(&statement.what)) return {VisitLoop(*loop)};
    if (const auto* branch = std::get_if<If>(&statement.what)) return {VisitBranch(*branch)};
    if (const auto* set = std::get_if<SetFlag>(&statement.what)) FreeSlot(set->flag);
    if (const auto* wait = std::get_if<WaitFlag>(&statement.what)) AwaitSlot(wait->flag);
    Accesses accesses;
    AppendAccesses(statement, accesses);
    AwaitConflicts(accesses);
    for (const Access& access : accesses) Issue(access);
    return statement;
  }

  If VisitBranch(const If& branch) {
    if (!branch.otherwise.empty()) AwaitAhead({&branch.then, &branch.otherwise});
    Ordered then = Nested(branch.then, in_flight_);
    Ordered otherwise = Nested(branch.otherwise, in_flight_);
    Resume(Join(std::move(then.after), otherwise.after));
    return {branch.condition, std::move(then.block), std::move(otherwise.block)};
  }

  // A trip may follow what came before the loop, or any trip. So may what comes after it.
  For VisitLoop(const For& loop) {
    AwaitAhead({&loop.body});
    const std::optional<Access> outer = std::exchange(sweep_, SweepOf(loop));
    InFlight before = Forget(in_flight_);
    while (true) {
      Ordered trip = Nested(loop.body, before);
      InFlight joined = Join(before, trip.after);
      if (joined == before) {
        Resume(std::move(joined));
        sweep_ = outer;
        return {loop.index, loop.begin, loop.end, loop.step, std::move(trip.block)};
      }
      before = std::move(joined);
    }
  }

  void Resume(InFlight in_flight) {
    in_flight_ = std::move(in_flight);
    first_gap_ = now_ + 1;
  }

  // When `from` issued the last access that those on `to` must wait for, if any.
  std::optional<int> LastConflict(Pipe from, Pipe to, const Accesses& accesses) const {
    std::optional<int> last;
    for (const Access& access : accesses) {
      if (access.pipe != to || (from == to && access == sweep_)) continue;
      for (const auto& [earlier, progress] : in_flight_) {
        if (earlier.pipe == from && progress.awaited[to] == kNever &&
            earlier.ConflictsWith(access)) {
          last = std::max(last.value_or(kEarlier), progress.issued);
        }
      }
    }
    return last;
  }

  void AwaitConflicts(const Accesses& accesses) {
    std::set<Pipe> pipes;
    for (const Access& access : accesses) pipes.insert(access.pipe);
    for (Pipe to : pipes) {
      for (int i = 0; i < kCount<Pipe>; ++i) {
        const Pipe from = static_cast<Pipe>(i);
        if (from == to) continue;
        if (const auto time = LastConflict(from, to, accesses)) Signal(from, to, *time + 1);
      }
      // Last, since a flag may have brought the pipe news of itself.
      if (!RunsInOrder(chip_, to) && LastConflict(to, to, accesses)) {
        gaps_[now_].waits.push_back({Barrier{to}});
        Learn(to, to, now_);
      }
    }
  }

  void Signal(Pipe from, Pipe to, int gap) {
    std::vector<int>& waits = waits_[from][to];
    const size_t taken = std::ranges::count_if(
        slot_flags_, [&](const Flag& flag) { return flag.from == from && flag.to == to; });
    const size_t first = FirstFreeEvent(from, to), events = kUserEvents - first - taken;
    const Flag flag{from, to, static_cast<int>(first + waits.size() % events)};
    // An event is free again once its last wait has passed.
    if (waits.size() >= events) gap = std::max(gap, waits[waits.size() - events] + 1);
    gap = std::max(gap, first_gap_);
    waits.push_back(now_);
    gaps_[gap].sets.push_back({SetFlag{flag}});
    gaps_[now_].waits.push_back({WaitFlag{flag}});
    Learn(from, to, gap);
  }

  // From now on, `to` follows all that `from` had issued or awaited before `gap`.
  void Learn(Pipe from, Pipe to, int gap) {
    for (auto& [access, progress] : in_flight_) {
      if ((access.pipe == from ? progress.issued : progress.awaited[from]) < gap) {
        progress.awaited[to] = std::min(progress.awaited[to], now_);
      }
    }
  }

  void Issue(const Access& access) {
    // Whoever waits for a write has also waited for all that the write did.
    if (access.writes) {
      std::erase_if(in_flight_, [&](const auto& entry) { return access.Covers(entry.first); });
    }
    Progress& progress = in_flight_[access];
    progress.issued = now_;
    progress.awaited.fill(kNever);
    progress.told.reset();
  }

  Chip chip_;
  const Body& body_;
  const std::vector<Flag>& slot_flags_;
  InFlight in_flight_;
  std::optional<Access> sweep_;  // Of the innermost loop.
  std::vector<Gap> gaps_;
  PerPipe<PerPipe<std::vector<int>>> waits_;  // The gaps of each pair's waits so far.
  int now_ = 0;
  int first_gap_ = 0;  // After the last loop or branch.
};

// The scalar unit also reads the table of pointers behind a sliced buffer.
void FlushScalarCache(Block& block) {
  bool reads = false, writes = false;
  ForEachStatement(block, [&](const Statement& statement) {
    ForEachGlobal(statement, [&](const GlobalView& view) {
      reads |= view.slice || std::holds_alternative<Read>(statement.what);
      writes |= std::holds_alternative<Write>(statement.what);
    });
  });
  if (reads || writes) block.insert(block.begin(), {Flush{}});
  if (writes) block.push_back({Flush{}});
}

}  // namespace

void InsertSync(Chip chip, Body& body) {
  const std::vector<Flag> slot_flags = RecycleSlots(chip, body);
  body.statements = BlockOrderer(chip, body, slot_flags, {}).Run(body.statements).block;
  FlushScalarCache(body.statements);
  body.statements.push_back({Barrier{}});
}

}  // namespace tilejit::ascend::compile
