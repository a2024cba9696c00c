#include "backends/ascend/card/card.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

#include "backends/ascend/card/card_stream.h"
#include "backends/ascend/card/status_codes.h"
#include "backends/ascend/program/chip.h"
#include "ir/support/status.h"

namespace tilejit::ascend::card {
namespace {

// The device's log reaches the host's disk after the fault has been reported.
constexpr std::chrono::milliseconds kLogDelay{2000};
constexpr std::chrono::milliseconds kLogPoll{50};

struct OpenCards {
  const pid_t process = getpid();
  std::mutex mutex;
  std::map<int, std::weak_ptr<Card>> by_index;
};

// The runtime's static objects may be destroyed before a host's static engine.
std::atomic<bool> process_is_exiting = false;

std::optional<Chip> ChipOfSoc(absl::string_view soc) {
  if (absl::StartsWith(soc, "Ascend950") || absl::StartsWith(soc, "Ascend910_95")) return Chip::kA5;
  // A bare "Ascend910B" is of the generation before.
  const bool a2 = absl::StartsWith(soc, "Ascend910B") && soc != "Ascend910B";
  if (a2 || absl::StartsWith(soc, "Ascend910_93")) return Chip::kA2A3;
  return std::nullopt;
}

absl::Status InForkedChild() {
  return Refused("the ACL runtime does not work in a child of fork(); fork before the first call");
}

struct Release {
  void operator()(std::byte* data) const {
    if (card == nullptr || !card->MayRelease()) return;
    const Card::Scope scope(*card);
    free(data);
  }

