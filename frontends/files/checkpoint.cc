#include "frontends/files/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"

#include "frontends/files/json.h"
#include "frontends/files/stored_tensor.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

namespace fs = std::filesystem;

bool StaysInFolder(const fs::path& name) {
  return name.is_relative() && std::find(name.begin(), name.end(), "..") == name.end();
}

// The file that config.json names as 'transformers_weights'. Tensors can be read without a config.
std::optional<std::string> NamedWeights(const fs::path& folder) {
  std::optional<std::string> named;
  const auto visit = [&](absl::Span<const std::string> keys, const JsonScalar& value) {
    const auto* name = std::get_if<absl::string_view>(&value);
    if (keys[0] == "transformers_weights" && name && StaysInFolder(std::string(*name))) {
      named = folder / std::string(*name);
    }
    return absl::OkStatus();
  };
  const absl::StatusOr<std::string> json = ReadJsonFile(folder / kConfigFile, kMaxConfigBytes);
  if (json.ok()) WalkJsonObject(*json, visit).IgnoreError();
  return named;
}

// Whether `file` is one of several shards that the index lists.
bool IsShardOf(const std::string& index, const std::string& file) {
  const auto shards = ReadIndex(index);
  if (!shards.ok()) return false;
  const size_t in_file =
      std::ranges::count_if(*shards, [&](const auto& entry) { return entry.second == file; });
  return in_file > 0 && in_file < shards->size();
}

absl::StatusOr<std::vector<std::string>> ListWeights(const std::string& folder) {
  if (const std::optional<std::string> named = NamedWeights(folder)) return std::vector{*named};
  TJ_ASSIGN_OR_RETURN(auto indexes,
                      FilesEndingIn(folder, absl::StrCat(".safetensors", kIndexSuffix)));
  const std::string single = fs::path(folder) / kWeightsFile;
  const std::string usual_index = absl::StrCat(single, kIndexSuffix);
  if (std::ranges::count(indexes, usual_index) > 0) indexes = {usual_index};
  // Saving a model again leaves the old index behind, and transformers then ignores it.
  std::error_code error;
  const bool has_single = fs::exists(single, error);
  if (has_single && !indexes.empty() && !IsShardOf(indexes[0], single)) return std::vector{single};
  if (indexes.size() == 1) return indexes;
  if (indexes.size() > 1) {
    return BadInput(folder, ": it holds several checkpoints; give one of ",
                    absl::StrJoin(indexes, ", "));
  }
  for (const char* suffix : {".safetensors", ".gguf"}) {
    TJ_ASSIGN_OR_RETURN(auto shards, FilesEndingIn(folder, suffix));
    // Old shards, and variants such as model.fp16.safetensors, would repeat its tensors.
    std::erase_if(shards, [&](const fs::path& shard) {
      const std::string name = shard.filename();
      return has_single && name != kWeightsFile &&
             (name.starts_with("model.") || name.starts_with("model-0"));
    });
    if (!shards.empty()) return shards;
  }
  return BadInput(folder, ": this folder holds no .safetensors or .gguf file; give the one that ",
                  "does (in Hugging Face's cache, snapshots/<revision>)");
}

}  // namespace

absl::StatusOr<std::vector<std::string>> FilesEndingIn(const std::string& folder,
                                                       absl::string_view suffix) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    // macOS leaves a hidden "._" twin beside each file that it copies.
    if (name[0] != '.' && absl::EndsWith(name, suffix)) paths.push_back(entry->path());
  }
  if (error) return BadInput(folder, ": cannot list it: ", error.message());
  std::ranges::sort(paths);
  return paths;
}

absl::StatusOr<std::vector<std::string>> ListCheckpoint(const std::string& folder) {
  TJ_ASSIGN_OR_RETURN(std::vector<std::string> files, ListWeights(folder));
  // transformers would apply an adapter, so a layer must not overlook its tensors.
  const std::string adapter = fs::path(folder) / "adapter_model.safetensors";
  if (std::error_code error;
      fs::exists(adapter, error) && std::ranges::count(files, adapter) == 0) {
    files.push_back(adapter);
  }
  return files;
}

absl::StatusOr<std::map<std::string, std::string>> ReadIndex(const std::string& path) {
  TJ_ASSIGN_OR_RETURN(const std::string json, ReadJsonFile(path, kMaxJsonBytes));
  const fs::path folder = fs::path(path).parent_path();
  std::map<std::string, std::string> shards;
  const auto visit = [&](absl::Span<const std::string> keys, const JsonScalar& value) {
    if (keys[0] != "weight_map") return absl::OkStatus();
    const auto* shard = std::get_if<absl::string_view>(&value);
    if (keys.size() != 2 || shard == nullptr || !StaysInFolder(std::string(*shard))) {
      return BadInput("'weight_map' must give '", keys.back(), "' a file inside the folder");
    }
    shards[keys[1]] = folder / std::string(*shard);
    if (shards.size() <= kMaxStoredTensors) return absl::OkStatus();
    return BadInput("it lists more than ", kMaxStoredTensors, " tensors");
  };
  TJ_RETURN_IF_ERROR(Prefixed(WalkJsonObject(json, visit), path, ": "));
  if (shards.empty()) return BadInput(path, ": it lists no tensors under 'weight_map'");
  return shards;
}

}  // namespace tilejit::files
