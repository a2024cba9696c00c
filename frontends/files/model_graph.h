#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"

#include "frontends/files/layer_choice.h"
#include "frontends/files/tensor_store.h"

namespace tilejit::files {

// Whether the path is a GGUF file, a checkpoint's folder, or JSON such as its config.json.
bool NamesModel(const std::string& path);

// The tensors in that model's own files. It is empty if they are absent or cannot be read.
TensorStore ModelTensors(const std::string& path);

// Graph text for a mixture-of-experts layer of that model, whose weights come `from` its
// checkpoint. If `given` holds the layer's tensors, they stand for those of the model's folder. If
// it holds a float `x`, the layer takes and returns that type.
absl::StatusOr<std::string> ModelGraphText(const std::string& path, const LayerChoice& choice = {},
                                           TensorStore given = {});

// The paths of all the files that make up a model or a checkpoint, whether they exist or not. For
// any other file, its own path.
std::set<std::string> FilesBehind(const std::string& path);

}  // namespace tilejit::files
