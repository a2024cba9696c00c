#include <deque>
#include <iostream>

#include "absl/strings/str_format.h"

#include "benchmarks/benchmarks.h"
#include "benchmarks/fma_peak.h"
#include "benchmarks/workload.h"
#include "frontends/cli/print.h"
#include "frontends/cli/setup.h"
#include "ir/status.h"

namespace tilejit::bench {
namespace {

constexpr int64_t kFlops = int64_t{2} * 512 * 2048 * 2048;
// 256 MiB of weights take turns, so that no call finds its own in a cache.
constexpr int kWeightCopies = 16;
constexpr int kRounds = 2 * kWeightCopies;

}  // namespace

absl::Status Linear() {
  if (!CanProbeFma())
    return Refused("the peak is measured with AVX2 and FMA, which this CPU lacks");
  TJ_ASSIGN_OR_RETURN(const Workload workload, Workload::Load("benchmarks/linear_gelu.tj"));
  std::deque<cli::Inputs> copies;
  for (int seed = 0; seed < kWeightCopies; ++seed) {
    TJ_ASSIGN_OR_RETURN(cli::Inputs inputs, workload.RandomInputs({"tokens=512"}, seed));
    copies.push_back(std::move(inputs));
  }
  TJ_RETURN_IF_ERROR(workload.CheckAgreement(copies[0].tensors(), 1e-5));
  TJ_ASSIGN_OR_RETURN(const cli::HostTensors y,
                      cli::AllocateOutputs(workload.generated(), copies[0].tensors()));

  Timings peak, generated, fallback;
  for (int round = 0; round < kRounds; ++round) {
    const auto call = [&](engine::Function& function, int copy) {
      return function.Run(copies[copy % kWeightCopies].tensors(), y.views());
    };
    TJ_RETURN_IF_ERROR(peak.Time([] {
      RunFmaProbe(kFlops);
      return absl::OkStatus();
    }));
    TJ_RETURN_IF_ERROR(generated.Time([&] { return call(workload.generated(), round); }));
    TJ_RETURN_IF_ERROR(
        fallback.Time([&] { return call(workload.fallback(), round + kWeightCopies / 2); }));
  }

  cli::Table table = {{"", "best", "GFLOP/s", "of peak", "median", "of median peak"}};
  const auto add = [&](const char* name, const Timings& timings) {
    table.push_back({name, cli::Milliseconds(timings.best_ms()),
                     absl::StrFormat("%.1f", kFlops / timings.best_ms() / 1e6),
                     absl::StrFormat("%.1f%%", 100 * peak.best_ms() / timings.best_ms()),
                     cli::Milliseconds(timings.median_ms()),
                     absl::StrFormat("%.1f%%", 100 * peak.median_ms() / timings.median_ms())});
  };
  add("FMA peak", peak);
  add("tilejit", generated);
  add("fallback", fallback);
  std::cout << "Linear + bias + GELU, 512 x 2048 x 2048, f32, unpacked weights, one thread\n\n";
  cli::PrintTable(table);
  return absl::OkStatus();
}

}  // namespace tilejit::bench
