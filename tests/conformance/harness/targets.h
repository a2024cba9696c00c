#pragma once

#include <algorithm>
#include <cstdlib>
#include <ostream>
#include <set>
#include <string>
#include <vector>

#include "backends/cpu/isa.h"
#include "engine/options.h"

namespace tilejit::conformance {

struct Target {
  std::string name;
  engine::Options options;
  // The target runs one in this many of the sweeps' graphs and of the random graphs.
  int thinning = 1;
  // The cases and tests, by name, in which it may refuse a graph. What it accepts must be right.
  std::set<std::string> refuses;

  bool on_qemu() const { return options.cpu_isa.ends_with("-qemu"); }
  bool is_ascend() const {
    return options.target == engine::Target::kA2a3Sim || options.target == engine::Target::kA5Sim;
  }

  // Returns the indices below `count` that the target runs, and at least one. They differ with
  // `turn`.
  std::vector<int> Share(int count, int turn) const {
    std::vector<int> indices;
    for (int i = turn % std::min(thinning, count); i < count; i += thinning) indices.push_back(i);
    return indices;
  }

  // Empty if this host runs the target. An instruction set is only a cap to the engine, which
  // would quietly take a lower one.
  std::string WhyNotHere() const {
    const std::string& isa = options.cpu_isa;
    if (on_qemu()) {
#ifdef TILEJIT_HAS_QEMU
      return "";
#else
      return "qemu-aarch64 or ld.lld is missing";
#endif
    }
    if (options.target != engine::Target::kCpu || isa.empty()) return "";
    const absl::StatusOr<cpu::Isa> level = cpu::HostIsa(isa);
    return level.ok() && (level->emulated || level->name == isa) ? "" : "this host lacks " + isa;
  }
};

inline void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

// The whole suite runs on each of these.
inline std::vector<Target> Targets() {
  using enum engine::Target;
  // A simulator is slow, so it takes the whole suite only on request.
  const int simulated = std::getenv("TILEJIT_SIMULATE_ALL") ? 1 : 4;
  const std::set<std::string> ascend_refuses = {"division_of_i64"};
  return {
      {"eigen", {.target = kEigen}},
      {"eigen_baseline", {.target = kEigen, .cpu_isa = "sse2"}},
      {"cpu", {.target = kCpu}},
      {"cpu_avx2", {.target = kCpu, .cpu_isa = "avx2"}, 2},
      {"cpu_sse2", {.target = kCpu, .cpu_isa = "sse2"}, 4},
      {"cpu_avx512", {.target = kCpu, .cpu_isa = "avx512"}, 16},
      {"cpu_avx512_emulated", {.target = kCpu, .cpu_isa = "avx512-bf16-emulated"}, 16},
      {"qemu_neon_dot", {.target = kCpu, .cpu_isa = "neon-dot-qemu"}, 8},
      {"qemu_neon", {.target = kCpu, .cpu_isa = "neon-qemu"}, 16},
      {"a2a3", {.target = kA2a3Sim, .threads = 1, .cores = 2}, simulated, ascend_refuses},
      {"a5", {.target = kA5Sim, .threads = 1, .cores = 2}, simulated, ascend_refuses},
  };
}

}  // namespace tilejit::conformance
