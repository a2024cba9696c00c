#pragma once

#include <string>

#include "absl/status/statusor.h"

#include "frontends/files/layer_choice.h"
#include "frontends/files/moe_layer.h"

namespace tilejit::files {

// Whether the path ends in .gguf, or is a GGUF file under another name, as Ollama's are.
bool NamesGguf(const std::string& path);

// The mixture-of-experts block that llama.cpp computes for one layer of a GGUF file, or of the
// split model that the file is a part of. Fails unless the block uses every tensor that it has.
absl::StatusOr<MoeLayer> ReadGgufLayer(const std::string& path, const LayerChoice& choice);

}  // namespace tilejit::files
