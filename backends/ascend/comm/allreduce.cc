// The one generator behind every schedule of allreduce.

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "backends/ascend/comm/generators.h"
#include "backends/ascend/comm/protocol.h"

namespace tilejit::ascend::comm {
namespace {

// An element is an f32 or an i32.
constexpr int64_t kElementBytes = 4;
constexpr int64_t kMaxPiece = 4096;

class AllReduceWriter {
 public:
  AllReduceWriter(Chip chip, int ranks, Type type, const AllReduceSchedule& schedule)
      : protocol_(chip, ranks, {{"source"}, {"result", /*written=*/true}}),
        out_(protocol_.out()),
        type_(type),
        schedule_(schedule),
        width_(protocol_.AddSymbol("width")),
        piece_(out_.Bind("piece", Min(Max(protocol_.AddSymbol("piece"), 1), kMaxPiece))) {}

  absl::StatusOr<Kernel> Write(std::string name) && {
    const Expr span = out_.Bind("span", piece_ * (schedule_.parts * schedule_.pieces));
    protocol_.Rounds((width_ + span - 1) / span, [&](const Expr& round) {
      const Expr start = out_.Bind("start", round * span);
      for (const std::vector<AllReduceSchedule::Sum>& step : schedule_.steps) {
        std::set<int> peers;
        protocol_.Move([&] {
          for (const AllReduceSchedule::Sum& sum : step) {
            WriteSum(sum, start);
            for (const AllReduceSchedule::Send& send : sum.sends) peers.insert(send.peer);
          }
        });
        protocol_.EndStep(peers);
      }
    });
    return std::move(protocol_).Finish(std::move(name));
  }

 private:
  static constexpr int kSource = 0, kResult = 1;

  void WriteSum(const AllReduceSchedule::Sum& sum, const Expr& start) {
    const Expr index = schedule_.pieces == 1 ? 0 : protocol_.Peer(sum.piece);
    const Expr first = out_.Bind("first", start + (index + sum.part * schedule_.pieces) * piece_);
    const Expr count = out_.Bind("count", Min(width_ - first, piece_));
    const auto tensor = [&](int buffer) { return GlobalView{type_, buffer, {}, first, count}; };
    const auto slot = [&](int peer, const Expr& number) {
      return protocol_.Lane(type_, protocol_.Peer(peer), number * piece_, count);
    };
    // A piece past the end is empty on every rank.
    out_.Branch(compile::Less(0, count), [&] {
      std::optional<TileId> total;
      for (int term : sum.terms) {
        const TileId tile =
            out_.DeclareInUb(total ? "term" : "sum", type_, {1, kMaxPiece, 1, count});
        if (term == AllReduceSchedule::kOwn) {
          out_.Emit(Op::kLoad, {tile, tensor(kSource)});
        } else {
          out_.Emit(Op::kGet, {tile, slot(0, term)});
        }
        if (total) out_.Emit(Op::kAdd, {*total, *total, tile});
        total = total.value_or(tile);
      }
      for (const AllReduceSchedule::Send& send : sum.sends) {
        const Expr number = send.by_rank ? protocol_.Peer(0) + send.slot : send.slot;
        out_.Emit(Op::kPut, {slot(send.peer, number), *total});
      }
      if (sum.is_total) out_.Emit(Op::kStore, {tensor(kResult), *total});
    });
  }

  Protocol protocol_;
  compile::Emitter& out_;
  Type type_;
  const AllReduceSchedule& schedule_;
  Expr width_;
  Expr piece_;
};

}  // namespace

absl::StatusOr<Kernel> GenerateAllReduce(Chip chip, int ranks, Type type,
                                         const AllReduceSchedule& schedule, std::string name) {
  return AllReduceWriter(chip, ranks, type, schedule).Write(std::move(name));
}

std::vector<int64_t> AllReduceSymbols(const WindowLayout& window, const AllReduceSchedule& schedule,
                                      int64_t width) {
  constexpr int64_t kUnit = WindowLayout::kAlignment / kElementBytes;
  const int64_t pieces = window.blocks * schedule.parts * schedule.pieces;
  const int64_t even = ir::RoundUp(width, pieces * kUnit) / pieces;
  const int64_t fits = window.lane_bytes / std::max(schedule.slots, 1) / WindowLayout::kAlignment;
  return {width, std::min({even, fits * kUnit, kMaxPiece})};
}

}  // namespace tilejit::ascend::comm
