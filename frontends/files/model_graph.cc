#include "frontends/files/model_graph.h"

#include <filesystem>
#include <vector>

#include "absl/strings/match.h"

#include "frontends/files/checkpoint.h"
#include "frontends/files/gguf.h"
#include "frontends/files/gguf_layer.h"
#include "frontends/files/json.h"
#include "frontends/files/model_config.h"
#include "frontends/files/model_quantization.h"
#include "frontends/files/model_tensors.h"
#include "frontends/text/parse.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

namespace fs = std::filesystem;

bool IsModelFolder(const std::string& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

// A config under another name may lie beside another model's files.
std::optional<fs::path> ModelFolder(const fs::path& path) {
  if (IsModelFolder(path)) return path;
  if (path.filename() != kConfigFile) return std::nullopt;
  return path.has_parent_path() ? path.parent_path() : ".";
}

// A graph needs no weights, so they may be absent or not yet downloaded.
TensorStore OwnTensors(const std::optional<fs::path>& model) {
  TensorStore store;
  if (!model || !store.Add(*model).ok()) return {};
  return store;
}

std::vector<std::string> ModelFiles(const fs::path& folder) {
  const std::vector<std::string> none;
  std::vector<std::string> files = ListCheckpoint(folder).value_or(none);
  files.push_back(folder / kConfigFile);
  files.push_back(folder / kWeightsFile);  // A new one would be read in place of the shards.
  for (const std::string& file : FilesEndingIn(folder, "").value_or(none)) {
    const std::string name = fs::path(file).filename();
    if (name.ends_with(".safetensors") || name.ends_with(".gguf") ||
        absl::EndsWith(name, kIndexSuffix) || IsQuantizationFile(name)) {
      files.push_back(file);
    }
  }
  return files;
}

void TakeInputType(TensorStore& given, MoeLayer& layer) {
  const auto x = given.Find({.name = "x", .dtype = layer.dtype});
  if (x.ok() && *x && IsFloat((*x)->tensor.dtype)) layer.dtype = (*x)->tensor.dtype;
}

absl::StatusOr<std::string> CheckedGraphText(const MoeLayer& layer) {
  std::string text = PrintLayerGraph(layer);
  // The ops know best which sizes go together.
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, text::ParseGraph(text, "its graph"));
  TJ_RETURN_IF_ERROR(ir::CheckGraph(graph));
  return text;
}

}  // namespace

bool NamesModel(const std::string& path) {
  return IsModelFolder(path) || absl::EndsWithIgnoreCase(path, ".json") || NamesGguf(path);
}

TensorStore ModelTensors(const std::string& path) {
  return OwnTensors(NamesGguf(path) ? path : ModelFolder(path));
}

absl::StatusOr<std::string> ModelGraphText(const std::string& path, const LayerChoice& choice,
                                           TensorStore given) {
  const std::string file = IsModelFolder(path) ? (fs::path(path) / kConfigFile).string() : path;
  const auto in_file = [&](auto result) -> decltype(result) {
    if (result.ok()) return result;
    return Prefixed(result.status(), file, ": ");
  };
  if (NamesGguf(path)) {
    TJ_ASSIGN_OR_RETURN(MoeLayer layer, ReadGgufLayer(path, choice));
    TakeInputType(given, layer);
    return in_file(CheckedGraphText(layer));
  }
  if (std::error_code error; IsModelFolder(path) && !fs::exists(file, error)) {
    if (const auto found = FilesEndingIn(path, ".gguf"); found.ok() && !found->empty()) {
      return BadInput(path, ": it has no config.json; give a GGUF file itself, such as ",
                      found->front());
    }
  }
  TJ_ASSIGN_OR_RETURN(const std::string json, ReadJsonFile(file, kMaxConfigBytes));
  const std::optional<fs::path> folder = ModelFolder(path);
  TJ_ASSIGN_OR_RETURN(const ModelConfig config, in_file(ReadModelConfig(json, folder, choice)));
  const bool is_given = HoldsLayer(given, config);
  TensorStore own = is_given ? TensorStore() : OwnTensors(folder);
  TJ_ASSIGN_OR_RETURN(MoeLayer layer,
                      in_file(BindLayerTensors(config, is_given ? given : own, choice.dtype)));
  TakeInputType(given, layer);
  return in_file(CheckedGraphText(layer));
}

std::set<std::string> FilesBehind(const std::string& path) {
  const std::optional<fs::path> folder = ModelFolder(path);
  std::set<std::string> files;
  for (const std::string& file :
       folder ? ModelFiles(*folder) : ListGgufParts(path).value_or(std::vector{path})) {
    if (!files.insert(file).second || !absl::EndsWith(file, kIndexSuffix)) continue;
    // A pipe can be read only once.
    if (std::error_code error; !fs::is_regular_file(file, error)) continue;
    if (const auto shards = ReadIndex(file); shards.ok()) {
      for (const auto& [name, shard] : *shards) files.insert(shard);
    }
  }
  return files;
}

}  // namespace tilejit::files
