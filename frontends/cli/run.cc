#include <algorithm>
#include <iostream>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "frontends/cli/commands.h"
#include "frontends/cli/compare.h"
#include "frontends/cli/elements.h"
#include "frontends/cli/inputs.h"
#include "frontends/cli/outputs.h"
#include "frontends/cli/print.h"
#include "frontends/cli/progress.h"
#include "frontends/cli/ranks.h"
#include "frontends/cli/setup.h"
#include "frontends/files/mapped_file.h"
#include "frontends/files/safetensors.h"
#include "frontends/files/write_file.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

constexpr int64_t kTraceEvents = 1 << 16;

struct Outcome {
  engine::Communicator* communicator = nullptr;  // If there are other ranks.
  HostTensors outputs;
  engine::Counters counters;
  int64_t sent_bytes = 0;
  std::vector<Difference> differences;  // With --compare, one per output.
};

bool IsSimulated(engine::Target target) {
  return target == engine::Target::kA2a3Sim || target == engine::Target::kA5Sim;
}

absl::StatusOr<HostTensors> Call(engine::Function& function,
                                 absl::Span<const engine::Tensor> inputs,
                                 engine::Communicator* communicator) {
  const Progress progress([&function] {
    return absl::StrCat("running, after ", Count(function.counters().compiles, "compile"));
  });
  TJ_ASSIGN_OR_RETURN(HostTensors outputs,
                      OrWithdraw(communicator, AllocateOutputs(function, inputs)));
  TJ_RETURN_IF_ERROR(function.Run(inputs, outputs.views(), {.communicator = communicator}));
  return outputs;
}

absl::Status CompareWithFallback(const ir::Graph& graph, const Arguments& arguments,
                                 const Inputs& inputs, Outcome& outcome) {
  TJ_ASSIGN_OR_RETURN(const auto fallback,
                      OrWithdraw(outcome.communicator, MakeFallback(graph, arguments.engine)));
  TJ_ASSIGN_OR_RETURN(const HostTensors reference,
                      Call(*fallback, inputs.tensors(), outcome.communicator));
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    outcome.differences.push_back(Compare(outcome.outputs.views()[i], reference.views()[i]));
  }
  return absl::OkStatus();
}

std::string Report(const Outcome& outcome) {
  const engine::Counters& counters = outcome.counters;
  JsonObject report;
  report.AddText("target", engine::Name(counters.target));
  report.AddCount("compiles", counters.compiles);
  report.AddCount("cache_hits", counters.cache_hits);
  report.AddCount("fallbacks", counters.fallbacks);
  if (counters.fallbacks > 0) report.AddText("fallback_reason", counters.fallback_reason);
  report.AddCount("launches", counters.launches);
  report.AddNumber("compile_ms", counters.compile_ms);
  report.AddNumber("load_ms", counters.load_ms);
  report.AddNumber("run_ms", counters.run_ms);
  if (IsSimulated(counters.target)) report.AddCount("cycles", counters.cycles);
  if (const engine::Communicator* communicator = outcome.communicator) {
    report.AddCount("rank", communicator->rank());
    report.AddCount("ranks", communicator->ranks());
    report.AddCount("sent_bytes", outcome.sent_bytes);
  }
  if (const std::vector<Difference>& all = outcome.differences; !all.empty()) {
    report.AddNumber("max_abs_error", std::ranges::max(all, {}, &Difference::max_abs).max_abs);
    report.AddNumber("relative_error", std::ranges::max(all, {}, &Difference::relative).relative);
  }
  return report.ToString();
}

std::string FirstValues(const engine::Tensor& tensor) {
  constexpr int64_t kShown = 6;
  const int64_t count = files::ElementCount(tensor.shape);
  const int digits = ir::IsFloat(tensor.dtype) || ir::IsQuantized(tensor.dtype) ? 5 : 19;
  std::vector<std::string> values;
  for (int64_t i = 0; i < std::min(count, kShown); ++i) {
    values.push_back(absl::StrFormat("%.*g", digits, LoadElement(tensor, i)));
  }
  if (count > kShown) values.push_back("...");
  return absl::StrJoin(values, ", ");
}

void PrintTensors(const ir::Graph& graph, const Inputs& inputs, const Outcome& outcome) {
  Table table;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const engine::Tensor& tensor = inputs.tensors()[i];
    table.push_back({graph.inputs()[i].is_weight ? "weight" : "input", graph.inputs()[i].name,
                     files::Describe(tensor.dtype, tensor.shape), inputs.origin(i)});
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const engine::Tensor& tensor = outcome.outputs.views()[i];
    table.push_back({"output", graph.outputs()[i].name, files::Describe(tensor.dtype, tensor.shape),
                     FirstValues(tensor)});
  }
  PrintTable(table);
}