  std::shared_ptr<Card> card;  // Null once the memory is abandoned.
  int (*free)(void*);
};

}  // namespace

Card::Card(Acl acl, Settings settings)
    : acl_(std::move(acl)), settings_(std::move(settings)), process_(getpid()) {}

absl::StatusOr<std::shared_ptr<Card>> Card::Open(Chip chip, const Settings& settings,
                                                 std::optional<int> index) {
  TJ_ASSIGN_OR_RETURN(Acl acl, Acl::Load(settings));
  static OpenCards& open = *new OpenCards;
  if (open.process != getpid()) return InForkedChild();
  const std::lock_guard lock(open.mutex);
  std::shared_ptr<Card> card(new Card(std::move(acl), settings));
  TJ_RETURN_IF_ERROR(card->Initialize());
  if (int32_t current; !index) index = card->acl_.aclrtGetDevice(&current) == 0 ? current : 0;
  if (std::shared_ptr<Card> known = open.by_index[*index].lock()) {
    card = std::move(known);
  } else {
    TJ_RETURN_IF_ERROR(card->Start(*index));
    open.by_index[*index] = card;
  }
  if (card->chip_ == chip) return card;
  return Refused("device ", *index, " is an ", card->soc_, "; use target ", Name(card->chip_));
}

// The runtime counts its users, so the host may have initialized it, or may do so later.
absl::Status Card::Initialize() {
  if (const int code = acl_.aclInit(nullptr); code != 0 && code != Acl::kAlreadyInitialized) {
    return Refused(Check(code, "aclInit").message());
  }
  initialized_ = true;
  [[maybe_unused]] static const int watching =
      on_exit([](int, void*) { process_is_exiting = true; }, nullptr);
  return absl::OkStatus();
}

absl::Status Card::Start(int index) {
  uint32_t count = 0;
  if (acl_.aclrtGetDeviceCount(&count) != 0 || count == 0) {
    return Refused("the ACL runtime sees no device; see npu-smi info");
  }
  if (index < 0 || index >= count) {
    return BadInput("there is no Ascend device ", index, "; this process sees ", count);
  }
  quarantine_ = &Quarantine::Of(acl_, index);
  quarantine_->LiftIfReset();
  int32_t outside_container = process_;
  acl_.aclrtDeviceGetBareTgid(&outside_container);
  logs_.emplace(settings_.log_folder, std::vector<int>{process_, outside_container});

  const Scope restore(*this);
  TJ_RETURN_IF_ERROR(Check(acl_.aclrtSetDevice(index), "aclrtSetDevice"));
  index_ = index;
  TJ_RETURN_IF_ERROR(Check(acl_.aclrtGetCurrentContext(&context_), "aclrtGetCurrentContext"));
  const char* soc = acl_.aclrtGetSocName();
  soc_ = soc ? soc : "chip with no name";
  const std::optional<Chip> chip = ChipOfSoc(soc_);
  if (!chip) return Refused("device ", index, " is an ", soc_, ", which is neither a2a3 nor a5");
  chip_ = *chip;
  TJ_ASSIGN_OR_RETURN(clusters_, CountClusters(nullptr));
  if (chip_ == Chip::kA5) return absl::OkStatus();
  return Check(acl_.aclrtGetHardwareSyncAddr(&sync_address_), "aclrtGetHardwareSyncAddr");
}

// Both calls only count down while the host has a use for the device. The first would wait for a
// stuck kernel with no deadline.
Card::~Card() {
  if (!MayRelease() || has_abandoned_) return;
  const Quarantine::OwnReset mends_nothing;
  if (index_ >= 0) {
    const Scope scope(*this);
    acl_.aclrtResetDevice(index_);
  }
  if (initialized_) acl_.aclFinalizeReference(nullptr);
}

Card::Scope::Scope(const Card& card, bool for_lent_stream) : acl_(card.acl_) {
  void* current = nullptr;
  if (acl_.aclrtGetCurrentContext(&current) != 0) current = nullptr;
  if (current == card.context_) return;
  if (int32_t device; for_lent_stream && current != nullptr && acl_.aclrtGetDevice(&device) == 0 &&
                      device == card.index_) {
    return;
  }
  before_ = current;
  if (card.context_ != nullptr) acl_.aclrtSetCurrentContext(card.context_);
}

Card::Scope::~Scope() {
  if (before_ != nullptr) acl_.aclrtSetCurrentContext(before_);
}

bool Card::HasRuntime() const { return process_ == getpid() && !process_is_exiting; }

absl::StatusOr<int> Card::CountClusters(void* stream) {
  uint32_t cubes = 0, vectors = 0;
  for (const auto& [kind, count] :
       {std::pair(Acl::kCubeCores, &cubes), std::pair(Acl::kVectorCores, &vectors)}) {
    TJ_RETURN_IF_ERROR(
        Check(acl_.aclrtGetStreamResLimit(stream, kind, count), "aclrtGetStreamResLimit"));
  }
  const int clusters = std::min(cubes, vectors / kVectorCoresPerCluster);
  if (clusters > 0) return std::min(clusters, DefaultClusters(chip_));
  return Refused("kernels need a cube core and two vector cores, but may use ", cubes, " and ",
                 vectors, "; raise the limit on the device or the stream");
}

std::string Card::Describe() const {
  std::string lines = absl::StrCat("device: ", index_, ", ", soc_, "\nclusters: ", clusters_,
                                   "\nlibrary: ", acl_.path, "\n");
  if (acl_.aclrtBinarySetExceptionCallback == nullptr) {
    lines +=
        "missing: aclrtBinarySetExceptionCallback, so a fault is seen only by who waits first\n";
  }
  for (std::string package : {"runtime", "driver", "firmware"}) {
    char version[Acl::kVersionBytes] = {};
    const bool known = HasRuntime() && acl_.aclsysGetVersionStr &&
                       acl_.aclsysGetVersionStr(package.data(), version) == 0;
    absl::StrAppend(&lines, package, ": ", known ? version : "of an unknown version", "\n");
  }
  return absl::StrCat(lines, "logs: ", logs_->folder(), "\n");
}

absl::Status Card::CheckUsable() const {
  if (process_ != getpid()) return InForkedChild();
  if (!quarantine_->holds()) return absl::OkStatus();
  return Fault("device ", index_, " is quarantined, since ", quarantine_->cause().fault,
               "; restart the process, or destroy every engine and communicator, and call aclInit, "
               "aclrtSetDevice and aclrtResetDeviceForce");
}

absl::Status Card::Decode(int code, absl::string_view function, bool is_fault) {
  const absl::Status status = StatusOfCode(code, function);
  const char* recent = acl_.aclGetRecentErrMsg();
  const absl::string_view account = absl::StripAsciiWhitespace(recent ? recent : "");
  if (is_fault && index_ >= 0) {
    quarantine_->Impose(status.message(), account);
    return Fault(status.message());
  }
  if (account.empty()) return status;
  return {status.code(), absl::StrCat(status.message(), "\nthe runtime says: ", account)};
}

absl::Status Card::Check(int code, absl::string_view function) {
  return code == 0 ? absl::OkStatus() : Decode(code, function, IsDeviceFault(code));
}

absl::Status Card::CheckWait(int code, absl::string_view function) {
  if (code == 0) return CheckUsable();
  return Decode(code, function, !absl::IsInvalidArgument(StatusOfCode(code, function)));
}

absl::StatusOr<DeviceMemory> Card::Own(int code, absl::string_view function, void* memory,
                                       int64_t bytes, int (*free)(void*)) {
  TJ_RETURN_IF_ERROR(Prefixed(Check(code, function), "cannot allocate ", bytes, " bytes: "));
  return DeviceMemory(static_cast<std::byte*>(memory), Release{shared_from_this(), free});
}

// It lets go of this card, which could otherwise never leave a quarantine.
void Card::Abandon(DeviceMemory memory) {
  has_abandoned_ = true;
  std::get_deleter<Release>(memory)->card = nullptr;
}

absl::StatusOr<DeviceMemory> Card::Allocate(int64_t bytes) {
  TJ_RETURN_IF_ERROR(CheckUsable());
  const Scope scope(*this);
  void* memory = nullptr;
  const int code = acl_.aclrtMalloc(&memory, std::max<int64_t>(bytes, 1), Acl::kHugeFirst);
  return Own(code, "aclrtMalloc", memory, bytes, acl_.aclrtFree);
}

absl::StatusOr<DeviceMemory> Card::AllocatePinned(int64_t bytes) {
  TJ_RETURN_IF_ERROR(CheckUsable());
  const Scope scope(*this);
  void* memory = nullptr;
  const int code = acl_.aclrtMallocHost(&memory, bytes);
  return Own(code, "aclrtMallocHost", memory, bytes, acl_.aclrtFreeHost);
}

absl::Status Card::Copy(void* to, const void* from, int64_t bytes, Acl::Direction direction) {
  TJ_RETURN_IF_ERROR(CheckUsable());
  if (bytes == 0) return absl::OkStatus();
  const Scope scope(*this);
  return Check(acl_.aclrtMemcpy(to, bytes, from, bytes, direction), "aclrtMemcpy");
}

absl::Status Card::Upload(void* to, const void* from, int64_t bytes) {
  return Copy(to, from, bytes, Acl::kHostToDevice);
}

absl::Status Card::Download(void* to, const void* from, int64_t bytes) {
  return Copy(to, from, bytes, Acl::kDeviceToHost);
}

absl::StatusOr<std::unique_ptr<DeviceStream>> Card::OpenStream(void* lent) {
  return CardStream::Open(shared_from_this(), lent);
}

Postmortem Card::Examine() {
  Postmortem found;
  if (!quarantine_->holds()) return found;
  const Quarantine::Cause cause = quarantine_->cause();
  std::optional<LoggedFault> fault;
  const auto deadline =
      std::chrono::steady_clock::now() + std::min(kLogDelay, settings_.wait_limit);
  while (true) {
    found.logs = logs_->Read();
    if (!cause.account.empty()) found.logs.push_back({"runtime.log", cause.account});
    fault = FindFirstFault(found.logs);
    const bool is_complete = fault && fault->is_real && !fault->symbol.empty();
    if (is_complete || std::chrono::steady_clock::now() > deadline) break;
    std::this_thread::sleep_for(kLogPoll);
  }
  found.is_ours = !cause.symbol.empty();
  found.symbol = found.is_ours || !fault ? cause.symbol : fault->symbol;
  if (!fault || fault->quote.empty()) {
    found.summary = absl::StrCat("this run's logs in ", logs_->folder(), " show no core at fault");
    return found;
  }
  found.summary =
      absl::StrCat(fault->is_real ? "the first fault" : "no fault, but a time-out,", " in ",
                   fault->file, ": \"", fault->quote, "\"", fault->core.empty() ? "" : ", on core ",
                   fault->core, fault->symbol.empty() ? "" : ", in ", fault->symbol);
  return found;
}

}  // namespace tilejit::ascend::card
