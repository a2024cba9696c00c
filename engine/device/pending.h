#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"

#include "backends/device.h"
#include "engine/compile/compiler.h"
#include "engine/device/device_map.h"
#include "engine/device/evidence.h"
#include "engine/exec/executable.h"
#include "engine/observe/meters.h"
#include "ir/graph/primitives.h"

namespace tilejit::engine {

// What enqueued calls need of their variant, which may be gone by the time that they are waited
// for.
struct Origin {
  const ir::Plan& plan() const { return code->executable()->plan(); }
  const DeviceCode& device_code() const {
    return static_cast<const DeviceCode&>(code->executable()->code());
  }
  Incident ToIncident(absl::Span<const int64_t> symbols) const;

  std::shared_ptr<Meters> meters;
  ExpertMeters experts;
  ir::PrimitiveGraph primitives;
  std::shared_ptr<Code> code;
};

// A call on a stream. What the engine would read between launches on the host, the stream copies to
// a report in pinned memory: an IdStatus for each check, the offsets of each sort, and the expert
// maps as the kernels see them.
class Pending {
 public:
  // No report is longer. The rows of a sort that would not fit go uncounted.
  static constexpr int64_t kMostReportBytes = 512 << 10;

  static int64_t ReportBytes(const Origin& origin, absl::Span<const DeviceMap> maps);
  // Until it is overwritten, the report says that all ids were good and no expert had a row.
  Pending(std::shared_ptr<const Origin> origin, absl::Span<const int64_t> symbols,
          std::byte* report);
  // Makes the report say so again.
  void Clear() const;

  // The Copy functions do nothing if there is nothing to copy.
  absl::Status CopyMaps(absl::Span<const DeviceMap> maps, DeviceStream& stream);
  absl::Status CopyIdStatus(const Execution& execution, int launch, DeviceStream& stream) const;
  absl::Status CopyOffsets(const Execution& execution, DeviceStream& stream) const;

  // These read the report, so the stream must have passed the copies.
  absl::Status CheckIds() const;  // Those in the maps too.
  void CountRows() const;

  void NoteExchange(int launch, const DeviceCode& kernel) {
    exchanges_.emplace_back(launch, &kernel);
  }
  // The launch whose kernel the device knows as `symbol`.
  std::optional<int> LaunchOf(absl::string_view symbol) const;
  void AddFilesOfExchanges(std::vector<Listing>& files) const;
  Incident ToIncident() const;

  const Origin& origin() const { return *origin_; }

 private:
  std::shared_ptr<const Origin> origin_;
  absl::InlinedVector<int64_t, 32> symbols_;
  std::byte* report_;
  std::vector<DeviceMap> maps_;  // Whose tensors are the copies in the report.
  absl::InlinedVector<std::pair<int, const DeviceCode*>, 4> exchanges_;  // By launch.
};

// Renames the files, so that they cannot clash with those of the graph's code.
void AddFilesOfExchange(int launch, std::vector<Listing> its, std::vector<Listing>& files);

}  // namespace tilejit::engine
