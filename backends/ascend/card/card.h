#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "backends/ascend/card/acl.h"
#include "backends/ascend/card/device_log.h"
#include "backends/ascend/card/quarantine.h"
#include "backends/ascend/card/settings.h"
#include "backends/ascend/program/vocabulary.h"
#include "backends/device.h"

namespace tilejit::ascend::card {

// One Ascend device. All in the process that use it share this.
class Card final : public Accelerator, public std::enable_shared_from_this<Card> {
 public:
  // See DeviceBackend::Open. The settings of the first to open a device hold for all.
  static absl::StatusOr<std::shared_ptr<Card>> Open(Chip chip, const Settings& settings,
                                                    std::optional<int> index);
  ~Card() override;

  int index() const override { return index_; }
  std::string Describe() const override;
  absl::Status CheckUsable() const override;
  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) override;
  absl::StatusOr<DeviceMemory> AllocatePinned(int64_t bytes) override;
  absl::Status Upload(void* to, const void* from, int64_t bytes) override;
  absl::Status Download(void* to, const void* from, int64_t bytes) override;
  absl::StatusOr<std::unique_ptr<DeviceStream>> OpenStream(void* lent) override;
  Postmortem Examine() override;

  // Makes the device current in this thread, and afterwards restores the context that it had.
  class Scope {
   public:
    // A stream of the host's needs the host's context, if that is of this device.
    explicit Scope(const Card& card, bool for_lent_stream = false);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    const Acl& acl_;
    void* before_ = nullptr;
  };

  // Decodes what an ACL function has returned. A fault of the device quarantines it.
  absl::Status Check(int code, absl::string_view function);
  // The same for a wait, after which any failure but a wrong stream is a fault, and so is a
  // success if one of our kernels has failed.
  absl::Status CheckWait(int code, absl::string_view function);
  // See Quarantine::Watch.
  int Watch(void* binary, const std::string& symbol) {
    return quarantine_->Watch(acl_, binary, symbol);
  }

  // While a kernel that has missed its deadline may be running, nothing is given back to the
  // runtime, which would hand it to the host.
  void CountStuckStreams(int change) { stuck_streams_ += change; }
  bool MayRelease() const { return stuck_streams_ == 0 && HasRuntime(); }
  // For memory that another process may still use: it is never freed, nor the device reset under
  // it.
  void Abandon(DeviceMemory memory);
  // False in a child of fork(), and once the process has begun to exit.
  bool HasRuntime() const;

  // The clusters that the host lets `stream` use. A null stream stands for the whole device.
  absl::StatusOr<int> CountClusters(void* stream);

  const Acl& acl() const { return acl_; }
  const Settings& settings() const { return settings_; }
  void* context() const { return context_; }
  Chip chip() const { return chip_; }
  int clusters() const { return clusters_; }
  // Through which a2a3's cube and vector cores signal each other. Null on a5.
  void* sync_address() const { return sync_address_; }

 private:
  Card(Acl acl, Settings settings);

  absl::Status Initialize();
  absl::Status Start(int index);
  absl::Status Decode(int code, absl::string_view function, bool is_fault);
  absl::StatusOr<DeviceMemory> Own(int code, absl::string_view function, void* memory,
                                   int64_t bytes, int (*free)(void*));
  absl::Status Copy(void* to, const void* from, int64_t bytes, Acl::Direction direction);

  const Acl acl_;
  const Settings settings_;
  const pid_t process_;
  bool initialized_ = false;
  int index_ = -1;  // Until the device has been set.
  void* context_ = nullptr;
  std::string soc_;
  Chip chip_ = Chip::kA2A3;
  int clusters_ = 0;
  void* sync_address_ = nullptr;
  std::optional<ProcessLogs> logs_;

  std::atomic<int> stuck_streams_ = 0;
  std::atomic<bool> has_abandoned_ = false;
  Quarantine* quarantine_ = nullptr;  // Until the device is known.
};

}  // namespace tilejit::ascend::card
