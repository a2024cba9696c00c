#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "backends/ascend/check/check.h"
#include "backends/ascend/compile/compile.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/costs.h"
#include "backends/ascend/program/text.h"
#include "backends/ascend/pto/print_pto.h"
#include "backends/ascend/sim/simulator.h"
#include "engine/threads/thread_pool.h"
#include "frontends/cli/explain/call.h"
#include "ir/support/status.h"

namespace tilejit::explain {
namespace {

using ascend::sim::Steering;

constexpr absl::string_view kProgramFile = "kernels.program";

// `before` is what the failure's line follows in its message.
void NoteFailure(const absl::Status& failure, absl::string_view before, Report& report) {
  report.failure = failure;
  const size_t at = failure.message().find(before);
  if (at == absl::string_view::npos) return;
  const absl::string_view rest = failure.message().substr(at + before.size());
  const absl::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
  if (!absl::SimpleAtoi(digits, &report.failure_line)) report.failure_line = 0;
}

void CollectLines(const ascend::Statement& statement, std::set<int>& lines) {
  lines.insert(statement.line);
  const auto collect = [&](const ascend::Block& block) {
    for (const ascend::Statement& inner : block) CollectLines(inner, lines);
  };
  if (const auto* loop = std::get_if<ascend::For>(&statement.what)) collect(loop->body);
  if (const auto* branch = std::get_if<ascend::If>(&statement.what)) {
    collect(branch->then);
    collect(branch->otherwise);
  }
}

// For each phase of a kernel, the lines of its statements in both bodies.
std::vector<std::set<int>> LinesByPhase(const ascend::Kernel& kernel) {
  std::vector<std::set<int>> phases(1);
  for (const std::optional<ascend::Body>* body : {&kernel.cube, &kernel.vector}) {
    if (!*body) continue;
    size_t phase = 0;
    for (const ascend::Statement& statement : (*body)->statements) {
      CollectLines(statement, phases[phase]);
      if (PrintStatement(kernel, **body, statement) == "sync_all" && ++phase == phases.size())
        phases.emplace_back();
    }
  }
  return phases;
}

// A line with no statement goes with the one before if it closes a block, and else with the next.
void AddPhases(absl::string_view text, Report& report) {
  std::vector<std::set<int>> owned;
  std::set<int> statements;
  for (int launch = 0; launch < report.program->kernels.size(); ++launch) {
    const ascend::Kernel& kernel = report.program->kernels[launch];
    for (const std::set<int>& lines : LinesByPhase(kernel)) {
      report.kernels.push_back({.name = kernel.name, .launch = launch});
      owned.push_back(lines);
      statements.insert(lines.begin(), lines.end());
    }
  }
  std::vector<int> last_shown(owned.size(), -1);
  int number = 0;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    auto nearest = statements.lower_bound(++number);
    const absl::string_view words = absl::StripAsciiWhitespace(line);
    if (words.empty() || statements.empty()) continue;
    const bool closes = words[0] == '}' && !statements.contains(number);
    if (nearest == statements.end() || (closes && nearest != statements.begin())) --nearest;
    for (size_t row = 0; row < owned.size(); ++row) {
      if (!owned[row].contains(*nearest)) continue;
      std::vector<Excerpt>& excerpts = report.kernels[row].excerpts;
      if (std::exchange(last_shown[row], number) + 1 != number) {
        excerpts.push_back({"Program", "", number});
      }
      absl::StrAppend(&excerpts.back().text, line, "\n");
    }
  }
}

// Gives the report its program and an entry for each phase, and runs the checker.
absl::Status AddProgram(absl::string_view text, absl::string_view file, int clusters,
                        Report& report) {
  TJ_ASSIGN_OR_RETURN(report.program, ascend::ParseProgram(text, file));
  const ascend::Program& program = *report.program;
  report.cores = clusters > 0 ? clusters : ascend::DefaultClusters(program.chip);
  AddPhases(text, report);
  NoteFailure(ascend::CheckProgram(program, file), absl::StrCat(file, ":"), report);
  for (int launch = 0; report.failure.ok() && launch < program.kernels.size(); ++launch) {
    TJ_ASSIGN_OR_RETURN(std::string source,
                        ascend::PrintPto(program.chip, program.kernels[launch]));
    std::ranges::find(report.kernels, launch, &KernelReport::launch)
        ->excerpts.push_back({"PTO C++", std::move(source)});
  }

  const ascend::ChipRates& rates = ascend::RatesOf(program.chip);
  report.roofs.bytes = rates.hbm * rates.cycles_per_second;
  const auto peak = [&](int bits) {
    return rates.cycles_per_second * report.cores * ascend::CubeOperations(program.chip, bits);
  };
  for (ir::DType dtype : ir::kPlainDTypes) {
    report.roofs.operations[dtype] = peak(ir::IsFloat(dtype) ? 8 * ir::ByteSize(dtype) : 8);
  }
  const bool has_fp4 = Allows(program.chip, ascend::Op::kMatmulMx, ascend::Type::kE2M1x2);
  report.roofs.operations[ir::DType::kE2M1] = peak(has_fp4 ? 4 : 8);
  return absl::OkStatus();
}

// Models the launches of one call in order, with one L2.
class Profiler {
 public:
  Profiler(Report& report, int threads)
      : report_(report), l2_(report.program->chip), pool_(engine::MakeThreadPool(threads)) {}

