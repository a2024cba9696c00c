#include "engine/ranks/collective.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "engine/build_id.h"
#include "engine/guarded.h"
#include "engine/ranks/local_transport.h"
#include "engine/ranks/move.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

constexpr size_t kWordsBytes = 1024;  // Fixed, so that ranks of different builds agree.

struct Dispute {
  const char* subject;
  const char* remedy;
};
constexpr Dispute kBuildDispute = {"the build of tilejit", "install the same one for every rank"};
constexpr Dispute kDisputes[Terms::kParts] = {
    {"the graph", "call the same functions in the same order on every rank"},
    {"the allreduce schedule", "give every communicator the same one"},
    {"the sizes", "only a dimension that is declared dynamic may differ, and no exchanged size"},
    {"the expert map", "change it on every rank before the same call"},
};

template <typename T>
absl::Span<std::byte> BytesIn(T* first, size_t count) {
  return {reinterpret_cast<std::byte*>(first), count * sizeof(T)};
}

}  // namespace

Collective::Collective(Communicator* communicator)
    : alone_(communicator ? nullptr
                          : std::make_unique<Communicator>(std::move(MakeLocalTransports(1)[0]))),
      communicator_(communicator ? *communicator : *alone_),
      headers_(communicator_.ranks()),
      claimed_(communicator_.Claim()) {}

Collective::~Collective() {
  if (!claimed_) return;
  if (meetings_held_ < meetings_due_) Withdraw(absl::UnknownError("it gave up the call"));
  communicator_.Release();
}

absl::Status Collective::Agree(const Contract& contract, const Contract::Call* call) {
  if (!claimed_) {
    return BadInput("another call is using the communicator; give each thread that calls its own");
  }
  const auto meet = [&]() -> absl::Status {
    TJ_ASSIGN_OR_RETURN(const Terms terms, contract.TermsOf(communicator_, call));
    return Meet({.terms = terms}, "",
                [&](Terms::Part part) { return contract.Describe(communicator_, part, call); });
  };
  // A map on a device may look wrong, or unlike another rank's, only because a copy to it is still
  // enqueued. Every rank sees a dispute, so all of them meet again.
  absl::Status status = meet();
  if (!status.ok() && call && meetings_held_ == 0) {
    TJ_RETURN_IF_ERROR(call->refresh_maps());
    status = meet();
  }
  if (disputed_ == Terms::kMaps && call) {
    meetings_due_ = meetings_held_ + 1;
    TJ_RETURN_IF_ERROR(call->refresh_maps());
    status = meet();
  }
  TJ_RETURN_IF_ERROR(status);
  for (const Header& header : headers_) {
    const Demand& theirs = header.terms.demand;
    demand_.capacity = std::max(demand_.capacity, theirs.capacity);
    std::ranges::transform(demand_.size_classes, theirs.size_classes, demand_.size_classes.begin(),
                           std::ranges::max);
  }
  if (call == nullptr) return absl::OkStatus();
  meetings_due_ += std::ranges::count_if(call->primitives.nodes, [](const ir::Node& node) {
    return node.As<ir::primitive::Exchange>() != nullptr;
  });
  return absl::OkStatus();
}

absl::Status Collective::Exchange(const ir::Exchange& exchange, absl::Span<const int64_t> symbols,
                                  absl::Span<const Buffer> buffers,
                                  std::optional<absl::FunctionRef<absl::Status()>> launch) {
  TJ_ASSIGN_OR_RETURN(const Route route,
                      MeetFor(exchange, symbols, launch ? Kernels::kOnHost : Kernels::kNone));
  if (route == Route::kNone) return absl::OkStatus();
  return route == Route::kKernels ? (*launch)() : Move(exchange, symbols, buffers);
}

