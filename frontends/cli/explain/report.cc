#include "frontends/cli/explain/report.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"

#include "backends/ascend/program/costs.h"

namespace tilejit::explain {
namespace {

// A resource that is busy for less of the time does not explain it.
constexpr double kLimiting = 0.8;

}  // namespace

double Report::seconds() const {
  double total = 0;
  for (const KernelReport& kernel : kernels) total += kernel.seconds;
  return total;
}

int Report::launches() const {
  std::set<int> seen;
  for (const KernelReport& kernel : kernels) {
    if (kernel.seconds > 0) seen.insert(kernel.launch);
  }
  return seen.size();
}

std::string Bottleneck(const Report& report, const KernelReport& kernel) {
  if (!kernel.profile) return "";
  const ascend::sim::Phase& profile = *kernel.profile;
  const ascend::ChipRates& rates = ascend::RatesOf(report.program->chip);
  if (2 * kernel.launch_seconds > kernel.seconds) return "launch";
  // The cycles for which each resource is in use. The pipes are those of the last cluster to end.
  std::vector<std::pair<double, std::string>> uses = {{profile.hbm_bytes / rates.hbm, "HBM"},
                                                      {profile.global_bytes / rates.l2, "L2"}};
  const auto& last = profile.last_core();
  double mean_end = 0;
  for (const auto& core : profile.cores) {
    mean_end += static_cast<double>(core.end) / profile.cores.size();
    for (int i = 0; core.id.block == last.id.block && i < core.busy.size(); ++i) {
      uses.emplace_back(core.busy[i],
                        absl::StrCat(Name(core.id.kind), " ", Name(static_cast<ascend::Pipe>(i))));
    }
  }
  const double limiting = kLimiting * profile.cycles;
  if (uses[0].first > limiting) return "HBM";  // Which keeps the pipes that load busy too.
  const auto [cycles, name] = std::ranges::max(uses);
  if (mean_end < profile.cycles / 4.0) return "idle cores";
  return cycles > limiting ? name : "stalls";
}

}  // namespace tilejit::explain
