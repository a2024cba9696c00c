#include "backends/ascend/compile/live_ranges.h"

#include <algorithm>
#include <map>

#include "backends/ascend/compile/walk.h"

namespace tilejit::ascend::compile {
namespace {

class LifeFinder {
 public:
  LifeFinder(Chip chip, const Body& body) : chip_(chip), body_(body) {}

  std::vector<LiveRange> Run() && {
    ForEachStatement(body_.statements, [&](const Statement& statement) { Visit(statement); });
    return std::move(lives_);
  }

 private:
  // A loop or a branch.
  struct Nest {
    int first;
    int last;
    bool loops;
  };

  void Visit(const Statement& statement) {
    ++now_;
    while (!nests_.empty() && nests_.back().last < now_) nests_.pop_back();
    if (const int nested = CountNested(statement); nested > 0) {
      nests_.push_back({now_, now_ + nested, std::holds_alternative<For>(statement.what)});
    }
    const auto* declaration = std::get_if<DeclareTile>(&statement.what);
    if (declaration && !body_[declaration->tile].owner) {
      index_[declaration->tile] = lives_.size();
      lives_.push_back({declaration->tile, now_, now_, std::ranges::any_of(nests_, &Nest::loops)});
    }
    const auto* instruction = std::get_if<Instruction>(&statement.what);
    ForEachTile(statement, [&](TileId id, bool) {
      LiveRange& life = lives_[index_[body_.OwnerOf(id)]];
      life.popped |= instruction && instruction->op == Op::kPop;
      Use(life, PipeOf(chip_, body_, statement));
    });
  }

  void Use(LiveRange& life, Pipe pipe) const {
    life.last = std::max(life.last, now_);
    for (const Nest& nest : nests_) {
      if (nest.first > life.first) life.last = std::max(life.last, nest.last);
    }
    life.transferred |= pipe != Pipe::kS && pipe != Pipe::kV && pipe != Pipe::kM;
    life.scalar |= pipe == Pipe::kS;
    life.first_pipe = life.first_pipe.value_or(pipe);
    life.last_pipe = pipe;
  }

  Chip chip_;
  const Body& body_;
  std::vector<LiveRange> lives_;
  std::map<TileId, size_t> index_;
  std::vector<Nest> nests_;  // The loops around the statement.
  int now_ = 0;
};

}  // namespace

std::vector<LiveRange> LiveRangesOf(Chip chip, const Body& body) {
  return LifeFinder(chip, body).Run();
}

}  // namespace tilejit::ascend::compile
