#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"

#include "backends/ascend/program/program.h"
#include "backends/ascend/sim/profile.h"
#include "frontends/cli/explain/work.h"

namespace tilejit::explain {

// Adjacent lines of a stage of compiling. Excerpts of one title belong together.
struct Excerpt {
  std::string title;
  std::string text;
  int first_line = 1;
};

// One launch, or one phase of a launch whose cores meet at barriers.
struct KernelReport {
  std::string name;
  int64_t tasks = 0;
  std::vector<int> calls;  // The graph's calls that this kernel has a part in.
  std::vector<std::pair<std::string, std::string>> schedule;
  std::vector<Excerpt> excerpts;
  Work work;
  double seconds = 0;
  double launch_seconds = 0;  // The part of those before its cores start.
  int launch = 0;
  std::optional<ascend::sim::Phase> profile;
};

// All that `tilejit explain` has found out about one call.
struct Report {
  struct Call {
    std::string op;
    int line;
  };

  bool modelled() const { return program.has_value(); }
  double seconds() const;
  int launches() const;  // Counts only launches that have work.

  std::string file;
  std::string text;  // Of the graph.
  std::string target;
  std::vector<std::pair<std::string, int64_t>> sizes;
  std::vector<Call> calls;
  std::vector<KernelReport> kernels;
  Work work;
  Roofs roofs;
  Routing routing;
  std::optional<ascend::Program> program;
  int cores = 0;  // Clusters, or threads.
  // Why it did not run: the checker's refusal, or the simulator's fault.
  absl::Status failure;
  int failure_line = 0;  // Of the program, if the failure has one.
};

// What limits a modelled kernel, in a word or two.
std::string Bottleneck(const Report& report, const KernelReport& kernel);

}  // namespace tilejit::explain
