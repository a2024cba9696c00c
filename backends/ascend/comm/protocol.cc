#include "backends/ascend/comm/protocol.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "backends/ascend/compile/place.h"
#include "backends/ascend/compile/sync.h"
#include "ir/support/status.h"

namespace tilejit::ascend::comm {
namespace {

// Enough for the steps of the longest ring. Rounds still alternate when 32 bits wrap.
constexpr int64_t kEpochsPerRound = 2 * WindowLayout::kMaxRanks;

int Wrapped(int distance, int ranks) { return (distance % ranks + ranks) % ranks; }

}  // namespace

std::vector<int64_t> Protocol::Symbols(const WindowLayout& window, int rank, int64_t ticks) {
  return {rank, ticks, window.header_bytes(), window.lane_bytes};
}

Protocol::Protocol(Chip chip, int ranks, std::vector<Parameter> buffers)
    : ranks_(ranks),
      kernel_{.buffers = std::move(buffers)},
      out_(chip),
      window_(static_cast<int>(kernel_.buffers.size())),
      rank_(AddSymbol("rank")),
      ticks_(AddSymbol("ticks")),
      header_bytes_(AddSymbol("header_bytes")),
      lane_bytes_(AddSymbol("lane_bytes")) {
  kernel_.buffers.push_back({.name = "windows", .written = true, .sliced = true, .window = true});
  out_.Append(Flush{});
}

Expr Protocol::AddSymbol(std::string name) {
  kernel_.symbols.push_back(std::move(name));
  return Expr::Leaf(Expr::kSymbol, std::ssize(kernel_.symbols) - 1);
}

Expr Protocol::Peer(const Expr& distance) const {
  const Expr ahead = distance.constant() ? Wrapped(distance.value, ranks_) : distance;
  return ahead == 0 ? rank_ : (rank_ + ahead) % ranks_;
}

GlobalView Protocol::Lane(Type type, const Expr& rank, const Expr& offset,
                          const Expr& length) const {
  return {type, window_, rank, lane_ / ByteSize(type) + offset, length};
}

GlobalView Protocol::Header(const Expr& rank, const Expr& line) const {
  return {Type::kI32, window_, rank, HeaderWord(ranks_, Expr::Leaf(Expr::kBlock), line)};
}

Expr Protocol::ReadHeader(absl::string_view name, const Expr& line) {
  const TileId word = out_.DeclareInUb("word", Type::kU32, {1, 1, 1, 1});
  GlobalView view = Header(rank_, line);
  view.type = Type::kU32;
  view.stride = 1;
  out_.Emit(Op::kGet, {word, view});
  return out_.ReadScalar(name, TileElement{word, 0});
}

void Protocol::Rounds(const Expr& count, absl::FunctionRef<void(const Expr&)> body) {
  const Expr block = Expr::Leaf(Expr::kBlock), blocks = Expr::Leaf(Expr::kBlocks);
  const Expr rounds = out_.Bind("rounds", Min(count, kMaxSymbol));
  out_.Branch(compile::Less(block, rounds), [&] {
    Expr first, report;
    Move([&] {
      first = ReadHeader("first_epoch", rank_);
      report = ReadHeader("report", ranks_);
    });
    // After a time-out the block is out of step for good, and must signal no more.
    out_.Branch(Expr::Binary(Expr::kEqual, report, 0), [&] {
      out_.Loop("round", block, rounds, blocks, [&](const Expr& round) {
        epoch_ = out_.Bind("epoch", first + round / blocks * kEpochsPerRound);
        lane_ = out_.Bind("lane",
                          header_bytes_ + (block * 2 + epoch_ / kEpochsPerRound % 2) * lane_bytes_);
        body(round);
        out_.Append(Notify{Header(rank_, rank_), epoch_ + kEpochsPerRound});
      });
    });
  });
}

void Protocol::Move(absl::FunctionRef<void()> body) {
  Block& statements = out_.body().statements;
  Block before = std::exchange(statements, {});
  body();
  placed_.Update(compile::PlaceTiles(out_.chip(), out_.body()));
  if (placed_.ok()) compile::InsertSync(out_.chip(), out_.body());
  // Scalars are read only from inputs, so the kernel's first flush serves them all.
  std::erase_if(statements,
                [](const Statement& s) { return std::holds_alternative<Flush>(s.what); });
  std::ranges::move(statements, std::back_inserter(before));
  statements = std::move(before);
}

void Protocol::EndStep(const std::set<int>& distances, absl::FunctionRef<void()> meanwhile) {
  std::set<int> peers;
  for (int distance : distances) peers.insert(Wrapped(distance, ranks_));
  for (int distance = 1; steps_ == 0 && distance < ranks_; ++distance) peers.insert(distance);
  peers.erase(0);
  const Expr epoch = epoch_ + ++steps_;
  for (int distance : peers) out_.Append(Notify{Header(Peer(distance), rank_), epoch});
  meanwhile();
  for (int distance : peers) {
    const Expr from = Peer(-distance);
    out_.Append(Await{Header(rank_, from), epoch, from, ticks_, Header(rank_, ranks_)});
  }
}

absl::StatusOr<Kernel> Protocol::Finish(std::string name) && {
  TJ_RETURN_IF_ERROR(placed_);
  kernel_.name = std::move(name);
  kernel_.vector = std::move(out_.body());
  return std::move(kernel_);
}

}  // namespace tilejit::ascend::comm
