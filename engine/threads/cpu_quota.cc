#include "engine/threads/cpu_quota.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

#include "ir/types/dim.h"

namespace tilejit::engine {
namespace {

using Path = std::filesystem::path;

struct CpuCgroup {
  Path path;
  bool v1;
};

bool ListsCpu(absl::string_view controllers) {
  return std::ranges::count(std::vector<absl::string_view>(absl::StrSplit(controllers, ',')),
                            "cpu") > 0;
}

// A line is "id:controllers:path". Where both versions are mounted, a v1 hierarchy that lists the
// controller has it.
std::optional<CpuCgroup> FindCpuCgroup(const std::string& root) {
  std::optional<CpuCgroup> unified;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    if (ListsCpu(fields[1])) return CpuCgroup{fields[2], true};
    if (fields[1].empty()) unified = {fields[2], false};
  }
  return unified;
}

// With no limit, v1's quota is "-1" and v2's is "max".
std::optional<int> QuotaIn(const Path& folder, bool v1) {
  int64_t quota = 0, period = 0;
  if (v1) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  } else {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return std::min<int64_t>(ir::CeilDiv(quota, period), INT_MAX);
}

std::string UnescapeMountPath(absl::string_view path) {
  return absl::StrReplaceAll(path,
                             {{"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}});
}

}  // namespace

std::optional<int> CpuQuota(const std::string& root) {
  const std::optional<CpuCgroup> cgroup = FindCpuCgroup(root);
  if (!cgroup) return std::nullopt;
  std::optional<int> tightest;
  const auto visit = [&](const Path& folder) {
    const std::optional<int> quota = QuotaIn(folder, cgroup->v1);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  };
  std::ifstream file(root + "/proc/self/mountinfo");
  // A line is "id parent device subtree mount-point options... - type source super-options".
  for (std::string line; std::getline(file, line);) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const absl::string_view type = fields[fields.size() - 3];
    if (cgroup->v1 ? type != "cgroup" || !ListsCpu(fields.back()) : type != "cgroup2") continue;
    // A container often sees only its own subtree.
    const Path below = cgroup->path.lexically_relative(UnescapeMountPath(fields[3]));
    if (below.empty() || *below.begin() == "..") continue;
    Path folder = root + UnescapeMountPath(fields[4]);
    visit(folder);
    for (const Path& name : below) visit(folder /= name);
  }
  return tightest;
}

}  // namespace tilejit::engine
