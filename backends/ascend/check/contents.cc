// Whether a reader finds what the writer left.

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "backends/ascend/check/paths.h"

namespace tilejit::ascend::check {
namespace {

class Contents {
 public:
  // Some bytes, and the statement that wrote them.
  struct Mark {
    int64_t begin;
    int64_t end;
    int line;
    std::optional<Packing> packing;
    bool from_earlier_trip = false;  // So the packing's values may have changed since.
    auto operator<=>(const Mark&) const = default;
  };

  // The live range of an owner that may have been written.
  struct LiveRange {
    std::set<Mark> packed;  // The last writes, in the cube's buffers.
    std::set<Mark> lost;    // To other owners.
    bool operator==(const LiveRange&) const = default;
  };

  using State = std::map<TileId, LiveRange>;

  explicit Contents(const Subject& subject) : subject_(subject), body_(subject.body) {}

  static void Join(const State& from, State& into) {
    for (const auto& [owner, life] : from) {
      LiveRange& joined = into[owner];
      joined.packed.insert(life.packed.begin(), life.packed.end());
      joined.lost.insert(life.lost.begin(), life.lost.end());
    }
  }

  static void EndLoop(State&) {}

  void EndTrip(const Step& loop, State& state) const {
    ForgetTilesOf(loop.body, state);
    for (auto& [owner, life] : state) {
      std::set<Mark> marks;
      for (Mark mark : life.packed) {
        const Packing& packing = *mark.packing;
        for (const Value& value : {packing.address, packing.extents.rows, packing.extents.cols}) {
          mark.from_earlier_trip |= subject_.prover.LoopDepth(value) >= loop.loop_depth;
        }
        marks.insert(mark);
      }
      life.packed = std::move(marks);
    }
  }

  absl::Status Apply(const Step& step, State& state) {
    if (const auto* declaration = step.As<DeclareTile>()) state.erase(declaration->tile);
    for (const Access& access : step.accesses) {
      if (access.writes) {
        RecordWrite(access, step.statement->line, state);
      } else {
        TJ_RETURN_IF_ERROR(CheckRead(step, access, state));
      }
    }
    return absl::OkStatus();
  }

  // A read may come before the write in the text and after it in a loop, so this waits until every
  // path has been seen.
  absl::Status CheckAllReadsAreFed() const {
    for (const auto& [read, fed] : fed_) {
      if (fed) continue;
      const auto& [line, statement, tile] = read;
      return subject_.At(*statement, Refused("nothing has written ", body_[tile].name,
                                             " since its owner was declared; write it first"));
    }
    return absl::OkStatus();
  }

 private:
  static void ForgetTilesOf(const std::vector<Step>& steps, State& state) {
    for (const Step& step : steps) {
      if (const auto* declaration = step.As<DeclareTile>()) state.erase(declaration->tile);
      if (!step.As<If>()) continue;
      ForgetTilesOf(step.body, state);
      ForgetTilesOf(step.otherwise, state);
    }
  }

  static bool Overlap(const Mark& mark, const Access& access) {
    return mark.begin < access.end && access.begin < mark.end;
  }

  void RecordWrite(const Access& write, int line, State& state) const {
    const std::optional<TileId> writer =
        write.tile ? std::optional(body_.OwnerOf(*write.tile)) : std::nullopt;
    for (auto& [owner, life] : state) {
      const Tile& tile = body_[owner];
      const Mark lost{std::max(write.begin, tile.address.value),
                      std::min(write.end, tile.address.value + tile.bytes()), line};
      if (owner == writer || tile.space != write.space || lost.begin >= lost.end) continue;
      const bool known = std::ranges::any_of(life.lost, [&](const Mark& mark) {
        return mark.begin <= lost.begin && lost.end <= mark.end;
      });
      if (!known) life.lost.insert(lost);
    }
    if (!writer) return;
    LiveRange& life = state[*writer];
    std::set<Mark> still_lost;
    for (const Mark& mark : life.lost) {
      if (mark.begin < write.begin) {
        still_lost.insert({mark.begin, std::min(mark.end, write.begin), mark.line});
      }
      if (mark.end > write.end) {
        still_lost.insert({std::max(mark.begin, write.end), mark.end, mark.line});
      }
    }
    life.lost = std::move(still_lost);
    std::erase_if(life.packed, [&](const Mark& mark) { return Overlap(mark, write); });
    if (write.packing) life.packed.insert({write.begin, write.end, line, write.packing});
  }

