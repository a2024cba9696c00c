// Records each task of a decoder block on one core, and replays the call on 16 and 64 workers.
// docs/scaling.md has the method.
//
// usage: scaling_benchmark EXAMPLES_FOLDER [WEIGHTS...]

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"

#include "benchmarks/scaling/block.h"
#include "benchmarks/scaling/handover.h"
#include "benchmarks/scaling/median.h"
#include "benchmarks/scaling/record.h"
#include "benchmarks/scaling/replay.h"
#include "engine/observe/trace.h"
#include "engine/threads/thread_pool.h"
#include "ir/support/status.h"

namespace tilejit::scaling {
namespace {

// In microseconds. They are fixed, so that figures from different machines compare.
constexpr double kHandover = 0.1;
constexpr double kSlowBarrier = 5;  // Shows how much a figure rests on the barrier's cost.

constexpr Weights kWeights[] = {{"q4_k", ir::DType::kQ4_K, /*packed=*/true},
                                {"bf16", ir::DType::kBF16, /*packed=*/false},
                                {"packed-bf16", ir::DType::kBF16, /*packed=*/true}};

struct Step {
  int64_t tokens;
  int64_t keys;
  int repeats;
};
constexpr Step kSteps[] = {{1, Block::kMostKeys, 101}, {Block::kMostTokens, Block::kMostTokens, 5}};

absl::StatusOr<double> RealTime(Call call, TaskPool& pool, int repeats) {
  TJ_RETURN_IF_ERROR(call(pool));
  std::vector<double> times;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const int64_t start = engine::Now();
    TJ_RETURN_IF_ERROR(call(pool));
    times.push_back((engine::Now() - start) * 1e-3);
  }
  return Median(times);
}

double PercentBusy(double work, double time, int workers) { return 100 * work / (time * workers); }

// `alone` is the call's time on one real thread.
void PrintReplay(const std::vector<RecordedPhase>& phases, const std::vector<std::string>& names,
                 int workers, double alone) {
  const Machine machine = MachineOf(workers, kHandover);
  absl::PrintF("\n  %-44s %6s %10s %9s %9s %5s\n", absl::StrCat("On ", workers, " workers"),
               "tasks", "work, us", "longest", "time, us", "idle");
  double work = 0, time = 0, slow_time = 0;
  for (size_t i = 0; i < phases.size(); ++i) {
    const RecordedPhase& phase = phases[i];
    const double own = Replay(phase, machine);
    absl::PrintF("  %-44s %6d %10.1f %9.1f %9.1f %4.0f%%\n", names[i], phase.tasks.size(),
                 phase.Work(), phase.tasks.empty() ? 0 : std::ranges::max(phase.tasks), own,
                 100 - PercentBusy(phase.Work(), own, workers));
    work += phase.Work();
    time += own;
    slow_time += Replay(phase, {workers, machine.claim, kSlowBarrier});
  }
  absl::PrintF(
      "  %d workers: %.0f us, %.1f%% busy, %.1fx one thread; %.1f%% busy with barriers of %g us\n",
      workers, time, PercentBusy(work, time, workers), alone / time,
      PercentBusy(work, slow_time, workers), kSlowBarrier);
}

absl::Status Study(const std::string& examples, const Weights& weights) {
  TJ_ASSIGN_OR_RETURN(Block block, Block::Make(examples, weights));
  // Tracing takes time between phases, so the names come from a second engine.
  TJ_ASSIGN_OR_RETURN(const auto plain, engine::Engine::Create({.allow_fallback = false}));
  TJ_ASSIGN_OR_RETURN(const auto traced,
                      engine::Engine::Create({.allow_fallback = false, .trace_events = 256}));
  TJ_ASSIGN_OR_RETURN(const auto timed, block.MakeFunction(plain));
  TJ_ASSIGN_OR_RETURN(const auto named, block.MakeFunction(traced));
  for (const Step& step : kSteps) {
    const auto call_of = [&](engine::Function& function) {
      return [&](TaskPool& pool) { return block.Call(function, step.tokens, step.keys, pool); };
    };
    const auto call = call_of(*timed);
    TJ_ASSIGN_OR_RETURN(const double one, RealTime(call, *engine::MakeThreadPool(1), step.repeats));
    TJ_ASSIGN_OR_RETURN(const double two, RealTime(call, *engine::MakeThreadPool(2), step.repeats));
    absl::PrintF("\n%s, tokens = %d, keys = %d: measured %.0f us on one thread, %.0f us on two\n",
                 weights.name, step.tokens, step.keys, one, two);
    for (const int workers : {16, 64}) {
      TJ_ASSIGN_OR_RETURN(const auto names, NamePhases(call_of(*named), workers, traced));
      TJ_ASSIGN_OR_RETURN(const auto phases, Record(call, workers, step.repeats));
      PrintReplay(phases, names, workers, one);
    }
  }
  return absl::OkStatus();
}

absl::Status StudyAll(const std::vector<std::string>& words) {
  std::vector<Weights> chosen;
  for (const Weights& weights : kWeights) {
    if (words.size() == 1 || std::ranges::count(words, weights.name) > 0) chosen.push_back(weights);
  }
  if (words.empty() || chosen.size() + 1 < words.size()) {
    return BadInput("give the folder of examples, and any of q4_k, bf16 and packed-bf16");
  }
  absl::PrintF("Modelled with %g us to hand a cache line to another core.\n", kHandover);
  if (engine::MakeThreadPool(2)->workers() == 2) {
    absl::PrintF("On this machine that takes %.3f us.\n", MeasureHandover());
  }
  for (const Weights& weights : chosen) TJ_RETURN_IF_ERROR(Study(words[0], weights));
  return absl::OkStatus();
}

}  // namespace
}  // namespace tilejit::scaling

int main(int argc, char** argv) {
  const absl::Status status = tilejit::scaling::StudyAll({argv + 1, argv + argc});
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return !status.ok();
}
