#include <iostream>
#include <optional>
#include <utility>

#include "absl/strings/match.h"

#include "frontends/cli/commands.h"
#include "frontends/cli/outputs.h"
#include "frontends/cli/print.h"
#include "frontends/cli/progress.h"
#include "frontends/cli/setup.h"
#include "frontends/files/mapped_file.h"
#include "frontends/files/model_graph.h"
#include "frontends/files/write_file.h"
#include "frontends/text/parse.h"
#include "frontends/warm/parse_list.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

absl::StatusOr<engine::WarmList> ListOfGraph(ir::Graph graph, const Arguments& arguments) {
  TJ_ASSIGN_OR_RETURN(const engine::Dims dims, ReadDims(graph, arguments.dims));
  TJ_RETURN_IF_ERROR(RequireDims(graph, dims, Needed::kStatic));
  engine::WarmCall dense;
  for (int dim = 0; dim < graph.dim_names().size(); ++dim) {
    const auto kind = graph.is_dynamic(dim) ? engine::WarmSize::kUpTo : engine::WarmSize::kExactly;
    const std::optional<int64_t> size = dims.value(dim);
    dense.dims.push_back(size ? engine::WarmSize{kind, *size} : engine::kAnySize);
  }
  std::vector<engine::WarmCall> calls = {dense};
  // A checkpoint that stores each expert by itself gives these as tables of slices.
  engine::WarmCall sliced = dense;
  for (const ir::Graph::Input& input : graph.inputs()) {
    sliced.inputs.push_back({.sliced = absl::StrContains(input.source, "{e}")});
  }
  if (std::ranges::any_of(sliced.inputs, &ir::Storage::sliced)) calls.push_back(sliced);
  return engine::WarmList{{std::move(graph), std::move(calls)}};
}

absl::StatusOr<engine::WarmList> ReadListOrGraph(const Arguments& arguments) {
  if (files::NamesModel(arguments.file)) {
    TJ_ASSIGN_OR_RETURN(ir::Graph graph, ReadGraph(arguments));
    return ListOfGraph(std::move(graph), arguments);
  }
  TJ_ASSIGN_OR_RETURN(const files::MappedFile file, MapPlainFile(arguments));
  if (!warm::IsList(file.bytes)) {
    TJ_ASSIGN_OR_RETURN(ir::Graph graph, text::ParseGraph(file.bytes, arguments.file));
    return ListOfGraph(std::move(graph), arguments);
  }
  if (!arguments.dims.empty()) {
    return BadInput(arguments.file, ": a warm-up list has its own sizes; leave out --dim");
  }
  return warm::ParseList(file.bytes, arguments.file);
}

absl::StatusOr<engine::WarmReport> WarmAll(const engine::Engine& engine,
                                           const engine::WarmList& list) {
  const Progress progress(
      [&engine] { return absl::StrCat("warming specialization ", engine.counters().loaded + 1); });
  engine::WarmReport report;
  TJ_RETURN_IF_ERROR(engine.Warm(list, report));
  return report;
}

void PrintWarmReport(const engine::WarmReport& report, const Arguments& arguments) {
  if (arguments.json) {
    JsonObject object;
    object.AddCount("specializations", report.specializations);
    object.AddCount("compiles", report.compiles);
    object.AddCount("cache_hits", report.cache_hits);
    object.AddCount("refusals", report.refusals);
    std::cout << object.ToString();
  } else if (!IsStandardOutput(arguments.out)) {
    std::cout << Count(report.specializations, "specialization") << " ready, after "
              << Count(report.compiles, "compile") << " and "
              << Count(report.cache_hits, "cache hit") << ".\n";
  }
  if (report.refusals > 0) {
    PrintMessage("warning",
                 absl::StrCat("the target has no code for ", Count(report.refusals, "call"),
                              ", which will fall back; --fallback never shows why"));
  }
}

}  // namespace

absl::Status Warm(const Arguments& arguments) {
  TJ_RETURN_IF_ERROR(
      CheckOutputs(arguments, {{"--out", arguments.out}, {"--json", arguments.json ? "-" : ""}}));
  TJ_ASSIGN_OR_RETURN(const engine::WarmList list, ReadListOrGraph(arguments));
  TJ_ASSIGN_OR_RETURN(const engine::Engine engine, MakeEngine(arguments.engine));
  TJ_ASSIGN_OR_RETURN(const engine::WarmReport report, WarmAll(engine, list));
  if (const int64_t unsaved = engine.counters().cache_write_failures; unsaved > 0) {
    return absl::UnavailableError(Count(unsaved, "specialization") + " could not be saved");
  }
  if (!arguments.out.empty()) {
    TJ_RETURN_IF_ERROR(files::WriteFile(arguments.out, {engine::PrintWarmList(list)}));
  }
  PrintWarmReport(report, arguments);
  return absl::OkStatus();
}

}  // namespace tilejit::cli
