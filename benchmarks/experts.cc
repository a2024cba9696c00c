#include <sys/resource.h>

#include <iostream>

#include "absl/strings/str_format.h"

#include "benchmarks/benchmarks.h"
#include "benchmarks/workload.h"
#include "frontends/cli/print.h"
#include "frontends/cli/setup.h"
#include "ir/status.h"

namespace tilejit::bench {
namespace {

struct Case {
  int tokens;
  int rounds;
};
constexpr Case kCases[] = {{1, 101}, {8, 21}, {64, 9}, {512, 5}};

// The inputs, with only the first rows of x.
std::vector<engine::Tensor> FirstTokens(const cli::Inputs& inputs, int tokens) {
  std::vector<engine::Tensor> tensors(inputs.tensors().begin(), inputs.tensors().end());
  tensors[0].shape[0] = tokens;
  return tensors;
}

double WeightBytes(const ir::Graph& graph, const cli::Inputs& inputs) {
  double total = 0;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    double bytes = graph.inputs()[i].is_weight ? ByteSize(inputs.tensors()[i].dtype) : 0;
    for (int64_t size : inputs.tensors()[i].shape) bytes *= size;
    total += bytes;
  }
  return total;
}

// The whole process counts: the program, LLVM at work, the tensors and the workspace.
absl::Status ReportMemory(const Workload& workload, const cli::Inputs& inputs) {
  for (const Case& size : kCases) {
    const std::vector<engine::Tensor> tensors = FirstTokens(inputs, size.tokens);
    TJ_ASSIGN_OR_RETURN(const cli::HostTensors y,
                        cli::AllocateOutputs(workload.generated(), tensors));
    TJ_RETURN_IF_ERROR(workload.generated().Run(tensors, y.views()));
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const double peak = usage.ru_maxrss * 1024.0;
  const double weights = WeightBytes(workload.generated().graph(), inputs);
  const engine::Counters counters = workload.generated().counters();
  std::cout << absl::StrFormat(
      "Peak memory after compiling and running every size: %.0f MB, the weights' %.0f MB + %.1f%%\n"
      "Compile: %.0f ms a size class\n\n",
      peak / 1e6, weights / 1e6, 100 * (peak / weights - 1),
      counters.compile_ms / counters.compiles);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> Race(const Workload& workload, cli::Inputs& inputs,
                                              Case size) {
  const std::vector<engine::Tensor> tensors = FirstTokens(inputs, size.tokens);
  TJ_RETURN_IF_ERROR(workload.CheckAgreement(tensors, /*one bf16 rounding*/ 0x1p-8));
  TJ_ASSIGN_OR_RETURN(const cli::HostTensors y,
                      cli::AllocateOutputs(workload.generated(), tensors));
  Timings generated, fallback;
  // Fresh tokens choose fresh experts, whose weights are in no cache.
  const auto time = [&](Timings& timings, engine::Function& function) {
    inputs.Redraw();
    return timings.Time([&] { return function.Run(tensors, y.views()); });
  };
  for (int round = 0; round < size.rounds; ++round) {
    TJ_RETURN_IF_ERROR(time(generated, workload.generated()));
    TJ_RETURN_IF_ERROR(time(fallback, workload.fallback()));
  }
  return std::vector<std::string>{
      absl::StrCat(size.tokens), cli::Milliseconds(generated.best_ms()),
      cli::Milliseconds(fallback.best_ms()),
      absl::StrFormat("%.2fx", fallback.best_ms() / generated.best_ms()),
      absl::StrFormat("%.2fx", fallback.median_ms() / generated.median_ms())};
}

}  // namespace

absl::Status Experts() {
  TJ_ASSIGN_OR_RETURN(const Workload workload, Workload::Load("examples/qwen3.tj"));
  TJ_ASSIGN_OR_RETURN(cli::Inputs inputs,
                      workload.RandomInputs({"tokens=512", "hidden=2048", "inner=768"}, 1));
  std::cout << "The Qwen3-30B-A3B layer with its router, bf16, unpacked weights, one thread\n\n";
  TJ_RETURN_IF_ERROR(ReportMemory(workload, inputs));

  cli::Table table = {{"tokens", "tilejit best", "fallback best", "speed-up", "by medians"}};
  for (const Case& size : kCases) {
    TJ_ASSIGN_OR_RETURN(table.emplace_back(), Race(workload, inputs, size));
  }
  cli::PrintTable(table);
  std::cout << "\n";
  return absl::OkStatus();
}

}  // namespace tilejit::bench
