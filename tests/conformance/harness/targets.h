#pragma once

#include <ostream>
#include <set>
#include <string>
#include <vector>

#include "engine/options.h"

namespace tilejit::conformance {

struct Target {
  std::string name;
  engine::Options options;
  // The target runs one in this many of the sweeps' graphs and of the random graphs.
  int thinning = 1;
  // The cases and tests, by name, in which it may refuse a graph. What it accepts must be right.
  std::set<std::string> refuses;
};

inline void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

// The whole suite runs on each of these.
inline std::vector<Target> Targets() {
  using enum engine::Target;
  return {
      {"eigen", {.target = kEigen}},
      {"eigen_baseline", {.target = kEigen, .cpu_isa = "sse2"}},
      {"cpu", {.target = kCpu}},
      {"cpu_sse2", {.target = kCpu, .cpu_isa = "sse2"}, 4},
  };
}

}  // namespace tilejit::conformance
