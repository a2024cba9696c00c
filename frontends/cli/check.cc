#include "backends/ascend/check/check.h"

#include <iostream>
#include <string>

#include "backends/ascend/ascend_backend.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/print.h"
#include "frontends/cli/setup.h"
#include "frontends/text/parse.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"
#include "ir/tile/text.h"
#include "ir/tile/verify.h"

namespace tilejit::cli {
namespace {

// Returns what the text is.
absl::StatusOr<std::string> CheckText(absl::string_view text, absl::string_view file) {
  if (OpensWith(text, "tile_ir")) {
    TJ_ASSIGN_OR_RETURN(const ir::tile::Module module, ir::tile::ParseModule(text, file));
    TJ_RETURN_IF_ERROR(ir::tile::Verify(module, file));
    TJ_RETURN_IF_ERROR(ascend::CheckTileIr(module, file));
    return absl::StrCat("valid tile IR of ", Count(module.kernels.size(), "kernel"));
  }
  if (OpensWith(text, "program")) {
    TJ_RETURN_IF_ERROR(ascend::CheckProgramText(text, file));
    return "a valid Ascend program";
  }
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, text::ParseGraph(text, file));
  TJ_RETURN_IF_ERROR(ir::CheckGraph(graph));
  return absl::StrCat("a valid graph of ", Count(graph.inputs().size(), "input"), ", ",
                      Count(graph.calls().size(), "op"), " and ",
                      Count(graph.outputs().size(), "output"));
}

}  // namespace

absl::Status Check(const Arguments& arguments) {
  TJ_ASSIGN_OR_RETURN(const std::string text, ReadText(arguments));
  TJ_ASSIGN_OR_RETURN(const std::string what, CheckText(text, arguments.file));
  std::cout << arguments.file << ": " << what << "\n";
  return absl::OkStatus();
}

}  // namespace tilejit::cli
