#include "frontends/cli/outputs.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "cache/entry.h"
#include "cache/settings.h"
#include "frontends/cli/inputs.h"
#include "frontends/files/model_graph.h"
#include "frontends/files/tensor_store.h"
#include "frontends/files/write_file.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

bool HoldsOnlyResults(const std::string& path, const ir::Graph& graph) {
  files::TensorStore store;
  const auto names = store.Add(path);
  return names.ok() && !store.holds_checkpoint() &&
         std::ranges::all_of(*names, [&](absl::string_view name) {
           const auto is_read = [&](const auto& input) { return files::NameMatches(name, input); };
           return std::ranges::count(graph.outputs(), name, &ir::Graph::Output::name) > 0 &&
                  std::ranges::none_of(graph.inputs(), is_read);
         });
}

bool IsCacheEntry(const std::filesystem::path& target, const engine::Options& options) {
  if (!cache::IsEntryName(target.filename().string())) return false;
  auto settings = cache::ResolveSettings(options.cache_dir, options.cache_layers, /*max_bytes=*/1);
  if (!settings.ok()) return false;
  settings->layers.push_back(settings->folder);
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(target, error).parent_path();
  // A cache that others can write to keeps its entries one folder down.
  return std::ranges::any_of(settings->layers, [&](const std::string& cache) {
    return std::filesystem::equivalent(folder, cache, error) ||
           std::filesystem::equivalent(folder.parent_path(), cache, error);
  });
}

struct FoundOutput {
  std::string spelling;  // "--out y".
  files::Destination destination;
};

absl::Status CheckNotBehind(const std::string& input, absl::Span<const FoundOutput> outputs,
                            const ir::Graph* graph) {
  for (const std::string& file : files::FilesBehind(input)) {
    const std::optional<files::FileId> id = files::IdentifyFile(file);
    for (const auto& [spelling, destination] : outputs) {
      if (destination.is_stream || destination.id != id) continue;
      if (file != input && graph && HoldsOnlyResults(file, *graph)) continue;
      return BadInput(spelling, " would overwrite the input ", file, "; choose another file");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOutputs(const Arguments& arguments, absl::Span<const Output> outputs,
                          const ir::Graph* graph) {
  std::vector<FoundOutput> found;
  for (const auto& [option, path] : outputs) {
    if (path.empty()) continue;
    TJ_ASSIGN_OR_RETURN(const files::Destination destination, files::FindDestination(path));
    if (destination.is_device) continue;
    const std::string spelling = absl::StrCat(option, " ", path);
    for (const FoundOutput& other : found) {
      if (other.destination.id != destination.id) continue;
      return BadInput(other.spelling, " and ", spelling,
                      " go to the same place; give each its own file");
    }
    if (IsCacheEntry(destination.target, arguments.engine)) {
      return BadInput(spelling, " would overwrite an entry of the cache; choose another file");
    }
    found.push_back({spelling, destination});
  }
  if (found.empty()) return absl::OkStatus();
  TJ_RETURN_IF_ERROR(CheckNotBehind(arguments.file, found, graph));
  for (const std::string& input : arguments.inputs) {
    TJ_RETURN_IF_ERROR(CheckNotBehind(SplitInput(input).path, found, graph));
  }
  return absl::OkStatus();
}

bool IsStandardOutput(const std::string& path) {
  if (path.empty()) return false;
  const absl::StatusOr<files::Destination> destination = files::FindDestination(path);
  return destination.ok() && destination->is_standard_output;
}

}  // namespace tilejit::cli
