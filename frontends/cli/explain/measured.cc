#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

#include "backends/cpu/cpu_backend.h"
#include "engine/engine.h"
#include "engine/observe/trace.h"
#include "engine/threads/thread_pool.h"
#include "frontends/cli/explain/call.h"
#include "frontends/text/parse.h"
#include "ir/support/status.h"

namespace tilejit::explain {
namespace {

constexpr int kFewestRuns = 3;
constexpr int kMostRuns = 200;
constexpr int64_t kBudgetNs = 200'000'000;

// Runs the steps in turn, over and over, and gives each entry of the report its step's median.
absl::Status TimeSteps(absl::FunctionRef<absl::Status(int step)> run, Report& report) {
  std::vector<std::vector<int64_t>> times(report.kernels.size());
  for (int step = 0; step < times.size(); ++step) TJ_RETURN_IF_ERROR(run(step));
  const int64_t deadline = engine::Now() + kBudgetNs;
  for (int i = 0; i < kFewestRuns || (i < kMostRuns && engine::Now() < deadline); ++i) {
    for (int step = 0; step < times.size(); ++step) {
      const int64_t start = engine::Now();
      TJ_RETURN_IF_ERROR(run(step));
      times[step].push_back(engine::Now() - start);
    }
  }
  for (int step = 0; step < times.size(); ++step) {
    std::ranges::sort(times[step]);
    report.kernels[step].seconds = times[step][times[step].size() / 2] * 1e-9;
  }
  return absl::OkStatus();
}

// A kernel's listing runs from its name to the next kernel's, so it takes in the helpers that it
// was the first to call.
void AddListing(absl::string_view title, absl::string_view text, const ir::Plan& plan,
                Report& report) {
  size_t next = 0;
  int number = 0;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    if (next < plan.launches.size()) {
      const std::string& name = plan.launches[next].name;
      if (absl::StartsWith(line, name + ":") ||
          (absl::StartsWith(line, "define ") && absl::StrContains(line, "@" + name + "("))) {
        report.kernels[next++].excerpts.push_back({std::string(title), "", number});
      }
    }
    if (next > 0) absl::StrAppend(&report.kernels[next - 1].excerpts.back().text, line, "\n");
  }
}

absl::Status MeasureFallback(Call& call, Report& report) {
  const Subject& subject = call.subject();
  const ir::Plan none;
  TJ_RETURN_IF_ERROR(call.Allocate(none, [](ir::BufferRef) { return true; }));
  std::vector<engine::Tensor> outputs;
  for (const ir::Parameter& output : call.graph().outputs) {
    const auto [dtype, shape] = engine::TypeOf(output, call.symbols());
    outputs.push_back({dtype, shape, call.output(outputs.size()).data});
  }
  TJ_ASSIGN_OR_RETURN(const engine::Engine engine, engine::Engine::Create(subject.options));
  TJ_ASSIGN_OR_RETURN(const auto function, engine.MakeFunction(subject.graph));
  TJ_RETURN_IF_ERROR(function->Run(subject.inputs, outputs));
  const std::vector<std::vector<int64_t>> rows = function->counters().expert_rows;
  for (ir::NodeId id = 0; id < call.graph().nodes.size(); ++id) {
    const size_t sort = report.routing.size();
    if (call.graph().nodes[id].As<ir::primitive::GroupBy>() && sort < rows.size()) {
      report.routing[id] = rows[sort];
    }
  }
  report.kernels.push_back(
      {.name = "fallback", .tasks = 1, .schedule = {{"Fusion", "none: ops run one by one"}}});
  for (int i = 0; i < report.calls.size(); ++i) report.kernels[0].calls.push_back(i);
  return TimeSteps([&](int) { return function->Run(subject.inputs, outputs); }, report);
}

// Times a matmul of `rows` rows by a weight of `columns` x 1,024.
absl::StatusOr<Report> Probe(ir::DType dtype, int rows, int columns, engine::Options options) {
  constexpr int64_t kDepth = 1024, kHugePage = 2 << 20;
  const std::string text = absl::StrFormat(
      "input x: %1$s[%2$d, %4$d]\nweight w: %1$s[%3$d, %4$d]\noutput y = linear(x, w)",
      ir::Name(dtype), rows, columns, kDepth);
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, text::ParseGraph(text, "probe"));
  const int64_t bytes = ir::RoundUp(std::max(rows, columns) * kDepth * ByteSize(dtype), kHugePage);
  const std::unique_ptr<void, decltype(&std::free)> memory(std::aligned_alloc(kHugePage, bytes),
                                                           &std::free);
  if (memory == nullptr) return absl::ResourceExhaustedError("out of memory");
  madvise(memory.get(), bytes, MADV_HUGEPAGE);  // As the tool's own tensors have.
  std::memset(memory.get(), 0x3c, bytes);       // An ordinary number in every type.
  const engine::Tensor inputs[] = {{dtype, {rows, kDepth}, memory.get()},
                                   {dtype, {columns, kDepth}, memory.get()}};
  options.target = engine::Target::kCpu;
  const auto filled = [](const std::vector<bool>&) { return absl::OkStatus(); };
  return TimeGraph({graph, engine::Dims(graph), options, /*pack=*/rows > 1, inputs, filled});
}

}  // namespace

