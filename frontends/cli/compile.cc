#include <filesystem>
#include <iostream>

#include "frontends/cli/commands.h"
#include "frontends/cli/outputs.h"
#include "frontends/cli/progress.h"
#include "frontends/cli/setup.h"
#include "frontends/files/write_file.h"
#include "ir/graph/print.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

absl::Status WriteListings(absl::Span<const Listing> listings, const Arguments& arguments) {
  const std::filesystem::path folder = arguments.out;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return BadInput(folder.string(), ": cannot make this folder: ", error.message());
  std::vector<Output> outputs;
  for (const Listing& listing : listings) outputs.push_back({"--out", folder / listing.file_name});
  TJ_RETURN_IF_ERROR(CheckOutputs(arguments, outputs));
  for (const Listing& listing : listings) {
    const std::string path = folder / listing.file_name;
    TJ_RETURN_IF_ERROR(files::WriteFile(path, {listing.text}));
    std::cout << path << "\n";
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Listing>> Emit(const engine::Function& function,
                                          const engine::Dims& dims, absl::string_view stage) {
  const ir::Graph& graph = function.graph();
  const absl::Status sized = RequireDims(graph, dims, Needed::kStatic);
  if (sized.ok()) {
    const Progress progress("compiling");
    return function.Emit(dims, stage);
  }
  if (stage != "graph") return sized;
  // Graph text alone can leave a static dimension open.
  std::vector<ir::DimBinding> bindings;
  for (size_t dim = 0; dim < graph.dim_names().size(); ++dim) {
    bindings.push_back({graph.is_dynamic(dim) || !dims.value(dim), dims.value(dim).value_or(0)});
  }
  return std::vector<Listing>{{"graph.tj", ir::PrintGraph(graph, bindings)}};
}

}  // namespace

absl::Status Compile(const Arguments& arguments) {
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, ReadGraph(arguments));
  TJ_ASSIGN_OR_RETURN(const auto function, MakeFunction(graph, arguments.engine));
  TJ_ASSIGN_OR_RETURN(const engine::Dims dims, ReadDims(function->graph(), arguments.dims));
  TJ_ASSIGN_OR_RETURN(const std::vector<Listing> listings, Emit(*function, dims, arguments.stage));
  if (!arguments.out.empty() && !IsStandardOutput(arguments.out)) {
    return WriteListings(listings, arguments);
  }
  TJ_RETURN_IF_ERROR(CheckOutputs(arguments, {{"--out", arguments.out}}));
  for (const Listing& listing : listings) std::cout << listing.text;
  return absl::OkStatus();
}

}  // namespace tilejit::cli