absl::StatusOr<Collective::Route> Collective::MeetFor(const ir::Exchange& exchange,
                                                      absl::Span<const int64_t> symbols,
                                                      Kernels kernels) {
  const int64_t width = exchange.width.Evaluate(symbols);
  const int64_t positions = exchange.positions.Evaluate(symbols);
  Header header{.kernels = communicator_.ranks() > 1 ? kernels : Kernels::kNone,
                .batch_invariant = exchange.batch_invariant};
  header.terms.digests[Terms::kSizes] = Digest({width, positions});
  TJ_RETURN_IF_ERROR(Meet(header, "", [&](Terms::Part) {
    return absl::StrCat("an exchange of ", positions, " by ", width);
  }));
  if (width == 0 || positions == 0) return Route::kNone;
  // Ranks that differ in batch invariance might choose different kernels.
  const auto joins = [&](const Header& theirs) {
    return theirs.kernels != Kernels::kNone && theirs.kernels == header.kernels &&
           theirs.batch_invariant == header.batch_invariant;
  };
  return std::ranges::all_of(headers_, joins) ? Route::kKernels : Route::kTransport;
}

absl::Status Collective::Move(const ir::Exchange& exchange, absl::Span<const int64_t> symbols,
                              absl::Span<const Buffer> buffers) {
  return MoveOverTransport(communicator_, exchange, symbols, buffers);
}

void Collective::Withdraw(const absl::Status& failure) {
  if (!claimed_ || failure.ok() || meetings_held_ >= meetings_due_) return;
  Guarded([&] {
    return Meet({.code = failure.code()}, failure.message(),
                [](Terms::Part) { return std::string(); });
  }).IgnoreError();
}

absl::Status Collective::Meet(Header header, absl::string_view failure, Describe describe) {
  static const uint64_t build = Digest(kBuildId);
  header.build = build;
  header.meeting = meetings_held_++;
  // Unless all is well, this meeting is the last.
  const int due = std::exchange(meetings_due_, 0);
  TJ_RETURN_IF_ERROR(
      communicator_.AllGather(BytesIn(&header, 1), BytesIn(headers_.data(), headers_.size())));
  TJ_RETURN_IF_ERROR(Judge(failure, describe));
  meetings_due_ = due;
  return absl::OkStatus();
}

// Every rank comes to the same verdict, and so shares its words in the same round.
absl::Status Collective::Judge(absl::string_view failure, Describe describe) {
  const auto first_unlike = [&](auto field) -> int {
    const auto differs = [&](const Header& header) { return field(header) != field(headers_[0]); };
    return std::ranges::find_if(headers_, differs) - headers_.begin();
  };
  const auto dispute = [&](const Dispute& about, int other,
                           absl::string_view mine) -> absl::Status {
    TJ_ASSIGN_OR_RETURN(const std::vector<std::string> words, ShareWords(mine));
    const std::string sides =
        absl::StrCat(": rank 0 has ", words[0], ", but rank ", other, " has ", words[other]);
    return BadInput("ranks 0 and ", other, " disagree on ", about.subject,
                    words[0].empty() ? "" : sides, "; ", about.remedy);
  };
  const int ranks = headers_.size();

  if (const int other = first_unlike(std::mem_fn(&Header::build)); other < ranks) {
    return dispute(kBuildDispute, other, kBuildId);
  }
  if (const int other = first_unlike(std::mem_fn(&Header::meeting)); other < ranks) {
    return communicator_.Break(Bug("ranks 0 and ", other, " are at different steps of a call"));
  }
  for (int rank = 0; rank < ranks; ++rank) {
    if (headers_[rank].code == absl::StatusCode::kOk) continue;
    TJ_ASSIGN_OR_RETURN(const std::vector<std::string> words, ShareWords(failure));
    return {headers_[rank].code, absl::StrCat("rank ", rank, " failed: ", words[rank])};
  }
  for (int index = 0; index < Terms::kParts; ++index) {
    const auto part = static_cast<Terms::Part>(index);
    const int other = first_unlike([&](const Header& one) { return one.terms.digests[part]; });
    if (other == ranks) continue;
    disputed_ = part;
    return dispute(kDisputes[part], other, describe(part));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> Collective::ShareWords(absl::string_view mine) {
  using Words = std::array<char, kWordsBytes>;
  Words padded{};
  mine.copy(padded.data(), padded.size());
  std::vector<Words> all(headers_.size());
  TJ_RETURN_IF_ERROR(communicator_.AllGather(BytesIn(&padded, 1), BytesIn(all.data(), all.size())));
  std::vector<std::string> words;
  for (const Words& one : all) words.emplace_back(one.data(), strnlen(one.data(), one.size()));
  return words;
}

}  // namespace tilejit::engine
