#include <iostream>

#include "frontends/cli/commands.h"
#include "frontends/cli/outputs.h"
#include "frontends/files/model_graph.h"
#include "frontends/files/write_file.h"
#include "ir/support/status.h"

namespace tilejit::cli {

absl::Status WriteGraph(const Arguments& arguments) {
  TJ_RETURN_IF_ERROR(CheckOutputs(arguments, {{"--out", arguments.out}}));
  TJ_ASSIGN_OR_RETURN(const std::string text,
                      files::ModelGraphText(arguments.file, arguments.layer));
  if (!arguments.out.empty()) return files::WriteFile(arguments.out, {text});
  std::cout << text;
  return absl::OkStatus();
}

}  // namespace tilejit::cli
