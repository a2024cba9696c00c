#include "backends/ascend/card/windows.h"

#include <cstddef>
#include <utility>

#include "backends/ascend/card/card_stream.h"
#include "ir/support/status.h"

namespace tilejit::ascend::card {
namespace {

// Tells a communicator's state that is ours from another back end's.
struct CloseWindows {
  void operator()(Windows* windows) const { delete windows; }
};

absl::Status CheckHccl(int code, absl::string_view function) {
  if (code == 0) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      function, " returned ", code, "; give each rank a device of its own, and see CANN's log"));
}

}  // namespace

struct Windows::Hccl {
  using RootInfo = std::array<char, 4108>;

  int (*HcclGetRootInfo)(RootInfo*);
  int (*HcclCommInitRootInfo)(uint32_t ranks, const RootInfo*, uint32_t rank, void** communicator);
  int (*HcclBarrier)(void* communicator, void* stream);
  int (*HcclCommDestroy)(void* communicator);
};

// What each rank shows the others after each step.
struct Windows::Offer {
  absl::StatusCode code;
  std::array<char, 256> error;
  int64_t blocks;
  int32_t device;
  int32_t process;
  const DeviceMemory* memory;
  Key key;
  Hccl::RootInfo root;
};

Windows::Windows(Card& card, const WindowLayout& layout, int rank)
    : card_(card.shared_from_this()), layout_(layout), rank_(rank), addresses_(layout.ranks) {}

absl::StatusOr<std::shared_ptr<Windows>> Windows::Of(Peers& peers, const Card& card,
                                                     const WindowLayout& layout) {
  const std::shared_ptr<void>& state = peers.backend_state();
  if (state == nullptr) return nullptr;
  if (std::get_deleter<CloseWindows>(state) != nullptr) {
    auto windows = std::static_pointer_cast<Windows>(state);
    if (windows->card_.get() == &card && windows->layout_ == layout) return windows;
  }
  return BadInput("the communicator has served another target, device or number of cores; ",
                  "make one for each");
}

absl::StatusOr<std::shared_ptr<Windows>> Windows::Open(Card& card, Peers& peers,
                                                       const WindowLayout& layout) {
  const std::shared_ptr<Windows> windows(new Windows(card, layout, peers.rank()), CloseWindows());
  const Card::Scope scope(card);
  Offer mine{.blocks = layout.blocks, .device = card.index(), .memory = &windows->own_};
  std::vector<Offer> offers(peers.ranks());
  // No rank goes on to a step that would wait for one that has failed.
  const auto meet = [&](const absl::Status& step) -> absl::Status {
    mine.code = step.code();
    step.message().copy(mine.error.data(), mine.error.size() - 1);
    mine.key = windows->exported_;
    TJ_RETURN_IF_ERROR(peers.AllGather(
        {reinterpret_cast<const std::byte*>(&mine), sizeof(mine)},
        {reinterpret_cast<std::byte*>(offers.data()), offers.size() * sizeof(Offer)}));
    for (int rank = 0; rank < offers.size(); ++rank) {
      const Offer& offer = offers[rank];
      TJ_RETURN_IF_ERROR(
          Prefixed({offer.code, offer.error.data()}, "rank ", rank, " has no window: "));
      if (offer.blocks == offers[0].blocks) continue;
      return BadInput("rank 0 uses ", offers[0].blocks, " vector cores, but rank ", rank, " uses ",
                      offer.blocks, "; give every engine the same `cores`");
    }
    return absl::OkStatus();
  };
  TJ_RETURN_IF_ERROR(meet(windows->Prepare(mine)));
  TJ_RETURN_IF_ERROR(meet(windows->Publish(offers, peers.shares_memory())));
  windows->is_open_ = true;
  TJ_RETURN_IF_ERROR(meet(windows->Map(offers, peers.shares_memory())));
  peers.backend_state() = windows;
  return windows;
}