  // After a fault, the report holds it.
  absl::Status Launch(LaunchRequest request, const Steering& steering) {
    ascend::sim::Profile profile;
    request.pool = pool_.get();
    const absl::Status status = ascend::Simulate(
        *report_.program, request,
        {.clusters = report_.cores, .steering = &steering, .l2 = &l2_, .profile = &profile});
    if (absl::IsAborted(status)) {
      NoteFailure(status, ", line ", report_);
      return absl::OkStatus();
    }
    const ascend::ChipRates& rates = ascend::RatesOf(report_.program->chip);
    auto kernel = std::ranges::find(report_.kernels, request.kernel, &KernelReport::launch);
    const bool has_cube = report_.program->kernels[request.kernel].cube.has_value();
    kernel->launch_seconds = rates.LaunchCycles(has_cube) / rates.cycles_per_second;
    for (ascend::sim::Phase& phase : profile.phases) {
      kernel->seconds = kernel->launch_seconds + phase.cycles / rates.cycles_per_second;
      kernel++->profile = std::move(phase);
    }
    return status;
  }

 private:
  Report& report_;
  ascend::sim::L2Cache l2_;
  std::unique_ptr<TaskPool> pool_;
};

ascend::compile::Options ChoicesOf(const Subject& subject) {
  ascend::compile::Options options = subject.ascend;
  options.splits_sums &= !subject.options.batch_invariant;
  return options;
}

absl::Status ModelLaunches(const ir::Plan& plan, Call& call, Report& report) {
  // From the last launch back, the buffers whose values matter. The host reads two kinds itself.
  std::set<std::pair<ir::BufferRef::Kind, int>> needed;
  const auto is_needed = [&](ir::BufferRef ref) { return needed.contains({ref.kind, ref.index}); };
  for (const ir::Plan::Sort& sort : plan.sorts) {
    needed.emplace(ir::BufferRef::kTemporary, sort.result);
  }
  std::vector<Steering> steering(plan.launches.size());
  for (size_t i = steering.size(); i-- > 0;) {
    const ir::Plan::Launch& launch = plan.launches[i];
    if (launch.check) needed.emplace(ir::BufferRef::kTemporary, launch.check->status);
    std::vector<bool> wanted;
    for (ir::BufferRef buffer : launch.buffers) wanted.push_back(is_needed(buffer));
    steering[i] = ascend::sim::FindSteering(report.program->kernels[i], wanted);
    for (size_t j = 0; j < wanted.size(); ++j) {
      if (steering[i].buffers[j]) needed.emplace(launch.buffers[j].kind, launch.buffers[j].index);
    }
  }

  TJ_RETURN_IF_ERROR(call.Allocate(plan, is_needed));
  Profiler profiler(report, call.subject().options.threads);
  for (int i = 0; i < plan.launches.size(); ++i) {
    const ir::Plan::Launch& launch = plan.launches[i];
    const int64_t tasks = launch.TaskCount(call.symbols());
    if (tasks == 0) continue;
    TJ_RETURN_IF_ERROR(
        profiler.Launch({i, tasks, call.BuffersOf(launch), call.symbols()}, steering[i]));
    if (!report.failure.ok()) return absl::OkStatus();
    TJ_RETURN_IF_ERROR(call.CheckIds(launch));
  }
  report.routing = call.FindRouting();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Parts> Model(ascend::Chip chip, Call& call, Report& report) {
  TJ_ASSIGN_OR_RETURN(ascend::compile::Compilation compiled,
                      ascend::compile::CompileGraph(chip, call.graph(), ChoicesOf(call.subject())));
  TJ_RETURN_IF_ERROR(AddProgram(ascend::PrintProgram(compiled.program), kProgramFile,
                                call.subject().options.cores, report));
  if (report.failure.ok()) TJ_RETURN_IF_ERROR(ModelLaunches(compiled.lowered.plan, call, report));
  return Parts{std::move(compiled.lowered.module), std::move(compiled.stages),
               std::move(compiled.phases)};
}

absl::StatusOr<Report> ExplainProgram(absl::string_view text, absl::string_view file,
                                      const std::map<std::string, int64_t>& sizes, int clusters) {
  Report report{.file = std::string(file), .sizes = {sizes.begin(), sizes.end()}};
  TJ_RETURN_IF_ERROR(AddProgram(text, file, clusters, report));
  report.target = std::string(Name(report.program->chip));
  if (!report.failure.ok()) return report;
  Profiler profiler(report, /*threads=*/0);
  const int64_t tasks = sizes.contains("tasks") ? sizes.at("tasks") : 1;
  for (KernelReport& kernel : report.kernels) kernel.tasks = tasks;
  std::map<std::string, char> places;  // Buffers of one name are one buffer.
  for (int i = 0; report.failure.ok() && i < report.program->kernels.size(); ++i) {
    const ascend::Kernel& kernel = report.program->kernels[i];
    const Steering steering =
        ascend::sim::FindSteering(kernel, std::vector<bool>(kernel.buffers.size()));
    std::vector<Buffer> buffers;
    for (const ascend::Parameter& buffer : kernel.buffers) {
      if (buffer.sliced || steering.buffers[buffers.size()]) {
        return BadInput(file, ": the time of kernel ", kernel.name, " depends on what is in ",
                        buffer.name, "; explain the graph that it came from");
      }
      buffers.push_back({&places[buffer.name], ascend::kMaxSymbol});
    }
    std::vector<int64_t> symbols;
    for (const std::string& symbol : kernel.symbols) {
      if (!sizes.contains(symbol)) return BadInput(file, ": add --dim ", symbol, "=N");
      symbols.push_back(sizes.at(symbol));
    }
    TJ_RETURN_IF_ERROR(profiler.Launch({i, tasks, buffers, symbols}, steering));
  }
  return report;
}

}  // namespace tilejit::explain
