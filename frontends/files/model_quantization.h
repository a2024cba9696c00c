#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "frontends/files/model_families.h"
#include "frontends/files/weight_schemes.h"

namespace tilejit::files {

// Which modules of a checkpoint are quantized, and how.
class Quantization {
 public:
  struct Module {
    std::optional<WeightScheme> scheme;
    // The checkpoint lists it as left alone. Such lists are loose, so its tensors overrule this.
    bool is_exempt = false;
  };
  // Takes a name such as "model.layers.3.mlp.experts.0.up_proj".
  using Rule = std::function<absl::StatusOr<Module>(const std::string& module)>;

  // Reads what the files in `folder` declare, and then what its config.json does.
  static absl::StatusOr<Quantization> Read(const Settings& config, const BlockLayout& layout,
                                           const std::optional<std::string>& folder);

  bool is_declared() const { return is_declared_; }
  // By the first rule that quantizes it.
  absl::StatusOr<Module> Of(const std::string& module) const;

 private:
  std::vector<Rule> rules_;
  bool is_declared_ = false;
};

// Whether a file of this name, beside config.json, may declare a quantization.
bool IsQuantizationFile(absl::string_view name);

}  // namespace tilejit::files
