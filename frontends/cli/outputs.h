#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"

#include "frontends/cli/commands.h"
#include "ir/graph/graph.h"

// The files that a command writes.
namespace tilejit::cli {

struct Output {
  const char* option;
  std::string path;  // Empty if the option was not given.
};

// Fails if an output cannot be written, or if under any name it is another output, one of the
// command's inputs or an entry of the cache. A file of an input folder that holds only the results
// of `graph` may be replaced.
absl::Status CheckOutputs(const Arguments& arguments, absl::Span<const Output> outputs,
                          const ir::Graph* graph = nullptr);

// If so, the command must print nothing else there.
bool IsStandardOutput(const std::string& path);

}  // namespace tilejit::cli
