#include "engine/ranks/move.h"

#include <algorithm>
#include <cstring>

#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

// Up to this many bytes from a rank, a second round would cost more than it saves.
constexpr size_t kOneRoundBytes = 64 << 10;

std::byte* BytesOf(const Buffer& buffer) { return static_cast<std::byte*>(buffer.data); }

absl::Status MoveBlocks(Communicator& communicator, size_t bytes, const std::byte* source,
                        std::byte* result) {
  const auto size = [&](int) { return bytes; };
  const auto write = [&](int peer, std::byte* message) {
    std::memcpy(message, source + peer * bytes, bytes);
  };
  write(communicator.rank(), result + communicator.rank() * bytes);
  return communicator.AllToAll({size, size, write, [&](int peer, const std::byte* message) {
                                  std::memcpy(result + peer * bytes, message, bytes);
                                }});
}

// Both ends know which positions are in use, so a message is those rows and nothing else.
absl::Status MoveRows(Communicator& communicator, size_t bytes, size_t positions,
                      absl::Span<const Buffer> buffers) {
  const std::byte* const source = BytesOf(buffers[0]);
  std::byte* const result = BytesOf(buffers[3]);
  const auto list = [&](const Buffer& table, int peer) {
    return absl::Span(static_cast<const int32_t*>(table.data) + peer * positions, positions);
  };
  const auto picks = [&](int peer) { return list(buffers[1], peer); };
  const auto lands = [&](int peer) { return list(buffers[2], peer); };
  const auto size = [&](absl::Span<const int32_t> rows) {
    return (positions - std::ranges::count(rows, -1)) * bytes;
  };

  const auto from = picks(communicator.rank()), to = lands(communicator.rank());
  for (size_t i = 0; i < positions; ++i) {
    if (to[i] >= 0) std::memcpy(result + to[i] * bytes, source + from[i] * bytes, bytes);
  }
  const auto write = [&](int peer, std::byte* message) {
    for (const int32_t row : picks(peer)) {
      if (row >= 0) message = std::copy_n(source + row * bytes, bytes, message);
    }
  };
  const auto read = [&](int peer, const std::byte* message) {
    for (const int32_t row : lands(peer)) {
      if (row < 0) continue;
      std::memcpy(result + row * bytes, message, bytes);
      message += bytes;
    }
  };
  return communicator.AllToAll({[&](int peer) { return size(picks(peer)); },
                                [&](int peer) { return size(lands(peer)); }, write, read});
}

// Each element is added up in rank order, by every rank or by the one that owns its part, so the
// bits depend on neither the length nor the rank.
template <typename Number>
class SumOverRanks {
 public:
  SumOverRanks(Communicator& communicator, size_t count, const std::byte* source, std::byte* result)
      : communicator_(communicator),
        me_(communicator.rank()),
        count_(count),
        in_parts_(communicator.ranks() > 2 &&
                  count * sizeof(Number) * (communicator.ranks() - 1) > kOneRoundBytes),
        source_(source),
        result_(result) {}

  absl::Status Run() {
    const auto any_part = [&](int rank) { return Bytes(rank); };
    const auto my_part = [&](int) { return Bytes(me_); };
    const auto send_terms = [&](int peer, std::byte* message) {
      std::copy_n(source_ + Start(peer), Bytes(peer), message);
    };
    const auto add_terms = [&](int peer, const std::byte* message) {
      Add(peer, message);
      if (peer + 1 == me_) Add(me_, source_ + Start(me_));
    };
    if (me_ == 0) Add(me_, source_);
    TJ_RETURN_IF_ERROR(communicator_.AllToAll({any_part, my_part, send_terms, add_terms}));
    if (!in_parts_) return absl::OkStatus();

    const auto send_sums = [&](int, std::byte* message) {
      std::copy_n(result_ + Start(me_), Bytes(me_), message);
    };
    const auto keep_sums = [&](int peer, const std::byte* message) {
      std::copy_n(message, Bytes(peer), result_ + Start(peer));
    };
    return communicator_.AllToAll({my_part, any_part, send_sums, keep_sums});
  }

 private:
  size_t Start(int rank) const {
    return in_parts_ ? count_ * rank / communicator_.ranks() * sizeof(Number) : 0;
  }
  size_t Bytes(int rank) const {
    return in_parts_ ? Start(rank + 1) - Start(rank) : count_ * sizeof(Number);
  }

  // The terms may be a caller's tensor, at any alignment. A fixed count lets the loop vectorize.
  void Add(int rank, const std::byte* terms) const {
    std::byte* sums = result_ + Start(me_);
    const std::byte* const end = terms + Bytes(me_);
    if (rank == 0) return void(std::copy(terms, end, sums));
    const auto add = [&]<size_t kCount>() {
      Number a[kCount], b[kCount];
      for (; end - terms >= sizeof(a); terms += sizeof(a), sums += sizeof(a)) {
        std::memcpy(a, sums, sizeof(a));
        std::memcpy(b, terms, sizeof(b));
        for (size_t i = 0; i < kCount; ++i) a[i] += b[i];
        std::memcpy(sums, a, sizeof(a));
      }
    };
    add.template operator()<4>();
    add.template operator()<1>();
  }

  Communicator& communicator_;
  const int me_;
  const size_t count_;
  const bool in_parts_;
  const std::byte* const source_;
  std::byte* const result_;
};

}  // namespace

absl::Status MoveOverTransport(Communicator& communicator, const ir::Exchange& exchange,
                               absl::Span<const int64_t> symbols,
                               absl::Span<const Buffer> buffers) {
  const size_t width = exchange.width.Evaluate(symbols);
  const size_t bytes = width * ir::ByteSize(exchange.dtype);
  const std::byte* const source = BytesOf(buffers.front());
  std::byte* const result = BytesOf(buffers.back());
  switch (exchange.kind) {
    case ir::ExchangeKind::kBlocks:
      return MoveBlocks(communicator, bytes, source, result);
    case ir::ExchangeKind::kRows:
      return MoveRows(communicator, bytes, exchange.positions.Evaluate(symbols), buffers);
    case ir::ExchangeKind::kAllReduce:
      break;
  }
  // Unsigned, so that integers wrap.
  return ir::IsFloat(exchange.dtype)
             ? SumOverRanks<float>(communicator, width, source, result).Run()
             : SumOverRanks<uint32_t>(communicator, width, source, result).Run();
}

}  // namespace tilejit::engine
