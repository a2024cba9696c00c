#pragma once

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

#include "ir/types/dtype.h"

namespace tilejit::text {

// Takes our own names, and those of NumPy, PyTorch and safetensors: f32, float32, F32.
std::optional<ir::DType> FindDType(absl::string_view name);

// What to say of a name that FindDType does not know.
std::string UnknownDTypeMessage(absl::string_view name);

}  // namespace tilejit::text