absl::Status Windows::Prepare(Offer& offer) {
  TJ_ASSIGN_OR_RETURN(Library library,
                      Library::Open(card_->settings(), {"libhccl.so", "libhcomm.so"}));
  hccl_ = std::make_unique<Hccl>();
  library.Find("HcclGetRootInfo", hccl_->HcclGetRootInfo);
  library.Find("HcclCommInitRootInfo", hccl_->HcclCommInitRootInfo);
  library.Find("HcclBarrier", hccl_->HcclBarrier);
  library.Find("HcclCommDestroy", hccl_->HcclCommDestroy);
  TJ_RETURN_IF_ERROR(library.CheckComplete());

  const Acl& acl = card_->acl();
  TJ_ASSIGN_OR_RETURN(stream_, card_->OpenStream(nullptr));
  TJ_ASSIGN_OR_RETURN(own_, card_->Allocate(layout_.bytes()));
  addresses_[rank_] = own_.get();
  // Before any peer can reach it, or this could erase a signal.
  const size_t header = layout_.header_bytes();
  TJ_RETURN_IF_ERROR(card_->Check(acl.aclrtMemset(own_.get(), header, 0, header), "aclrtMemset"));
  TJ_RETURN_IF_ERROR(
      card_->Check(acl.aclrtDeviceGetBareTgid(&offer.process), "aclrtDeviceGetBareTgid"));
  return rank_ == 0 ? CheckHccl(hccl_->HcclGetRootInfo(&offer.root), "HcclGetRootInfo")
                    : absl::OkStatus();
}

absl::Status Windows::Publish(absl::Span<const Offer> offers, bool one_process) {
  TJ_RETURN_IF_ERROR(
      CheckHccl(hccl_->HcclCommInitRootInfo(layout_.ranks, &offers[0].root, rank_, &communicator_),
                "HcclCommInitRootInfo"));
  std::vector<int32_t> processes;
  for (int rank = 0; rank < offers.size(); ++rank) {
    if (rank == rank_) continue;
    processes.push_back(offers[rank].process);
    if (one_process) shared_.push_back(*offers[rank].memory);
  }
  if (one_process) return absl::OkStatus();
  const Acl& acl = card_->acl();
  Key key{};
  TJ_RETURN_IF_ERROR(card_->Check(
      acl.aclrtIpcMemGetExportKey(own_.get(), layout_.bytes(), key.data(), key.size(), /*flags=*/0),
      "aclrtIpcMemGetExportKey"));
  exported_ = key;
  return card_->Check(acl.aclrtIpcMemSetImportPid(key.data(), processes.data(), processes.size()),
                      "aclrtIpcMemSetImportPid");
}

absl::Status Windows::Map(absl::Span<const Offer> offers, bool one_process) {
  const Acl& acl = card_->acl();
  for (int rank = 0; rank < offers.size(); ++rank) {
    if (rank == rank_) continue;
    const Offer& peer = offers[rank];
    if (one_process) {
      addresses_[rank] = shared_[rank - (rank > rank_)].get();
      TJ_RETURN_IF_ERROR(card_->Check(acl.aclrtDeviceEnablePeerAccess(peer.device, /*flags=*/0),
                                      "aclrtDeviceEnablePeerAccess"));
    } else {
      TJ_RETURN_IF_ERROR(card_->Check(acl.aclrtIpcMemImportByKey(&addresses_[rank], peer.key.data(),
                                                                 Acl::kImportWithPeerAccess),
                                      "aclrtIpcMemImportByKey"));
      imported_.push_back(peer.key);
    }
  }
  return absl::OkStatus();
}

absl::Status Windows::Barrier() {
  TJ_RETURN_IF_ERROR(card_->CheckUsable());
  auto& stream = static_cast<CardStream&>(*stream_);
  const absl::Status status =
      CheckHccl(hccl_->HcclBarrier(communicator_, stream.handle()), "HcclBarrier");
  // It may leave the thread in a context of HCCL's.
  card_->acl().aclrtSetCurrentContext(card_->context());
  return status.ok() ? stream.WaitForPeers() : status;
}

Windows::~Windows() {
  if (!card_->MayRelease()) return;
  const Card::Scope scope(*card_);
  const Acl& acl = card_->acl();
  for (const Key& key : imported_) acl.aclrtIpcMemClose(key.data());
  if (exported_[0] != '\0') {
    // A window may be closed only once every peer has let go of it.
    if (!is_open_ || Barrier().ok()) {
      acl.aclrtIpcMemClose(exported_.data());
    } else {
      card_->Abandon(std::move(own_));
    }
  }
  stream_.reset();
  if (communicator_ != nullptr) hccl_->HcclCommDestroy(communicator_);
}

absl::Status Windows::CheckNoRankIsMissing() const {
  std::vector<std::byte> header(layout_.header_bytes());
  TJ_RETURN_IF_ERROR(card_->Download(header.data(), own_.get(), std::ssize(header)));
  const std::optional<int> missing = layout_.MissingRank(header);
  if (!missing) return absl::OkStatus();
  return Fault("rank ", rank_, " gave up waiting for rank ", *missing,
               "; see that rank's error, and make new communicators");
}

}  // namespace tilejit::ascend::card
