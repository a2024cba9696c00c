#include "backends/cpu/schedule/tuner.h"

#include <algorithm>
#include <chrono>

#include "backends/cpu/schedule/cost_model.h"
#include "backends/cpu/schedule/sole_kernel.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"

namespace tilejit::cpu {
namespace {

constexpr int kTuningRounds = 7;
constexpr double kTimingNoise = 0.03;
// A trial takes this much of the problem at most, and its weights from a pool that outgrows caches.
constexpr int64_t kTrialCols = 1024;
constexpr int64_t kTrialDepth = 8192;
constexpr int64_t kWeightPoolBytes = 128 << 20;
// Below this, tuning could never earn back its time.
constexpr int64_t kFewestTunedWeights = 1 << 16;

// Every byte is one that makes an ordinary number in every type.
struct alignas(ir::Plan::kAlignment) FilledLine {
  FilledLine() { bytes.fill(std::byte{0x3C}); }
  std::array<std::byte, ir::Plan::kAlignment> bytes;
};

std::vector<FilledLine> FilledMemory(int64_t bytes) {
  return std::vector<FilledLine>(ir::CeilDiv(bytes, sizeof(FilledLine)));
}

absl::StatusOr<ir::PrimitiveGraph> TrialGraph(const ir::MatmulProblem& trial) {
  ir::Graph graph;
  const ir::Shape stored = trial.depth_contiguous ? ir::Shape{trial.cols, trial.depth}
                                                  : ir::Shape{trial.depth, trial.cols};
  TJ_ASSIGN_OR_RETURN(const ir::ValueRef x,
                      graph.AddInput({"x", trial.left, {trial.rows, trial.depth}}));
  TJ_ASSIGN_OR_RETURN(const ir::ValueRef w, graph.AddInput({"w", trial.right, stored, true}));
  std::vector<ir::NamedArgument> arguments = {{"", x}, {"", w}};
  if (trial.quantizes_left) arguments.push_back({"quantize_x", true});
  TJ_ASSIGN_OR_RETURN(const auto y,
                      graph.AddCall(trial.depth_contiguous ? "linear" : "matmul", arguments));
  TJ_RETURN_IF_ERROR(graph.AddOutput("y", y[0]));
  return ir::Specialize(graph, {.inputs = {{}, {.packing = trial.packing}}});
}

}  // namespace

std::vector<MatmulSchedule> CandidateSchedules(const Isa& isa, const ir::MatmulProblem& problem,
                                               bool batch_invariant) {
  const MatmulSchedule modelled = ModelledSchedule(isa, problem, batch_invariant);
  std::vector<MatmulSchedule> candidates = {modelled};
  // A trial has one thread, so it cannot see the cost of too few tasks.
  if (4 * modelled.cols <= std::min(problem.cols, kTrialCols))
    candidates.emplace_back(modelled).cols *= 2;
  if (modelled.cols >= 128)
    candidates.emplace_back(modelled).cols = ir::RoundUp(modelled.cols / 2, 64);
  // The rest change the order of sums.
  if (batch_invariant) return candidates;

  const int64_t rows = TypicalRows(problem);
  const bool few = modelled.few_rows && rows <= modelled.few_rows->rows;
  const int64_t depth = few ? modelled.few_rows->depth : modelled.depth;
  for (const int64_t other : {2 * depth, ir::RoundUp(std::min(depth, problem.depth) / 2, 256)}) {
    if (std::min(other, problem.depth) == std::min(depth, problem.depth)) continue;
    MatmulSchedule& candidate = candidates.emplace_back(modelled);
    (few ? candidate.few_rows->depth : candidate.depth) = other;
  }
  if (problem.depth_contiguous && !problem.packing && rows > 1 && rows <= 64) {
    const bool dots = few || modelled.right == ir::tile::Layout::kColumnMajor;
    candidates.push_back(MixedSchedule(isa, problem, dots ? rows / 2 : rows + rows / 2));
  }
  return candidates;
}

absl::StatusOr<std::vector<double>> TimeSchedules(const Isa& isa, const ir::MatmulProblem& problem,
                                                  const std::vector<MatmulSchedule>& schedules) {
  ir::MatmulProblem part = problem;
  part.rows = TypicalRows(problem);
  part.cols = std::min(problem.cols, kTrialCols);
  part.depth = std::min(problem.depth, kTrialDepth);
  TJ_ASSIGN_OR_RETURN(const ir::PrimitiveGraph graph, TrialGraph(part));
  std::vector<SoleKernel> trials;
  for (const MatmulSchedule& schedule : schedules) {
    TJ_ASSIGN_OR_RETURN(trials.emplace_back(), SoleKernel::Compile(isa, graph, schedule));
  }

  const int64_t weight_bytes =
      part.cols * part.depth / BlockValues(part.right) * ByteSize(part.right);
  const int64_t weight_lines = ir::CeilDiv(weight_bytes, sizeof(FilledLine));
  std::vector<FilledLine> weights = FilledMemory(kWeightPoolBytes);
  std::vector<FilledLine> x = FilledMemory(part.rows * part.depth * ByteSize(part.left));
  std::vector<FilledLine> y = FilledMemory(part.rows * part.cols * sizeof(int64_t));
  std::vector<double> best(trials.size(), std::numeric_limits<double>::infinity());
  for (size_t run = 0; run < kTuningRounds * trials.size(); ++run) {
    const size_t which = run % trials.size();
    FilledLine* w = &weights[run % (weights.size() / weight_lines) * weight_lines];
    const auto start = std::chrono::steady_clock::now();
    TJ_RETURN_IF_ERROR(trials[which].Run({x.data(), w}, y.data()));
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best[which] = std::min(best[which], seconds.count());
  }
  return best;
}

size_t Winner(const std::vector<double>& seconds) {
  const auto fastest = std::ranges::min_element(seconds);
  return *fastest < seconds[0] * (1 - kTimingNoise) ? fastest - seconds.begin() : 0;
}

// Where a trial is refused, the model's choice stands.
MatmulSchedule TunedSchedule(const Isa& isa, const ir::MatmulProblem& problem,
                             bool batch_invariant) {
  const std::vector<MatmulSchedule> candidates = CandidateSchedules(isa, problem, batch_invariant);
  if (std::min(problem.cols, kTrialCols) * std::min(problem.depth, kTrialDepth) <
      kFewestTunedWeights)
    return candidates[0];
  const absl::StatusOr<std::vector<double>> seconds = TimeSchedules(isa, problem, candidates);
  return candidates[seconds.ok() ? Winner(*seconds) : 0];
}

}  // namespace tilejit::cpu