absl::StatusOr<Parts> Measure(const Backend* backend, Call& call, Report& report) {
  const engine::Options& options = call.subject().options;
  const std::unique_ptr<TaskPool> pool = engine::MakeThreadPool(options.threads);
  report.cores = pool->workers();
  Parts parts;
  if (backend == nullptr) {
    TJ_RETURN_IF_ERROR(MeasureFallback(call, report));
    return parts;
  }
  const CompileOptions how{options.batch_invariant, options.tune};
  TJ_ASSIGN_OR_RETURN(const Compiled compiled, backend->Compile(call.graph(), how));
  TJ_ASSIGN_OR_RETURN(const std::unique_ptr<LoadedCode> code, backend->Load(compiled.code));
  const ir::Plan& plan = compiled.plan;
  parts.launches = plan.launches;
  for (int i = 0; i < plan.launches.size(); ++i) {
    parts.rows.push_back({i});
    report.kernels.push_back({.launch = i});
  }
  TJ_ASSIGN_OR_RETURN(const cpu::Isa isa, cpu::HostIsa(options.cpu_isa));
  TJ_ASSIGN_OR_RETURN(ir::Lowered lowered, cpu::LowerFor(isa, call.graph(), how));
  parts.module = std::move(lowered.module);
  for (const auto& [stage, title] : {std::pair("asm", "Assembly"), {"llvm", "LLVM IR"}}) {
    TJ_ASSIGN_OR_RETURN(const auto listings, backend->Emit(call.graph(), how, stage));
    AddListing(title, listings[0].text, plan, report);
  }

  TJ_RETURN_IF_ERROR(call.Allocate(plan, [](ir::BufferRef) { return true; }));
  TJ_ASSIGN_OR_RETURN(void* scratch, call.NewMemory(code->scratch_bytes() * pool->workers()));
  std::vector<std::vector<Buffer>> buffers;
  for (const ir::Plan::Launch& launch : plan.launches) buffers.push_back(call.BuffersOf(launch));
  const auto run = [&](int i) -> absl::Status {
    const int64_t tasks = plan.launches[i].TaskCount(call.symbols());
    if (tasks == 0) return absl::OkStatus();
    TJ_RETURN_IF_ERROR(code->Launch(
        {i, tasks, buffers[i], call.symbols(), pool.get(), static_cast<std::byte*>(scratch)}));
    return call.CheckIds(plan.launches[i]);
  };
  TJ_RETURN_IF_ERROR(TimeSteps(run, report));
  report.routing = call.FindRouting();
  return parts;
}

absl::StatusOr<Roofs> MeasureRoofs(const engine::Options& options, const Work& work) {
  TJ_ASSIGN_OR_RETURN(const Report stream, Probe(ir::DType::kF32, 1, 65536, options));
  Roofs roofs{.bytes = stream.work.bytes / stream.seconds()};
  for (const auto& [dtype, count] : work.operations) {
    const ir::DType plain = ir::IsQuantized(dtype) ? ir::DType::kI8 : dtype;
    TJ_ASSIGN_OR_RETURN(const Report matmul, Probe(plain, 512 * stream.cores, 1024, options));
    roofs.operations[dtype] = matmul.work.total_operations() / matmul.seconds();
  }
  return roofs;
}

}  // namespace tilejit::explain
