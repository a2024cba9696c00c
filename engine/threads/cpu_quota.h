#pragma once

#include <optional>
#include <string>

namespace tilejit::engine {

// The tightest CPU quota of this process's cgroup and its ancestors, v1 or v2, rounded up to whole
// CPUs. Returns nothing if there is none. `root` goes before every path that is read.
std::optional<int> CpuQuota(const std::string& root = "");

}  // namespace tilejit::engine
