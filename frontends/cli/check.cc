#include "backends/ascend/check/check.h"

#include <iostream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

#include "backends/ascend/ascend_backend.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/print.h"
#include "frontends/files/mapped_file.h"
#include "frontends/text/encoding.h"
#include "frontends/text/parse.h"
#include "ir/graph/specialize.h"
#include "ir/status.h"
#include "ir/tile/text.h"
#include "ir/tile/verify.h"

namespace tilejit::cli {
namespace {

constexpr size_t kMaxFileBytes = 64 << 20;

// In graph text the same word could only be a name that is being assigned.
bool OpensWith(absl::string_view text, absl::string_view keyword) {
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripAsciiWhitespace(line.substr(0, line.find('#')));
    if (line.empty()) continue;
    if (line.substr(0, line.find_first_of(" \t")) != keyword) return false;
    line = absl::StripLeadingAsciiWhitespace(line.substr(keyword.size()));
    return !absl::StartsWith(line, "=") && !absl::StartsWith(line, ",");
  }
  return false;
}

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
  TJ_ASSIGN_OR_RETURN(const files::MappedFile file, files::MapFile(arguments.file));
  if (file.bytes.size() > kMaxFileBytes) {
    return BadInput(file.path, ": 'check' reads text of at most ", kMaxFileBytes >> 20, " MiB");
  }
  TJ_ASSIGN_OR_RETURN(const std::string text, text::DecodeText(file.bytes, file.path));
  TJ_ASSIGN_OR_RETURN(const std::string what, CheckText(text, file.path));
  std::cout << file.path << ": " << what << "\n";
  return absl::OkStatus();
}

}  // namespace tilejit::cli
