#pragma once

#include <cstdint>
#include <optional>

#include "ir/types/dtype.h"

namespace tilejit::files {

struct LayerChoice {
  std::optional<int64_t> index;    // For a config.json, the default is the first with experts.
  std::optional<ir::DType> dtype;  // In place of the checkpoint's type and quantization.
};

}  // namespace tilejit::files
