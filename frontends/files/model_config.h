#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "frontends/files/model_families.h"
#include "frontends/files/moe_layer.h"
#include "ir/types/dtype.h"

namespace tilejit::files {

struct Quantization {
  // kOther is one that we do not read, which LayerChoice::dtype has replaced.
  enum class Method : uint8_t { kNone, kBlockFp8, kMxfp4, kOther };

  Method method = Method::kNone;
  std::vector<int64_t> block;            // Of kBlockFp8: rows, then columns.
  std::vector<std::string> unquantized;  // Names or patterns of modules.
};

// What the config.json of a transformers checkpoint says of one layer.
struct ModelConfig {
  const ModelFamily* family = nullptr;
  MoeLayer layer;  // All but its type and its tensors.
  int64_t shared_inner = 0;
  bool shared_has_bias = false;
  std::optional<ir::DType> dtype;
  Quantization quantization;
};

struct LayerChoice {
  std::optional<int64_t> index;    // For a config.json, the default is the first with experts.
  std::optional<ir::DType> dtype;  // In place of the checkpoint's type and quantization.
};

// Takes the text that ReadJsonFile gives. It reads the keys that transformers' module reads, with
// the same defaults, and refuses a model or a quantization that it does not know, by name.
absl::StatusOr<ModelConfig> ReadModelConfig(absl::string_view json, const LayerChoice& choice);

}  // namespace tilejit::files
