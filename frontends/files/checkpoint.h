#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::files {

inline constexpr absl::string_view kIndexSuffix = ".index.json";
inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kConfigFile[] = "config.json";
inline constexpr size_t kMaxConfigBytes = size_t{4} << 20;

// The paths of a folder's files whose names end so, sorted. Hidden files are left out.
absl::StatusOr<std::vector<std::string>> FilesEndingIn(const std::string& folder,
                                                       absl::string_view suffix);

// The files of a checkpoint folder that say which tensors it has: the one that transformers would
// load, or else its only index, or else all of its safetensors files, or else all of its GGUF
// files.
absl::StatusOr<std::vector<std::string>> ListCheckpoint(const std::string& folder);

// Reads an index: for each tensor's name, the path of its shard.
absl::StatusOr<std::map<std::string, std::string>> ReadIndex(const std::string& path);

}  // namespace tilejit::files
