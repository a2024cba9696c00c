#include "engine/device/pending.h"

#include <cstring>
#include <utility>

#include "engine/ranks/terms.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

// Each part of a report starts on a line of its own.
constexpr int64_t kPartAlignment = ir::Plan::kAlignment;

// Calls `on_check(launch, offset)` and `on_sort(sort, offset, bytes)`, and returns the total size.
template <typename OnCheck, typename OnSort>
int64_t LayOutReport(const Origin& origin, OnCheck on_check, OnSort on_sort) {
  const ir::Plan& plan = origin.plan();
  int64_t offset = 0;
  for (int launch = 0; launch < plan.launches.size(); ++launch) {
    if (!plan.launches[launch].check) continue;
    on_check(launch, offset);
    offset += kPartAlignment;
  }
  for (const ir::Plan::Sort& sort : plan.sorts) {
    const int64_t groups = origin.primitives.nodes[sort.node].As<ir::primitive::GroupBy>()->groups;
    const int64_t bytes = (groups + 1) * sizeof(int32_t);
    if (offset + bytes > Pending::kMostReportBytes) continue;
    on_sort(sort, offset, bytes);
    offset += ir::RoundUp(bytes, kPartAlignment);
  }
  return offset;
}

constexpr auto kSkip = [](const auto&...) {};

// Calls `on_map(map, offset)`, and returns the size of the report with the maps.
template <typename OnMap>
int64_t LayOutMaps(const Origin& origin, absl::Span<const DeviceMap> maps, OnMap on_map) {
  int64_t offset = LayOutReport(origin, kSkip, kSkip);
  for (const DeviceMap& map : maps) {
    if (offset + map.bytes() > Pending::kMostReportBytes) continue;
    on_map(map, offset);
    offset += ir::RoundUp(map.bytes(), kPartAlignment);
  }
  return offset;
}

}  // namespace

Incident Origin::ToIncident(absl::Span<const int64_t> symbols) const {
  return {meters->name, code->graph(), code->stored_key(),   primitives,
          plan(),       symbols,       device_code().Files()};
}

int64_t Pending::ReportBytes(const Origin& origin, absl::Span<const DeviceMap> maps) {
  return LayOutMaps(origin, maps, kSkip);
}

Pending::Pending(std::shared_ptr<const Origin> origin, absl::Span<const int64_t> symbols,
                 std::byte* report)
    : origin_(std::move(origin)), symbols_(symbols.begin(), symbols.end()), report_(report) {
  Clear();
}

void Pending::Clear() const {
  constexpr ir::IdStatus kAllGood{.position = -1};
  LayOutReport(
      *origin_, [&](int, int64_t at) { std::memcpy(report_ + at, &kAllGood, sizeof(kAllGood)); },
      [&](const ir::Plan::Sort&, int64_t at, int64_t bytes) {
        std::memset(report_ + at, 0, bytes);
      });
}

// The maps were checked when the call was made, but work that was enqueued then may change them.
absl::Status Pending::CopyMaps(absl::Span<const DeviceMap> maps, DeviceStream& stream) {
  const auto enqueue = [&](std::byte* to, const void* from, int64_t bytes) {
    return stream.CopyToPinned(to, from, bytes);
  };
  absl::Status status;
  LayOutMaps(*origin_, maps, [&](const DeviceMap& map, int64_t at) {
    const absl::StatusOr<Tensor> copy = map.CopyTo(report_ + at, enqueue);
    if (copy.ok()) maps_.push_back({map.input, map.experts, *copy, {}});
    status.Update(copy.status());
  });
  return status;
}

// At once, since a later launch may reuse the status's slot of the workspace.
absl::Status Pending::CopyIdStatus(const Execution& execution, int launch,
                                   DeviceStream& stream) const {
  const std::optional<ir::Plan::IdCheck>& check = origin_->plan().launches[launch].check;
  if (!check) return absl::OkStatus();
  int64_t place = 0;
  LayOutReport(
      *origin_, [&](int other, int64_t at) { place = other == launch ? at : place; }, kSkip);
  return stream.CopyToPinned(report_ + place, execution.Temporary(check->status).data,
                             sizeof(ir::IdStatus));
}

absl::Status Pending::CopyOffsets(const Execution& execution, DeviceStream& stream) const {
  absl::Status status;
  LayOutReport(*origin_, kSkip, [&](const ir::Plan::Sort& sort, int64_t at, int64_t bytes) {
    const Buffer result = execution.Temporary(sort.result);
    // With no rows, the sort may not have run.
    if (result.bytes > bytes) status.Update(stream.CopyToPinned(report_ + at, result.data, bytes));
  });
  return status;
}

absl::Status Pending::CheckIds() const {
  absl::Status status;
  for (const DeviceMap& map : maps_) {
    const std::string& name = origin_->primitives.inputs[map.input].name;
    status.Update(ReadExpertMap(name, map.tensor, map.tensor.shape[0], map.experts).status());
  }
  const auto check = [&](int launch, int64_t at) {
    ir::IdStatus found;
    std::memcpy(&found, report_ + at, sizeof(found));
    if (found.position < 0) return;
    status.Update(ir::BadIdError(origin_->primitives, origin_->plan().launches[launch].check->node,
                                 found.position, found.id, symbols_));
  };
  LayOutReport(*origin_, check, kSkip);
  return status;
}

std::optional<int> Pending::LaunchOf(absl::string_view symbol) const {
  for (const auto& [launch, kernel] : exchanges_) {
    if (kernel->KernelOf(symbol)) return launch;
  }
  return origin_->device_code().KernelOf(symbol);
}

void AddFilesOfExchange(int launch, std::vector<Listing> its, std::vector<Listing>& files) {
  for (auto& [name, text] : its) {
    files.push_back({absl::StrCat("exchange-", launch, "-", name), std::move(text)});
  }
}

void Pending::AddFilesOfExchanges(std::vector<Listing>& files) const {
  for (const auto& [launch, kernel] : exchanges_)
    AddFilesOfExchange(launch, kernel->Files(), files);
}

Incident Pending::ToIncident() const {
  Incident incident = origin_->ToIncident(symbols_);
  AddFilesOfExchanges(incident.files);
  return incident;
}

void Pending::CountRows() const {
  LayOutReport(*origin_, kSkip, [&](const ir::Plan::Sort& sort, int64_t at, int64_t) {
    origin_->experts.Count(sort.node, reinterpret_cast<const int32_t*>(report_ + at));
  });
}

}  // namespace tilejit::engine