  absl::Status CheckRead(const Step& step, const Access& read, const State& state) {
    const auto life = state.find(body_.OwnerOf(*read.tile));
    fed_[{step.statement->line, step.statement, *read.tile}] |= life != state.end();
    if (life == state.end()) return absl::OkStatus();
    for (const Mark& mark : life->second.lost) {
      if (!Overlap(mark, read)) continue;
      return Refused("line ", mark.line, " may have written over bytes ", mark.begin, " to ",
                     mark.end, " of ", Name(read.space), " while ", body_[*read.tile].name,
                     " was live; give the two tiles addresses that do not overlap");
    }
    for (const Mark& mark : life->second.packed) {
      if (Overlap(mark, read)) TJ_RETURN_IF_ERROR(CheckPacking(step, read, mark));
    }
    return absl::OkStatus();
  }

  Range RoundedPitch(const Packing& packing, const Facts& facts) const {
    const Range range = subject_.prover.RangeOf(packing.pitch, facts);
    const Wide unit = packing.pitch_unit;
    return {(range.lo + unit - 1) / unit * unit, (range.hi + unit - 1) / unit * unit};
  }

  absl::Status CheckPitch(const Step& step, const Access& access, const Mark& mark) const {
    const Packing &read = *access.packing, &written = *mark.packing;
    if (!read.pitch_matters || subject_.prover.ProvesEqual(read.pitch, written.pitch, step.facts)) {
      return absl::OkStatus();
    }
    const Range reader = RoundedPitch(read, step.facts), writer = RoundedPitch(written, step.facts);
    if (reader == writer && reader.lo == reader.hi) return absl::OkStatus();
    const bool stored = Info(step.As<Instruction>()->op).form == Form::kStore;
    return Refused("line ", mark.line, " wrote ", body_[*access.tile].name, " at a pitch of ",
                   ToString(writer), " and this reads it at ", ToString(reader),
                   ", so only the first block would be right; ",
                   access.space == Space::kL1 ? "read it with the box that it was written with"
                   : stored || access.space != Space::kAcc
                       ? "make the tile compact, with the valid shape that it was written with"
                       : "keep the valid rows that it was written with, in a box of those rows "
                         "rounded up to 16");
  }

  absl::Status CheckPacking(const Step& step, const Access& access, const Mark& mark) const {
    const Packing &read = *access.packing, &written = *mark.packing;
    const std::string& name = body_[*access.tile].name;
    if (read.layout != written.layout || read.element_bytes != written.element_bytes) {
      return Refused("line ", mark.line, " wrote ", name,
                     " with another layout or element size; read it as it was written");
    }
    // An L1 tile may be loaded in parts, and its pitch is a constant.
    if (access.space == Space::kL1) return CheckPitch(step, access, mark);
    if (mark.from_earlier_trip) {
      return Refused("line ", mark.line, " wrote ", name,
                     " with a shape that changes from trip to trip; compute it before the loop");
    }
    const Prover& prover = subject_.prover;
    if (!prover.ProvesEqual(read.address, written.address, step.facts)) {
      return Refused("line ", mark.line, " wrote ", name,
                     " from another address; read it from there");
    }
    TJ_RETURN_IF_ERROR(CheckPitch(step, access, mark));
    // A hand-over may carry spare columns, which the vector cores then ignore.
    const bool may_widen = step.As<Instruction>()->op == Op::kPush;
    const bool rows_fit = prover.ProvesAtMost(read.extents.rows, written.extents.rows, step.facts);
    if (rows_fit &&
        (may_widen || prover.ProvesAtMost(read.extents.cols, written.extents.cols, step.facts))) {
      return absl::OkStatus();
    }
    return Refused("this may read more ", rows_fit ? "columns" : "rows", " of ", name,
                   " than line ", mark.line, " wrote; narrow its valid shape");
  }

  const Subject& subject_;
  const Body& body_;
  // For each read, in the order of the text: whether a write reaches it on some path.
  std::map<std::tuple<int, const Statement*, TileId>, bool> fed_;
};

}  // namespace

absl::Status CheckContents(const Subject& subject, const std::vector<Step>& steps) {
  Contents contents(subject);
  Contents::State state;
  TJ_RETURN_IF_ERROR(PathWalker(subject, contents).Walk(steps, state));
  return contents.CheckAllReadsAreFed();
}

}  // namespace tilejit::ascend::check
