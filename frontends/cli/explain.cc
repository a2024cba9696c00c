#include "frontends/cli/explain/explain.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <map>

#include "absl/strings/str_format.h"

#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/costs.h"
#include "engine/targets.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/explain/page.h"
#include "frontends/cli/inputs.h"
#include "frontends/cli/outputs.h"
#include "frontends/cli/print.h"
#include "frontends/cli/progress.h"
#include "frontends/cli/setup.h"
#include "frontends/files/mapped_file.h"
#include "frontends/files/write_file.h"
#include "frontends/text/parse.h"
#include "ir/graph/ranks.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

using explain::KernelReport;
using explain::Report;

absl::StatusOr<Report> MakeReport(const Arguments& arguments) {
  TJ_RETURN_IF_ERROR(engine::CheckOptions(arguments.engine));
  const Progress progress("compiling and timing");
  TJ_ASSIGN_OR_RETURN(std::string text, ReadText(arguments));
  if (OpensWith(text, "program")) {
    std::map<std::string, int64_t> sizes;
    for (const std::string& dim : arguments.dims) {
      TJ_ASSIGN_OR_RETURN(const NamedSize size, ReadSize(dim));
      sizes[size.first] = size.second;
    }
    return explain::ExplainProgram(text, arguments.file, sizes, arguments.engine.cores);
  }
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, text::ParseGraph(text, arguments.file));
  if (ir::SpansRanks(graph)) {
    return Refused(
        "explain follows one device, and this graph exchanges data with other ranks; "
        "explain the graph without its sharding");
  }
  TJ_ASSIGN_OR_RETURN(Inputs inputs, Inputs::Find(graph, arguments));
  TJ_RETURN_IF_ERROR(RequireDims(graph, inputs.dims(), Needed::kAll));
  const auto fill = [&](const std::vector<bool>& wanted) {
    return inputs.DrawMissing(*arguments.seed, wanted);
  };
  const auto with = [&](const char* choice) {
    return std::ranges::count(arguments.without, choice) == 0;
  };
  TJ_ASSIGN_OR_RETURN(
      Report report,
      explain::ExplainGraph(
          {graph,
           inputs.dims(),
           arguments.engine,
           arguments.pack,
           inputs.tensors(),
           fill,
           {.mixed = with("mixing"), .merged = with("merging"), .folds_rows = with("folding")}}));
  report.text = std::move(text);
  return report;
}

// A file that nobody named is replaced only if it is an earlier page.
absl::StatusOr<std::string> PagePath(const Arguments& arguments) {
  if (!arguments.out.empty()) return arguments.out;
  const std::string path = std::filesystem::path(arguments.file).stem().string() + ".html";
  const absl::StatusOr<files::MappedFile> old = files::MapFile(path);
  std::error_code error;
  if (old.ok() ? explain::IsPage(old->bytes) : !std::filesystem::exists(path, error)) return path;
  return BadInput(path,
                  " exists, and is not one of this command's pages; choose a file with --out");
}

std::string Percent(double share) { return absl::StrFormat("%.0f%%", 100 * share); }
std::string Microseconds(double seconds) { return absl::StrFormat("%.1f us", seconds * 1e6); }

std::string BusyPipes(const ascend::sim::Phase& profile) {
  std::string text;
  for (ascend::Core kind : {ascend::Core::kCube, ascend::Core::kVector}) {
    if (std::ranges::count(profile.cores, kind, [](auto& core) { return core.id.kind; }) == 0) {
      continue;
    }
    absl::StrAppend(&text, Name(kind), ": ");
    for (int i = 0; i < ascend::kCount<ascend::Pipe>; ++i) {
      const auto pipe = static_cast<ascend::Pipe>(i);
      if (!HasPipe(kind, pipe)) continue;
      absl::StrAppend(&text, Name(pipe), " ", Percent(profile.Utilization(kind, pipe)), " ");
    }
  }
  return text;
}

void PrintSummary(const Report& report) {
  const std::string how = report.modelled() ? "modelled" : "measured";
  Table table = {{"kernel", "tasks", how, "roofline"}};
  if (report.modelled()) table[0].insert(table[0].end(), {"HBM", "limit", "busy"});
  for (const KernelReport& kernel : report.kernels) {
    table.push_back({kernel.name, absl::StrCat(kernel.tasks), Microseconds(kernel.seconds),
                     Microseconds(report.roofs.LeastSeconds(kernel.work))});
    if (!kernel.profile) continue;
    table.back().insert(table.back().end(),
                        {absl::StrFormat("%.1f MB", kernel.profile->hbm_bytes / 1e6),
                         Bottleneck(report, kernel), BusyPipes(*kernel.profile)});
  }
  PrintTable(table);
  std::cout << "\nOne call: " << Microseconds(report.seconds()) << ", " << how << ".";
  const double least = report.roofs.LeastSeconds(report.work);
  if (least > 0 && report.seconds() > 0) {
    std::cout << " Its roofline is " << Microseconds(least) << ", so it reaches "
              << Percent(least / report.seconds()) << ".";
  }
  std::cout << "\n";
}

void PrintFigures(const Report& report) {
  JsonObject json;
  json.AddText("target", report.target);
  json.AddText("timing", report.modelled() ? "modelled" : "measured");
  json.AddCount("launches", report.launches());
  json.AddNumber("ms", report.seconds() * 1e3);
  if (report.modelled()) {
    const ascend::ChipRates& rates = ascend::RatesOf(report.program->chip);
    json.AddCount("cycles", std::llround(report.seconds() * rates.cycles_per_second));
    double dearest = 0;
    for (const KernelReport& kernel : report.kernels)
      dearest = std::max(dearest, kernel.launch_seconds);
    json.AddNumber("launch_ms", dearest * 1e3);
  }
  int64_t used = 0, most = 0;
  for (const auto& [sort, rows] : report.routing) {
    used += std::ssize(rows) - std::ranges::count(rows, 0);
    most = std::max(most, std::ranges::max(rows));
  }
  json.AddCount("experts_used", used);
  json.AddCount("most_rows", most);
  json.AddCount("operations", std::llround(report.work.total_operations()));
  json.AddCount("bytes", std::llround(report.work.bytes));
  json.AddNumber("matmul_ms", report.roofs.MatmulSeconds(report.work) * 1e3);
  json.AddNumber("memory_ms", report.roofs.MemorySeconds(report.work) * 1e3);
  json.AddNumber("roofline_ms", report.roofs.LeastSeconds(report.work) * 1e3);
  std::cout << json.ToString();
}

}  // namespace

absl::Status Explain(const Arguments& arguments) {
  std::string page;
  if (!arguments.json || !arguments.out.empty()) {
    TJ_ASSIGN_OR_RETURN(page, PagePath(arguments));
  }
  TJ_RETURN_IF_ERROR(
      CheckOutputs(arguments, {{"--out", page}, {"--json", arguments.json ? "-" : ""}}));
  TJ_ASSIGN_OR_RETURN(const Report report, MakeReport(arguments));
  const bool summarizes = !arguments.json && !IsStandardOutput(page);
  if (report.failure.ok() && arguments.json) PrintFigures(report);
  if (report.failure.ok() && summarizes) PrintSummary(report);
  if (!page.empty()) TJ_RETURN_IF_ERROR(files::WriteFile(page, {explain::MakePage(report)}));
  if (summarizes) PrintTable({{"Wrote " + page}});
  return report.failure;
}

}  // namespace tilejit::cli
