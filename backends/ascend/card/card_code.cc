#include "backends/ascend/card/card_code.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/strings/match.h"

#include "backends/ascend/card/card_stream.h"
#include "backends/ascend/card/exchanges.h"
#include "backends/ascend/check/check.h"
#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/text.h"
#include "ir/support/status.h"

namespace tilejit::ascend::card {
namespace {

// On the stack, with room for three tables of 512 experts.
using Words = absl::InlinedVector<uint64_t, 1600>;

uint64_t WordOf(const void* address) { return reinterpret_cast<uintptr_t>(address); }

// For each cluster. On a5 the cube writes to UB.
int64_t RingBytes(Chip chip, const Kernel& kernel) {
  return chip == Chip::kA2A3 && kernel.handover
             ? kernel.handover->slots * kernel.handover->slot_bytes
             : 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CardCode>> CardCode::Load(Chip chip, Bundle bundle, int clusters,
                                                         std::shared_ptr<Exchanges> exchanges) {
  std::unique_ptr<CardCode> code(new CardCode(std::move(bundle), clusters));
  code->exchanges_ = std::move(exchanges);
  const std::string* text = code->bundle_.Find(Bundle::kProgram);
  if (text == nullptr) return BadInput("the code for a card has no program");
  TJ_ASSIGN_OR_RETURN(const Program program, ParseProgram(*text, Bundle::kProgram));
  TJ_RETURN_IF_ERROR(CheckProgram(program, Bundle::kProgram));
  if (program.chip != chip) {
    return BadInput("this code is for ", Name(program.chip), "; compile it for ", Name(chip));
  }
  for (const Kernel& kernel : program.kernels) TJ_RETURN_IF_ERROR(code->AddEntry(chip, kernel));
  return code;
}

absl::Status CardCode::AddEntry(Chip chip, const Kernel& kernel) {
  const std::string* source = bundle_.Find(kernel.name, Bundle::kSource);
  const std::string* binary = bundle_.Find(kernel.name, Bundle::kBinary);
  if (!source || !binary) return BadInput("the code for a card lacks kernel ", kernel.name);
  entries_.push_back({.symbol = SymbolOf(kernel.name, *source),
                      .binary = binary,
                      .kind = !kernel.cube     ? Acl::kVector
                              : !kernel.vector ? Acl::kCube
                                               : Acl::kMixed,
                      .buffers = kernel.buffers,
                      .symbols = kernel.symbols.size()});
  const int64_t rings = RingBytes(chip, kernel) * DefaultClusters(chip);
  scratch_bytes_ = std::max(scratch_bytes_, ir::RoundUp(rings, ir::Plan::kAlignment));
  return absl::OkStatus();
}

CardCode::~CardCode() {
  for (const auto& [card, resident] : residents_) {
    if (!card->MayRelease()) continue;
    const Card::Scope scope(*card);
    for (const Handles& kernel : resident.kernels) {
      if (kernel.binary != nullptr) card->acl().aclrtBinaryUnLoad(kernel.binary);
    }
  }
}

// After a failure, the next call goes on from the kernel that failed.
absl::Status CardCode::LoadOnto(Accelerator& device) const {
  Card& card = static_cast<Card&>(device);
  const std::lock_guard lock(mutex_);
  Resident& resident = residents_[&card];
  if (resident.card == nullptr) resident = {card.shared_from_this(), {entries_.size(), Handles()}};
  for (size_t i = 0; i < entries_.size(); ++i) {
    Handles& handles = resident.kernels[i];
    if (handles.function != nullptr) continue;
    TJ_RETURN_IF_ERROR(card.CheckUsable());
    const Card::Scope scope(card);
    const Entry& entry = entries_[i];
    const auto check = [&](int code, absl::string_view function) {
      return Prefixed(card.Check(code, function), "cannot load ", entry.symbol, ": ");
    };
    Acl::Option magic{Acl::kMagic, {entry.kind}};
    const Acl::Options options{&magic, 1};
    void* found = nullptr;
    if (handles.binary == nullptr) {
      TJ_RETURN_IF_ERROR(check(card.acl().aclrtBinaryLoadFromData(
                                   entry.binary->data(), entry.binary->size(), &options, &found),
                               "aclrtBinaryLoadFromData"));
      handles.binary = found;
    }
    TJ_RETURN_IF_ERROR(
        check(card.Watch(handles.binary, entry.symbol), "aclrtBinarySetExceptionCallback"));
    TJ_RETURN_IF_ERROR(
        check(card.acl().aclrtBinaryGetFunction(handles.binary, entry.symbol.c_str(), &found),
              "aclrtBinaryGetFunction"));
    handles.function = found;
  }
  return absl::OkStatus();
}

void* CardCode::FunctionOn(const Card& card, int kernel) const {
  const std::lock_guard lock(mutex_);
  const auto resident = residents_.find(&card);
  return resident == residents_.end() ? nullptr : resident->second.kernels[kernel].function;
}

std::optional<int> CardCode::KernelOf(absl::string_view symbol) const {
  for (int i = 0; i < entries_.size(); ++i) {
    // The log may add the half of a mixed kernel.
    if (absl::StartsWith(symbol, entries_[i].symbol)) return i;
  }
  return std::nullopt;
}

bool CardCode::RunsExchanges(const Peers& peers) const {
  return peers.ranks() > 1 && peers.ranks() <= WindowLayout::kMaxRanks;
}

absl::StatusOr<const DeviceCode*> CardCode::PrepareExchange(const LaunchRequest& request,
                                                            CodeStore& store,
                                                            std::vector<Listing>& rejected) const {
  return exchanges_->Prepare(request, store, rejected);
}

absl::Status CardCode::Launch(const LaunchRequest& request) const {
  if (request.exchange != nullptr) return exchanges_->Launch(request);
  if (request.stream == nullptr || request.kernel < 0 || request.kernel >= entries_.size()) {
    return Bug("a launch on a card has no stream or no kernel");
  }
  auto& stream = static_cast<CardStream&>(*request.stream);
  const Entry& entry = entries_[request.kernel];
  void* function = FunctionOn(stream.card(), request.kernel);
  if (function == nullptr || request.buffers.size() != entry.buffers.size() ||
      request.symbols.size() != entry.symbols) {
    return Bug(entry.symbol, " is not loaded, or takes other arguments");
  }
  // The checker's proofs rest on this.
  const auto outside = [](int64_t value) { return value < 0 || value > kMaxSymbol; };
  if (outside(request.tasks) || std::ranges::any_of(request.symbols, outside)) {
    return BadInput("sizes and task counts must be between 0 and ", kMaxSymbol);
  }

  int64_t blocks = stream.Clusters(clusters_);
  if (entry.kind == Acl::kVector) blocks *= kVectorCoresPerCluster;
  // Starting a core takes time even if it has no task.
  if (request.tasks > 0) blocks = std::min(blocks, request.tasks);

  // Every parameter has 8 bytes, so there is no padding to get wrong.
  Words words;
  for (const Buffer& buffer : request.buffers) words.push_back(WordOf(buffer.data));
  words.insert(words.end(), request.symbols.begin(), request.symbols.end());
  words.push_back(request.tasks);
  words.push_back(blocks);
  if (entry.kind == Acl::kMixed) {
    words.push_back(WordOf(request.scratch));
    words.push_back(WordOf(stream.card().sync_address()));
  }
  // Tables of slices travel behind the parameters, and the runtime points these at its copy.
  absl::InlinedVector<Acl::Placeholder, 16> placeholders;
  for (size_t i = 0; i < entry.buffers.size(); ++i) {
    const Buffer& table = request.buffers[i];
    if (!entry.buffers[i].sliced) continue;
    words[i] = 0;
    if (table.slices == 0) continue;
    placeholders.push_back({static_cast<uint32_t>(i * sizeof(uint64_t)),
                            static_cast<uint32_t>(words.size() * sizeof(uint64_t))});
    for (int64_t slice = 0; slice < table.slices; ++slice) {
      words.push_back(WordOf(static_cast<void* const*>(table.data)[slice]));
    }
  }
  return stream.Launch(function, blocks, /*all_at_once=*/entry.kind == Acl::kMixed,
                       absl::MakeSpan(words), absl::MakeSpan(placeholders));
}

}  // namespace tilejit::ascend::card
