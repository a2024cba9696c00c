#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace tilejit::files {

// The refusal of a quantization that we do not read. `what` is the sentence's subject.
absl::Status RefuseQuantization(absl::string_view what);

// Whether quantizers declare their work in a file of this name, beside config.json.
bool IsQuantizationFile(absl::string_view name);

// Fails if such a file in the folder says that weights are quantized.
absl::Status CheckQuantizationFiles(const std::string& folder);

}  // namespace tilejit::files