void PrintSummary(const ir::Graph& graph, const Outcome& outcome) {
  const engine::Counters& counters = outcome.counters;
  std::cout << "\nRan on " << engine::Name(counters.target) << " in "
            << Milliseconds(counters.run_ms);
  if (IsSimulated(counters.target)) std::cout << " (" << Count(counters.cycles, "cycle") << ")";
  if (const engine::Communicator* communicator = outcome.communicator) {
    std::cout << ", as rank " << communicator->rank() << " of " << communicator->ranks();
  }
  if (counters.fallbacks > 0) std::cout << ", as the fallback";
  if (counters.target != engine::Target::kEigen) {
    std::cout << ", after " << Count(counters.compiles, "compile") << " and "
              << Count(counters.cache_hits, "cache hit") << " in "
              << Milliseconds(counters.compile_ms + counters.load_ms);
  }
  std::cout << ".\n";
  for (size_t i = 0; i < outcome.differences.size(); ++i) {
    std::cout << absl::StrFormat("Against eigen, %s differs by %.2g at most, %.2g relative.\n",
                                 graph.outputs()[i].name, outcome.differences[i].max_abs,
                                 outcome.differences[i].relative);
  }
}

absl::Status WriteOutputs(const ir::Graph& graph, const Outcome& outcome, const std::string& path) {
  std::vector<files::NamedTensor> tensors;
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    tensors.push_back({graph.outputs()[i].name, outcome.outputs.views()[i]});
  }
  return files::WriteSafetensors(path, std::move(tensors));
}

absl::Status WriteIfNamed(const std::string& path, const absl::StatusOr<std::string>& text) {
  if (path.empty()) return absl::OkStatus();
  return text.ok() ? files::WriteFile(path, {*text}) : text.status();
}

}  // namespace

absl::Status Run(const Arguments& given) {
  const Arguments arguments = ForThisRank(given);
  if (absl::EndsWith(arguments.out, ".npy") || absl::EndsWith(arguments.out, ".npz")) {
    return BadInput("--out ", arguments.out,
                    ": outputs are written as safetensors; name the file so");
  }
  const Output outputs[] = {{"--out", arguments.out},
                            {"--report", arguments.report},
                            {"--trace", arguments.trace},
                            {"--record", arguments.record}};
  const absl::StatusOr<ir::Graph> read = ReadGraph(arguments);
  // Before MPI opens descriptors of its own, which /dev/fd/N could name.
  const absl::Status writable = CheckOutputs(arguments, outputs, read.ok() ? &*read : nullptr);
  TJ_ASSIGN_OR_RETURN(const auto communicator, JoinRanks(given, read, outputs));
  const ir::Graph& graph = *read;
  const auto step = [&](auto result) { return OrWithdraw(communicator.get(), std::move(result)); };
  TJ_RETURN_IF_ERROR(step(writable));
  engine::Options options = arguments.engine;
  options.record = !arguments.record.empty();
  options.trace_events = arguments.trace.empty() ? 0 : kTraceEvents;
  TJ_ASSIGN_OR_RETURN(const engine::Engine engine, step(MakeEngine(options)));
  TJ_ASSIGN_OR_RETURN(const auto function, step(engine.MakeFunction(graph)));
  TJ_ASSIGN_OR_RETURN(Inputs inputs, step(Inputs::Load(graph, arguments, communicator.get())));
  if (arguments.pack) TJ_RETURN_IF_ERROR(step(inputs.PackFor(*function)));
  Outcome outcome{communicator.get()};
  const int64_t sent_before = communicator ? communicator->sent_bytes() : 0;
  TJ_ASSIGN_OR_RETURN(outcome.outputs, Call(*function, inputs.packed(), communicator.get()));
  if (communicator) outcome.sent_bytes = communicator->sent_bytes() - sent_before;
  outcome.counters = function->counters();
  if (arguments.compare) TJ_RETURN_IF_ERROR(CompareWithFallback(graph, arguments, inputs, outcome));
  TJ_RETURN_IF_ERROR(files::CheckMappedFilesUnchanged());

  // The outputs are written last, so that no later step can fail a run that has replaced them.
  TJ_RETURN_IF_ERROR(WriteIfNamed(arguments.trace, engine.TraceJson()));
  TJ_RETURN_IF_ERROR(WriteIfNamed(arguments.record, engine.Recorded()));
  TJ_RETURN_IF_ERROR(WriteIfNamed(arguments.report, Report(outcome)));
  if (!arguments.out.empty()) TJ_RETURN_IF_ERROR(WriteOutputs(graph, outcome, arguments.out));
  if (std::ranges::none_of(outputs, IsStandardOutput, &Output::path)) {
    PrintTensors(graph, inputs, outcome);
    PrintSummary(graph, outcome);
  }
  return absl::OkStatus();
}

}  // namespace tilejit::cli
