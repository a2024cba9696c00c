#include "benchmarks/workload.h"

#include <algorithm>
#include <chrono>

#include "frontends/cli/compare.h"
#include "frontends/cli/setup.h"
#include "ir/status.h"

namespace tilejit::bench {

absl::StatusOr<Workload> Workload::Load(const std::string& path) {
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, cli::ReadGraph(TILEJIT_SOURCE_DIR "/" + path));
  const engine::Options options{.allow_fallback = false, .threads = 1, .disk_cache = false};
  Workload workload;
  TJ_ASSIGN_OR_RETURN(workload.generated_, cli::MakeFunction(graph, options));
  TJ_ASSIGN_OR_RETURN(workload.fallback_, cli::MakeFallback(graph, options));
  return workload;
}

absl::StatusOr<cli::Inputs> Workload::RandomInputs(std::vector<std::string> dims,
                                                   uint64_t seed) const {
  cli::Arguments arguments;
  arguments.dims = std::move(dims);
  arguments.seed = seed;
  return cli::Inputs::Load(generated_->graph(), arguments);
}

absl::Status Workload::CheckAgreement(absl::Span<const engine::Tensor> inputs,
                                      double tolerance) const {
  TJ_ASSIGN_OR_RETURN(const cli::HostTensors ours, cli::AllocateOutputs(*generated_, inputs));
  TJ_ASSIGN_OR_RETURN(const cli::HostTensors theirs, cli::AllocateOutputs(*fallback_, inputs));
  TJ_RETURN_IF_ERROR(generated_->Run(inputs, ours.views()));
  TJ_RETURN_IF_ERROR(fallback_->Run(inputs, theirs.views()));
  const double error = cli::Compare(ours.views()[0], theirs.views()[0]).relative;
  if (error <= tolerance) return absl::OkStatus();
  return Fault("the result differs from the fallback's by ", error);
}

absl::Status Timings::Time(absl::FunctionRef<absl::Status()> work) {
  const auto start = std::chrono::steady_clock::now();
  TJ_RETURN_IF_ERROR(work());
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  sorted_ms_.insert(std::ranges::upper_bound(sorted_ms_, taken.count()), taken.count());
  return absl::OkStatus();
}

}  // namespace tilejit::bench
