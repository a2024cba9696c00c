#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "engine/call/dims.h"
#include "engine/engine.h"
#include "engine/function.h"
#include "engine/options.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/host_tensors.h"
#include "frontends/files/mapped_file.h"
#include "ir/graph/graph.h"

// The first steps of several commands.
namespace tilejit::cli {

// The text of the command's FILE. A model gives the graph of the layer that --layer chooses, for
// the types in the files of --in.
absl::StatusOr<std::string> ReadText(const Arguments& arguments);
// Whether the text is of the kind that starts with `keyword`, and not a graph.
bool OpensWith(absl::string_view text, absl::string_view keyword);
absl::StatusOr<ir::Graph> ReadGraph(const Arguments& arguments);
// Maps a FILE that is no model, and so takes no --layer.
absl::StatusOr<files::MappedFile> MapPlainFile(const Arguments& arguments);

// The engine's warnings go to standard error.
absl::StatusOr<engine::Engine> MakeEngine(engine::Options options);
absl::StatusOr<std::unique_ptr<engine::Function>> MakeFunction(const ir::Graph& graph,
                                                               engine::Options options);
// The same graph and threads on Eigen.
absl::StatusOr<std::unique_ptr<engine::Function>> MakeFallback(const ir::Graph& graph,
                                                               const engine::Options& options);

// The sizes that --dim gives.
using NamedSize = std::pair<std::string, int64_t>;
absl::StatusOr<NamedSize> ReadSize(const std::string& dim);
absl::StatusOr<engine::Dims> ReadDims(const ir::Graph& graph, absl::Span<const std::string> dims);

enum class Needed { kAll, kStatic };
// Fails with the --dim options to add, if some needed dimension has no size.
absl::Status RequireDims(const ir::Graph& graph, const engine::Dims& dims, Needed needed);

absl::StatusOr<HostTensors> AllocateOutputs(engine::Function& function,
                                            absl::Span<const engine::Tensor> inputs);

}  // namespace tilejit::cli
